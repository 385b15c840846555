"""scikit-learn's forests, boosters and logistic regression."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import sklearn
import treelite
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils import get_tags

from breakeven.compiled import Floats
from breakeven.features.schema import Feature, Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, float32_cut, from_treelite
from breakeven.training.families.design import Basis, Design
from breakeven.training.importers.contract import Categories, Foreign

# So slight that the shares stay the forest's own.
_SMOOTHING = 1e-12


class _Estimator(Foreign):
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
        for at, categories in self.categories(()).items():
            codes = np.nan_to_num(inputs[:, at], nan=-1).astype(np.int64)
            frame.isetitem(at, pd.Categorical.from_codes(codes, categories.values))
        return self._estimator.predict_proba(frame)


class Forest(_Estimator):
    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Votes:
        shares = from_treelite(treelite.sklearn.import_model(self._estimator), schema, columns, float32_cut)
        return Votes(shares, _SMOOTHING)


class Boosting(_Estimator):
    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if estimator.init not in (None, "zero"):
            raise self.refusal("it starts from an init estimator", "Refit it without one")
        self.remarks = ["the model takes no missing values; here one goes the way that most training rows went"]

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        trees = from_treelite(treelite.sklearn.import_model(self._estimator), schema, columns, float32_cut)
        scale = 2 if self._estimator.loss == "exponential" else 1
        heavier_left = trees.weight[trees.left] >= trees.weight[trees.right]
        return replace(trees, base=scale * trees.base, value=scale * trees.value, missing_left=heavier_left)


class HistogramBoosting(_Estimator):
    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        if self._estimator.is_categorical_ is None:
            return {}
        places = np.flatnonzero(self._estimator.is_categorical_).tolist()
        known = (values[~pd.isna(values)].tolist() for values in _encoder(self._estimator).categories_)
        return dict(zip(places, map(Categories.named, known), strict=True))

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        # Treelite reads categories only as their codes.
        coded = deepcopy(self._estimator)
        if categories := self.categories(()):
            _encoder(coded).categories_ = [np.array(each.numbers) for each in categories.values()]
        return from_treelite(treelite.sklearn.import_model(coded), schema, columns)


class Logistic(_Estimator):
    remarks = ("the model takes no missing values; here one counts as the mean of the calibration rows",)

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Additive:
        coefficients = np.asarray(self._estimator.coef_, dtype=np.float64).T
        means = np.array([np.nanmean(column.read(rows)) for column in columns])
        design = Design(tuple(map(_centred, schema.features, columns, means)))
        return design.export(coefficients, self._estimator.intercept_ + means @ coefficients, np.zeros(len(means)))


def _centred(feature: Feature, column: Column, mean: float) -> Basis:
    """An input less its mean, which is 0 where it is missing."""
    if column.numbers is None:
        return Basis(feature, np.array([0, mean]), np.zeros((2, 1)), np.array([[0.0], [1.0]]), (feature.name,))
    values = np.append(0, column.numbers[:-1] - mean)[:, None]
    return Basis(feature, np.zeros(len(values)), values, np.zeros_like(values), (feature.name,))


READERS: dict[type, type[_Estimator]] = {
    RandomForestClassifier: Forest,
    ExtraTreesClassifier: Forest,
    GradientBoostingClassifier: Boosting,
    HistGradientBoostingClassifier: HistogramBoosting,
    LogisticRegression: Logistic,
    LogisticRegressionCV: Logistic,
}


def _encoder(estimator: Any) -> Any:
    """No public attribute holds the categories. The check against `predict_proba` catches a change in this one."""
    return estimator._preprocessor.named_transformers_["encoder"]
