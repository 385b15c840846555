"""Import scikit-learn's forests, gradient boosting and logistic regression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import sklearn
from scipy import sparse
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils import get_tags

from breakeven.compiled import Floats
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, Tree, float32_cut, join_trees
from breakeven.training.histogram_trees import known_categories, read_histogram_trees
from breakeven.training.importers.contract import NO_SMOOTHING, Categories, Foreign
from breakeven.training.importers.folding import fold_linear


class _ScikitModel(Foreign):
    """The base of the scikit-learn estimators that can be imported."""

    library = "scikit-learn"
    version = sklearn.__version__

    def __init__(self, estimator: Any) -> None:
        if getattr(estimator, "n_outputs_", 1) > 1:
            raise self.refusal("it has several targets", "Fit one model for each")
        self._estimator = estimator
        self.kind = type(estimator).__name__
        self.width, self.classes = estimator.n_features_in_, estimator.classes_
        self.names = list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None
        self.takes_missing = get_tags(estimator).input_tags.allow_nan

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        return {}

    def probabilities(self, inputs: Floats) -> Any:
        frame = pd.DataFrame(inputs, columns=self.names)
        for index, categories in self.categories(()).items():
            codes = np.nan_to_num(inputs[:, index], nan=-1).astype(np.int64)
            frame.isetitem(index, pd.Categorical.from_codes(codes, categories.values))
        return self._estimator.predict_proba(frame)


class ImportedForest(_ScikitModel):
    """A scikit-learn forest to import."""

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Votes:
        """Copy each tree once for each class, with that class's leaf shares. Two classes need only the second's."""
        fitted = [estimator.tree_ for estimator in self._estimator.estimators_]
        classes = [1] if len(self.classes) == 2 else range(len(self.classes))
        trees = [
            _read_tree(tree, output, tree.value[:, 0, label] / len(fitted))
            for output, label in enumerate(classes)
            for tree in fitted
        ]
        return Votes(join_trees(trees, np.zeros(len(classes)), schema, columns), NO_SMOOTHING)


class ImportedBoosting(_ScikitModel):
    """A scikit-learn `GradientBoostingClassifier` to import."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if estimator.init not in (None, "zero"):
            raise self.refusal("it starts from an init estimator", "Refit it without one")

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        estimator, trees = self._estimator, []
        # Exponential loss works in half log-odds.
        scale = estimator.learning_rate * (2 if estimator.loss == "exponential" else 1)
        for (_, output), regressor in np.ndenumerate(estimator.estimators_):
            fitted = regressor.tree_
            weight = fitted.weighted_n_node_samples
            heavier_left = weight[fitted.children_left] >= weight[fitted.children_right]
            trees.append(replace(_read_tree(fitted, output, scale * fitted.value[:, 0, 0]), missing_left=heavier_left))
        return join_trees(trees, self._base(), schema, columns)

    def _base(self) -> Floats:
        """The margins that boosting starts from: zero, or those of the class shares in the training rows."""
        if self._estimator.init == "zero":
            return np.zeros(self._estimator.n_trees_per_iteration_)
        # As in scikit-learn, a class without weight gets a tiny share.
        logs: Floats = np.log(self._estimator.init_.class_prior_.clip(np.finfo(np.float64).eps))
        return np.diff(logs) if len(logs) == 2 else logs - logs.mean()


class ImportedHistogramBoosting(_ScikitModel):
    """A scikit-learn `HistGradientBoostingClassifier` to import."""

    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        return {index: Categories.named(known) for index, known in known_categories(self._estimator).items()}

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        return read_histogram_trees(self._estimator, schema, columns)


class ImportedLogistic(_ScikitModel):
    """A scikit-learn logistic regression to import."""

    missing_as = "counts as the mean of the calibration rows"

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if estimator.coef_.dtype == np.float32:
            # On float32 inputs it adds its terms in float32, which rounds each sum by up to 6e-8 of its size.
            self.tolerance = 1e-5

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Additive:
        coefficients = self._estimator.coef_
        dense = coefficients.toarray() if sparse.issparse(coefficients) else coefficients
        return fold_linear(dense.astype(np.float64).T, self._estimator.intercept_, schema, columns, rows)


READERS: dict[type, type[_ScikitModel]] = {
    RandomForestClassifier: ImportedForest,
    ExtraTreesClassifier: ImportedForest,
    GradientBoostingClassifier: ImportedBoosting,
    HistGradientBoostingClassifier: ImportedHistogramBoosting,
    LogisticRegression: ImportedLogistic,
    LogisticRegressionCV: ImportedLogistic,
}


def _read_tree(tree: Any, output: int, value: Floats) -> Tree:
    """Read the `tree_` of a decision tree, which rounds its inputs to float32. `value` is what each leaf adds."""
    return Tree(
        output=output,
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=float32_cut(tree.threshold),
        missing_left=tree.missing_go_to_left,
        value=value,
        weight=tree.weighted_n_node_samples,
    )
