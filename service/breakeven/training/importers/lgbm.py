"""Import LightGBM models, which split float64 values with `<=`. Category names come from its pandas support."""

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
from breakeven.training.export import Column, Tree, bitset_members, join_trees
from breakeven.training.importers.contract import Categories, Foreign

OBJECTIVES = ("binary", "cross_entropy", "multiclass")

# LightGBM reads any magnitude up to this as 0, except in a sparse matrix.
_ZERO = float(np.float32(1e-35))
# The bits of a node's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_CHILDREN = ("left_child", "right_child")


class LightGBM(Foreign):
    """A LightGBM model to import."""

    library = kind = "LightGBM"
    version = lightgbm.__version__

    def __init__(self, model: Any) -> None:
        """Load the model from a file's bytes, a Booster or a fitted estimator."""
        text = _model_text(model) if isinstance(model, bytes) else getattr(model, "booster_", model).model_to_string()
        try:
            self._booster = lightgbm.Booster(model_str=text)
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise InputError(f"LightGBM cannot load this model: {error}. Save it again with save_model") from None
        self._text = text
        objective = self._rest_of_line("objective=") or "custom"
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
        self.names = None if names == [f"Column_{i}" for i in range(self.width)] else names
        self.classes = getattr(model, "classes_", range(max(self._booster.num_model_per_iteration(), 2)))

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """Find the model's categorical inputs and their levels, by input index."""
        categories = {}
        declared = self._rest_of_line(r"\[categorical_feature: ").rstrip("]").split(",")
        for i, known in enumerate(self._rest_of_line("feature_infos=").split()):
            if not known.startswith("[") and (known != "none" or str(i) in declared):
                codes = sorted(int(code) for code in known.split(":") if code.isdigit())
                categories[i] = Categories(codes, codes, coded=True)
        if not (lists := self._booster.pandas_categorical):
            return categories
        # The lists do not name their columns. An ordered category has one though it is split as a number,
        # and a column of integers that was declared a category has none.
        text_inputs = {i for i, column in enumerate(held_out) if column.dtype == pl.String}
        for owners in (text_inputs | categories.keys(), text_inputs):
            if len(owners) == len(lists):
                named = {i: Categories.named(names) for i, names in zip(sorted(owners), lists, strict=True)}
                return categories | named
        raise self.refusal(
            f"it has {len(lists)} list(s) of categories, and the held-out rows do not tell for which columns",
            "Refit it with every category as an unordered pandas category",
        )

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        outputs = self._booster.num_model_per_iteration()
        # A random forest averages its trees, and boosting adds them.
        scale = self._steepness / (self._booster.current_iteration() if "\naverage_output\n" in self._text else 1)
        blocks = self._text.partition("\nend of trees")[0].split("\nTree=")[1:]
        trees = [_read_tree(block, i % outputs, scale, sparse=self.sparse) for i, block in enumerate(blocks)]
        return join_trees(trees, np.zeros(outputs), schema, columns)

    def probabilities(self, inputs: Floats) -> Any:
        return self._booster.predict(inputs)

    def _rest_of_line(self, start: str) -> str:
        """Return what follows the regex `start` on a line of the model's text, or "" if no line has it."""
        match = re.search(f"(?m)^{start}(.*)", self._text)
        return match[1] if match else ""


def _model_text(content: bytes) -> str:
    """Decode a LightGBM model file, refuse one that is cut short, and make it safe to parse."""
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
        threshold=padded(threshold if sparse else _clear_of_zero(threshold)),
        missing_left=padded(missing_left),
        value=np.append(np.zeros(splits), scale * arrays["leaf_value"]),
        weight=np.append(arrays["internal_count"], arrays["leaf_count"]),
        left_categories={i: bitset_members(bitsets[int(threshold[i])]) for i in np.flatnonzero(categorical).tolist()},
    )


def _clear_of_zero(thresholds: Floats) -> Floats:
    """Move thresholds out of the tiny range that LightGBM reads as 0, so that all of it goes the way that 0 does."""
    beside_zero = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    return np.where(np.abs(thresholds) <= _ZERO, beside_zero, thresholds)
