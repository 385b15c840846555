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
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column, float32_cut, from_treelite
from breakeven.training.importers.contract import OWN_SHARES, Categories, Foreign
from breakeven.training.importers.folding import fold_linear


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
        return Votes(shares, OWN_SHARES)


class Boosting(_Estimator):
    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if estimator.init not in (None, "zero"):
            raise self.refusal("it starts from an init estimator", "Refit it without one")

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Trees:
        model = treelite.sklearn.import_model(self._estimator)
        trees = from_treelite(model, schema, columns, float32_cut, takes_missing=False)
        scale = 2 if self._estimator.loss == "exponential" else 1
        return replace(trees, base=scale * trees.base, value=scale * trees.value)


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
    missing_as = "counts as the mean of the calibration rows"

    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Additive:
        coefficients = np.asarray(self._estimator.coef_, dtype=np.float64).T
        return fold_linear(coefficients, self._estimator.intercept_, schema, columns, rows)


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
