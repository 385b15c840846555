"""Import XGBoost models, which split float32 values with `<`. Category names are stored beside the trees."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import xgboost

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.schema import Schema
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, Tree, float32_cut, join_trees
from breakeven.training.importers.contract import Categories, Foreign, score_import_hint

OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
_MOST_CODES = 100_000


class XGBoost(Foreign):
    """An XGBoost model to import."""

    library = kind = "XGBoost"
    version = xgboost.__version__

    def __init__(self, model: Any) -> None:
        """Load the model from a file's bytes, a Booster or a fitted estimator."""
        if isinstance(model, xgboost.XGBModel):
            if model.missing is not None and not math.isnan(model.missing):
                self.stand_in = float(model.missing)
            model = model.get_booster()
        try:
            booster = xgboost.Booster(model_file=bytearray(model) if isinstance(model, bytes) else model.save_raw())
        except (xgboost.core.XGBoostError, UnicodeError):
            raise InputError(
                f"XGBoost {self.version} cannot load this model. Save it with save_model('model.json'), not "
                f"dump_model. {score_import_hint()}"
            ) from None
        learner = json.loads(booster.save_raw("json"))["learner"]
        self._refuse_unsupported(learner)
        self._stored_levels = _ensemble(learner).get("cats", {}).get("enc", [])
        self._types = learner["feature_types"]
        self.width, self.names = booster.num_features(), booster.feature_names
        self.classes = range(max(int(learner["learner_model_param"]["num_class"]), 2))
        if (best := booster.attr("best_iteration")) and int(best) + 1 < booster.num_boosted_rounds():
            rounds = int(best) + 1
            self.remarks = [f"as early stopping chose, {rounds} of {booster.num_boosted_rounds()} rounds are used"]
            booster = booster[:rounds]
        if learner["objective"]["name"] == "multi:softmax":
            booster.set_param("objective", "multi:softprob")
        self._booster, self._learner = booster, json.loads(booster.save_raw("json"))["learner"]
        self._model = _ensemble(self._learner)
        # XGBoost adds up its leaves in float32, so its own rounding error grows with their number.
        self.tolerance = 1e-6 * max(1, math.sqrt(len(self._model["trees"]) / 200))

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """Find the model's categorical inputs and their levels, by input index."""
        categories = {}
        for i in (i for i, kind in enumerate(self._types) if kind == "c"):
            stored = self._stored_levels[i] if self._stored_levels else {}
            if stored.get("offsets"):
                categories[i] = replace(Categories.named(self._level_names(stored, held_out[i])), rejects_unseen=True)
            elif stored.get("values"):
                categories[i] = replace(Categories.named(stored["values"]), rejects_unseen=True)
            else:
                codes = range(self._count_codes(i, held_out[i]))
                categories[i] = Categories(codes, codes, coded=True)
        return categories

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        # Only dart weights its trees. XGBoost 3.2 stores the weights beside the model, and 3.4 inside it.
        stored = self._learner["gradient_booster"] | self._model
        scales = stored.get("weight_drop") or [1] * len(stored["trees"])
        trees = [_read_tree(*parts) for parts in zip(stored["trees"], stored["tree_info"], scales, strict=True)]
        base = np.array(json.loads(self._learner["learner_model_param"]["base_score"]), np.float32)
        if self._learner["objective"]["name"].endswith(":logistic"):
            # The score is a probability, and XGBoost takes its log-odds in float32.
            base = -np.log(1 / base - 1)
        return join_trees(trees, np.resize(base, max(stored["tree_info"]) + 1), schema, columns)

    def probabilities(self, inputs: Floats) -> Any:
        return self._booster.predict(xgboost.DMatrix(inputs), validate_features=False)

    def _refuse_unsupported(self, learner: Mapping[str, Any]) -> None:
        if learner["gradient_booster"]["name"] == "gblinear":
            raise self.refusal("its booster is gblinear", "Refit it with trees, or as a LogisticRegression")
        if (objective := learner["objective"]["name"]) not in OBJECTIVES:
            raise self.refusal(f"its objective {objective} gives no probability", f"These do: {', '.join(OBJECTIVES)}")
        if int(learner["learner_model_param"]["num_target"]) > 1:
            raise self.refusal("it has several targets", "Fit one model for each")
        if not (trees := _ensemble(learner)["trees"]):
            raise self.refusal("it has no trees", "Fit it first")
        if int(trees[0]["tree_param"]["size_leaf_vector"]) > 1:
            raise self.refusal("its multi_strategy is multi_output_tree", "Refit it with one_output_per_tree")

    def _count_codes(self, index: int, column: pl.Series) -> int:
        """Count the codes of a categorical input whose level names the model lacks, from its splits and the column."""
        split: set[int] = set()
        for tree in self._model["trees"]:
            for node, codes in _right_categories(tree).items():
                if tree["split_indices"][node] == index:
                    split.update(codes)
        values = set(column.drop_nulls().unique())
        if not column.dtype.is_numeric() or (split and values and not split & values):
            raise self.refusal(
                f"it holds no names for the categories of {column.name}, only their codes 0, 1, 2 ...",
                "Give that column as codes, or refit on a frame with XGBoost 3.1 or later",
            )
        self.remarks = [*self.remarks, f"the model has no names for the categories of {column.name}: give their codes"]
        return int(max(split | {value for value in values if 0 <= value <= _MOST_CODES}, default=0)) + 1

    def _level_names(self, stored: Mapping[str, list[int]], column: pl.Series) -> list[str]:
        """Decode a category's level names from XGBoost's bytes. Names that it cut short are completed from `column`."""
        content, spans = bytes(value % 256 for value in stored["values"]), list(pairwise(stored["offsets"]))
        seen = set(column.drop_nulls().cast(pl.String).unique())
        with suppress(UnicodeError):
            names = [content[start:end].decode() for start, end in spans]
            if content.isascii() or any(not name.isascii() and name in seen for name in names):
                return names
        # From pandas, XGBoost 3.2 counts characters as bytes, and so cuts off the end of names that are not ASCII.
        text, names = content.decode(errors="ignore"), []
        for start, end in spans:
            name = text[start:end]
            fits = [value for value in seen - {*names} if len(value) == end - start and value.startswith(name)]
            if len(name) < end - start and len(fits) != 1:
                raise self.refusal(
                    f"XGBoost cut short the category names of {column.name}, since some are not ASCII",
                    "Refit it with those names in ASCII",
                )
            names.append(name if len(name) == end - start else fits[0])
        return names


def _ensemble(learner: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of XGBoost's JSON that holds the trees, for either a gbtree or a dart booster."""
    booster = learner["gradient_booster"]
    model: dict[str, Any] = booster.get("gbtree", booster)["model"]
    return model


def _right_categories(tree: Mapping[str, Any]) -> dict[int, list[int]]:
    """Map each node that splits on a category to the codes that go right."""
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    return {node: tree["categories"][start : start + size] for node, start, size in spans}


def _read_tree(tree: Mapping[str, Any], output: int, scale: float) -> Tree:
    """Read one tree of XGBoost's JSON model. A split on a category has its children swapped, so its codes go left."""
    categories = _right_categories(tree)
    swapped = np.array(tree["split_type"]) == 1
    # A split's threshold, or a leaf's value. The JSON has only the digits that identify a float32.
    conditions = np.array(tree["split_conditions"], np.float32).astype(np.float64)
    return Tree(
        output=output,
        left=np.where(swapped, tree["right_children"], tree["left_children"]),
        right=np.where(swapped, tree["left_children"], tree["right_children"]),
        column=tree["split_indices"],
        threshold=float32_cut(np.nextafter(conditions, -np.inf)),
        missing_left=swapped != tree["default_left"],
        value=conditions * np.float32(scale),
        weight=tree["sum_hessian"],
        left_categories=categories,
    )
