"""Logistic, multinomial and spline models: one ridge-penalised fit on different designs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from breakeven.compiled import Floats
from breakeven.datasets.rows import Rows
from breakeven.model.provenance import FitSummary
from breakeven.scoring.additive import Additive
from breakeven.scoring.calibration import uncalibrated
from breakeven.stats.rates import log_loss
from breakeven.training.families.contract import Candidate
from breakeven.training.families.design import DENSE_COLUMNS, Design, linear_design, spline_design
from breakeven.training.families.standard_errors import standard_errors


@dataclass(frozen=True)
class AdditiveFit:
    """A fitted additive model. `coefficients` is design columns by outputs; `estimator`, if any, produced them."""

    design: Design
    coefficients: Floats
    intercepts: Floats
    means: Floats
    estimator: LogisticRegression | None = None
    link: str = "logit"

    def margins(self, matrix: Floats) -> Floats:
        columns = self.design.expand(matrix)
        if self.estimator is None:
            return np.ascontiguousarray(columns @ self.coefficients + self.intercepts)
        return np.ascontiguousarray(self.estimator.decision_function(columns).reshape(len(matrix), -1))

    def export(self) -> Additive:
        return self.design.export(self.coefficients, self.intercepts, self.means)

    def describe(self, rows: Rows) -> FitSummary:
        """Summarise the uncalibrated fit, with coefficients in the features' units. A spline has no useful summary."""
        if any(basis.curved for basis in self.design.bases):
            return {}
        terms = self._unstandardised(self.coefficients, self.intercepts)
        described: FitSummary = {
            "coefficients": {
                term: values.item() if rows.outputs == 1 else dict(zip(rows.labels, values.tolist(), strict=True))
                for term, values in terms.items()
                if values.any()
            }
        }
        if self.link != "logit":
            return described
        probabilities = uncalibrated(rows.outputs).probabilities(self.export().margins(rows.matrix))
        deviance = 2 * len(rows) * log_loss(probabilities, rows.classes, rows.weights)
        free = self._count_parameters() * (len(rows.labels) - 1)
        aic, bic = deviance + 2 * free, deviance + math.log(len(rows)) * free
        unpenalised = self.estimator is not None and math.isinf(self.estimator.C)
        # A wider design is not solved to the precision that standard errors need.
        if unpenalised and rows.outputs == 1 and self.design.width <= DENSE_COLUMNS:
            unit = np.eye(self.design.width + 1)
            combinations = np.array(list(self._unstandardised(unit[1:], unit[0]).values()))
            errors = standard_errors(self.design.expand(rows.matrix), probabilities[:, 0], rows, combinations)
            described["standard_errors"] = dict(zip(terms, errors, strict=True))
        return described | {"deviance": deviance, "parameters": free, "aic": aic, "bic": bic}

    def _unstandardised(self, coefficients: Floats, intercepts: Floats) -> dict[str, Floats]:
        """Convert coefficients to the features' units, by term. It is linear, so an identity input gives its matrix."""
        terms = {"(intercept)": (intercepts := intercepts.copy())}
        for basis, part in zip(self.design.bases, self.design.split(coefficients.copy()), strict=True):
            if basis.feature.kind == "number":
                part[0] *= basis.slopes[1, 0]
                intercepts -= part[0] * basis.knots[1]
                part[1:] += part[0] * basis.knots[1]
            unlearned = basis.unlearned_terms
            terms |= {term: value for term, value in zip(basis.terms, part, strict=True) if term not in unlearned}
        return terms

    def _count_parameters(self) -> int:
        """Count the fit's free parameters, intercept included and with one level of each category as reference."""
        free = 1
        for basis, part in zip(self.design.bases, self.design.split(self.coefficients), strict=True):
            used, feature = int(part.any(axis=1).sum()), basis.feature
            levels = int(np.count_nonzero(feature.shares)) + bool(feature.missing)
            free += used if feature.kind == "number" else min(used, levels - 1)
        return free


def column_means(columns: Any, rows: Rows) -> Floats:
    return np.asarray(rows.weights @ columns / rows.weights.sum())


class Logistic(Candidate):
    """Ridge logistic regression. `C` is a standardised coefficient's prior variance; infinite `C` is no penalty."""

    name = family = "logistic"
    setting = "C"

    def __init__(self, rows: Rows, *, penalised: bool = True) -> None:
        small, large = (0.001, 0.004, 0.015, 0.05, 0.15, 0.5, 2.0, 10.0, 100.0), (0.003, 0.03, 0.3, 10.0)
        self.settings = (small if len(rows) < 20_000 else large) if penalised else (math.inf,)

    def design(self, rows: Rows) -> Design:
        return linear_design(rows, reference_levels=math.isinf(self.settings[0]))

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Fit at each penalty on `fit`, and return the margins of `scored` for each."""
        design = self.design(fit)
        columns = design.expand(scored.matrix)
        path = _ridge_path(design.expand(fit.matrix), fit, self.settings, 1e-5)
        return np.stack([columns @ model.coef_.T + model.intercept_ for model in path])

    def fit(self, rows: Rows, setting: int) -> AdditiveFit:
        design = self.design(rows)
        columns = design.expand(rows.matrix)
        model = next(_ridge_path(columns, rows, [self.settings[setting]], 1e-9))
        return AdditiveFit(design, model.coef_.T, model.intercept_, column_means(columns, rows), model)


class Spline(Logistic):
    """Ridge logistic regression on a linear spline of each numeric feature."""

    name = family = "spline"

    def design(self, rows: Rows) -> Design:
        return spline_design(rows)


def _ridge_path(columns: Any, rows: Rows, settings: Sequence[float], tolerance: float) -> Iterator[LogisticRegression]:
    """Yield the logistic model at each penalty in turn, each warm-started from the last."""
    if columns.shape[1] * rows.outputs <= DENSE_COLUMNS:
        model = LogisticRegression(solver="newton-cholesky", tol=tolerance, warm_start=True)
    else:
        model = LogisticRegression(solver="newton-cg", tol=max(tolerance, 1e-6), warm_start=True, max_iter=30)
    for strength in settings:
        yield model.set_params(C=strength).fit(columns, rows.classes, sample_weight=rows.weights)
