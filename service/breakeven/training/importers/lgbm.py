"""LightGBM: float64 values, `<=` at a split, and category names in a line that its pandas support adds."""

import re
from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.schema import Schema
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, Tree, join_trees, set_bits
from breakeven.training.importers.contract import Categories, Foreign

OBJECTIVES = ("binary", "cross_entropy", "multiclass")

# LightGBM reads any magnitude up to this as 0, except in a sparse matrix.
_ZERO = float(np.float32(1e-35))
# The bits of a node's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_CHILDREN = ("left_child", "right_child")


class LightGBM(Foreign):
    library = kind = "LightGBM"
    version = lightgbm.__version__

    def __init__(self, model: Any) -> None:
        """From a file's bytes, a Booster or a fitted estimator."""
        text = _from_file(model) if isinstance(model, bytes) else getattr(model, "booster_", model).model_to_string()
        try:
            self._booster = lightgbm.Booster(model_str=text)
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise InputError(f"LightGBM cannot load this model: {error}. Save it again with save_model") from None
        self._text = text
        objective = self._line("objective=") or "custom"
        if (name := objective.split()[0]) not in OBJECTIVES:
            raise self.refusal(f"its objective is {name}", f"Refit it with one of: {', '.join(OBJECTIVES)}")
        if "\nis_linear=1" in text:
            raise self.refusal("it has linear_tree=True", "Refit it without")
        decisions = {int(code) for line in re.findall(r"(?m)^decision_type=(.*)", text) for code in line.split()}
        if any(code & _ZERO_IS_MISSING and not code & _CATEGORICAL for code in decisions):
            raise self.refusal("it has zero_as_missing=True", "Refit it with NaN for missing values")
        if not self._booster.num_trees():
            raise self.refusal("it has no trees", "Fit it first")
        self._steepness = float(objective.partition("sigmoid:")[2] or 1)
        names = self._booster.feature_name()
        self.width = len(names)
        self.names = None if names == [f"Column_{at}" for at in range(self.width)] else names
        self.classes = getattr(model, "classes_", range(max(self._booster.num_model_per_iteration(), 2)))

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        found = {}
        declared = self._line(r"\[categorical_feature: ").rstrip("]").split(",")
        for at, known in enumerate(self._line("feature_infos=").split()):
            if not known.startswith("[") and (known != "none" or str(at) in declared):
                codes = sorted(int(code) for code in known.split(":") if code.isdigit())
                found[at] = Categories(codes, codes, coded=True)
        if not (lists := self._booster.pandas_categorical):
            return found
        # The lists do not say whose they are. An ordered category has one though it is split as a number,
        # and a column of integers that was declared a category has none.
        words = {at for at, column in enumerate(held_out) if column.dtype == pl.String}
        for owners in (words | found.keys(), words):
            if len(owners) == len(lists):
                return found | {at: Categories.named(names) for at, names in zip(sorted(owners), lists, strict=True)}
        raise self.refusal(
            f"it has {len(lists)} list(s) of categories, and the held-out rows do not tell for which columns",
            "Refit it with every category as an unordered pandas category",
        )

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        outputs = self._booster.num_model_per_iteration()
        # A random forest averages its trees, and boosting adds them.
        scale = self._steepness / (self._booster.current_iteration() if "\naverage_output\n" in self._text else 1)
        blocks = self._text.partition("\nend of trees")[0].split("\nTree=")[1:]
        trees = [_read_tree(block, at % outputs, scale, sparse=self.sparse) for at, block in enumerate(blocks)]
        return join_trees(trees, np.zeros(outputs), schema, columns)

    def probabilities(self, inputs: Floats) -> Any:
        return self._booster.predict(inputs)

    def _line(self, start: str) -> str:
        match = re.search(f"(?m)^{start}(.*)", self._text)
        return match[1] if match else ""


def _from_file(content: bytes) -> str:
    text = content.decode(errors="replace").replace("\r\n", "\n")
    if not re.search(r"\nend of parameters\n", text):
        raise InputError("this LightGBM model is cut short. Copy or save it again")
    # Given the trees' sizes, LightGBM parses on several threads, where a fault ends the process.
    return re.sub(r"(?m)^tree_sizes=.*\n", "", text)


def _read_tree(block: str, output: int, scale: float, *, sparse: bool) -> Tree:
    """Read one tree of LightGBM's text model, which has a line `name=numbers` for each array.

    Splits and leaves are numbered apart there, and a child `~n` is leaf `n`. Here the leaves follow the splits.
    """
    arrays = {name: np.array(text.split(), np.float64) for name, text in re.findall(r"(?m)^(\w+)=(.*)", block)}
    decision, threshold = arrays["decision_type"].astype(np.int64), arrays["threshold"]
    splits, leaves = len(decision), len(arrays["leaf_value"])

    def padded(of_splits: Any) -> Any:
        return np.append(of_splits, np.full(leaves, -1))

    left, right = (np.where(arrays[side] < 0, splits - 1 - arrays[side], arrays[side]) for side in _CHILDREN)
    categorical = decision & _CATEGORICAL > 0
    # A split that saw no NaN in training reads one as 0. A missing category always goes right.
    missing_left = np.where(decision & _NAN_IS_MISSING, decision & _DEFAULT_LEFT > 0, threshold >= 0) & ~categorical
    # The threshold of a split on a category is the index of its bitset.
    bitsets = np.split(arrays.get("cat_threshold", []), np.array(arrays.get("cat_boundaries", []), np.int64)[1:])
    return Tree(
        output=output,
        left=padded(left),
        right=padded(right),
        column=padded(arrays["split_feature"]),
        threshold=padded(threshold if sparse else _cut(threshold)),
        missing_left=padded(missing_left),
        value=np.append(np.zeros(splits), scale * arrays["leaf_value"]),
        weight=np.append(arrays["internal_count"], arrays["leaf_count"]),
        left_categories={at: set_bits(bitsets[int(threshold[at])]) for at in np.flatnonzero(categorical).tolist()},
    )


def _cut(thresholds: Floats) -> Floats:
    beside_zero = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    return np.where(np.abs(thresholds) <= _ZERO, beside_zero, thresholds)
