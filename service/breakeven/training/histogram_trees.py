"""Read the trees of a fitted `HistGradientBoostingClassifier`, for training and for import.

scikit-learn has no public way to get at them, so this module reads private attributes. Each export is compared with
the estimator's predictions before it is published, which catches a change in what they mean.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from breakeven.features.schema import Schema
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, Tree, bitset_members, join_trees


def known_categories(estimator: Any) -> dict[int, list[Any]]:
    """Map each categorical input to its values in the fit. A value's index in its list is its code in the trees."""
    if estimator.is_categorical_ is None:
        return {}
    encoder = estimator._preprocessor.named_transformers_["encoder"]
    known = (values[~pd.isna(values)].tolist() for values in encoder.categories_)
    return dict(zip(np.flatnonzero(estimator.is_categorical_).tolist(), known, strict=True))


def read_histogram_trees(estimator: Any, schema: Schema, columns: Sequence[Column]) -> Trees:
    """Convert the estimator to a scorer. Its categorical `columns` must give the codes of `known_categories`."""
    if estimator.is_categorical_ is not None:
        # The trees number the categorical inputs first.
        columns = [columns[index] for index in np.argsort(~estimator.is_categorical_, kind="stable").tolist()]
    trees = [
        _read_tree(predictor, output)
        for iteration in estimator._predictors
        for output, predictor in enumerate(iteration)
    ]
    return join_trees(trees, estimator._baseline_prediction.ravel(), schema, columns)


def _read_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    return Tree(
        output=output,
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        right=nodes["right"],
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        value=nodes["value"],
        weight=nodes["count"],
        left_categories={
            node: bitset_members(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
            for node in np.flatnonzero(nodes["is_categorical"]).tolist()
        },
    )
