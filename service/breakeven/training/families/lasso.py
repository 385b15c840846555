"""The LASSO path, for the logistic model and for least squares on 0/1 targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.model.provenance import Tuning
from breakeven.training.families.additive import AdditiveFit, column_means
from breakeven.training.families.contract import Candidate
from breakeven.training.families.design import linear_design

PATH_TERMS_KEPT = 30


class _PathSummary(NamedTuple):
    """The number of non-zero coefficients at each penalty, and the paths of the first terms to enter."""

    non_zero: list[int]
    coefficients: dict[str, list[float | None]]


class Lasso(Candidate):
    """Minimises half the mean deviance plus `lambda` times the L1 norm on standardised columns, as glmnet does."""

    name = family = "lasso"
    setting = "lambda"
    link = "logit"

    def __init__(self, rows: Rows) -> None:
        columns = linear_design(rows).expand(rows.matrix)
        residuals = (rows.targets - np.average(rows.targets, axis=0, weights=rows.weights)) * rows.weights[:, None]
        largest = np.abs(columns.T @ residuals / _spreads(columns, rows)[:, None]).max() / rows.weights.sum()
        # With few rows for each column, the end of the path is slow to fit and never the best.
        depth = 1e-3 if len(rows) > 20 * columns.shape[1] else 1e-2
        self.settings = (max(largest, 1e-9) * np.geomspace(1, depth, 40 if rows.outputs == 1 else 15)).tolist()

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Fit the path on `fit`, and return the margins of `scored` at each penalty."""
        design = linear_design(fit)
        coefficients, intercepts = self._path(design.expand(fit.matrix), fit, self.settings)
        columns = design.expand(scored.matrix)
        return np.stack([columns @ step + intercept for step, intercept in zip(coefficients, intercepts, strict=True)])

    def fit(self, rows: Rows, setting: int) -> AdditiveFit:
        design = linear_design(rows)
        columns = design.expand(rows.matrix)
        coefficients, intercepts = self._path(columns, rows, self.settings[: setting + 1])
        return AdditiveFit(design, coefficients[-1], intercepts[-1], column_means(columns, rows), link=self.link)

    def survey(self, rows: Rows) -> _PathSummary:
        """Fit the whole path on all the rows, and summarise its standardised coefficients."""
        design = linear_design(rows)
        columns = design.expand(rows.matrix)
        path = self._path(columns, rows, self.settings)[0] * np.nan_to_num(_spreads(columns, rows), posinf=0)[:, None]
        sizes = path[..., 0] if rows.outputs == 1 else np.linalg.norm(path, axis=2)
        terms = [term for basis in design.bases for term in basis.terms]
        earliest = np.argsort(-np.count_nonzero(sizes, axis=0), kind="stable")[:PATH_TERMS_KEPT]
        non_zero = (np.count_nonzero(path, axis=(1, 2)) + rows.outputs).tolist()
        return _PathSummary(non_zero, {terms[column]: sizes[:, column].tolist() for column in earliest})

    def describe(self, trace: Floats, scored: Rows, fold_losses: Floats, best: int, survey: _PathSummary) -> Tuning:
        """Report the path and its best lambdas. Counts include the intercept; with one fold, standard errors are 0."""
        scale = 2 if self.link == "logit" else 1
        means = scale * np.array([self.loss(margins, scored.classes, scored.weights) for margins in trace])
        folds = len(fold_losses)
        errors = scale * fold_losses.std(axis=0, ddof=1) / np.sqrt(folds) if folds > 1 else np.zeros(len(means))
        sparsest = int(np.argmax(means <= means[best] + errors[best]))
        return {
            "path": {
                "lambda": list(self.settings),
                "measure": "deviance" if self.link == "logit" else "squared error",
                "loss": means.tolist(),
                "standard_error": errors.tolist(),
                "non_zero": survey.non_zero,
                "standardised_coefficients": survey.coefficients,
            },
            "lambda_min": {"lambda": self.settings[best], "non_zero": survey.non_zero[best]},
            "lambda_1se": {"lambda": self.settings[sparsest], "non_zero": survey.non_zero[sparsest]},
        }

    def _path(self, columns: Any, rows: Rows, lambdas: Sequence[float]) -> tuple[Floats, Floats]:
        """Fit the path. Return coefficients (lambdas by columns by outputs) and intercepts (lambdas by outputs)."""
        scales = 1 / _spreads(columns, rows)
        scaled = (
            sparse.csc_matrix(columns * scales) if sparse.issparse(columns) else np.asfortranarray(columns * scales)
        )
        solve = _multinomial_path if self.link == "logit" and rows.outputs > 1 else self._path_by_output
        coefficients, intercepts = solve(scaled, rows, lambdas)
        return coefficients * scales[:, None], intercepts

    def _path_by_output(self, columns: Any, rows: Rows, lambdas: Sequence[float]) -> tuple[Floats, Floats]:
        from glum import GeneralizedLinearRegressor

        family = "binomial" if self.link == "logit" else "normal"
        fits = [
            GeneralizedLinearRegressor(family=family, l1_ratio=1, alpha_search=True, alpha=list(lambdas)).fit(
                columns, target, sample_weight=rows.weights
            )
            for target in rows.targets.T
        ]
        coefficients = np.stack([fit.coef_path_ for fit in fits], axis=-1)
        return coefficients, np.stack([np.ravel(fit.intercept_path_) for fit in fits], axis=-1)


class LinearLasso(Lasso):
    """The least-squares LASSO on 0/1 targets. Its fitted values are calibrated like any other margins."""

    name = "lasso-linear"
    link = "identity"

    def loss(self, margins: Floats, classes: Ints, weights: Floats) -> float:
        """Return the weighted squared error against the 0/1 targets."""
        targets = np.eye(max(margins.shape[1], 2))[classes, -margins.shape[1] :]
        return float(np.average(((margins - targets) ** 2).sum(axis=1), weights=weights))


def _multinomial_path(columns: Any, rows: Rows, lambdas: Sequence[float]) -> tuple[Floats, Floats]:
    model = LogisticRegression(solver="saga", l1_ratio=1, warm_start=True, tol=1e-3, max_iter=300, random_state=0)
    coefficients, intercepts = [], []
    for strength in lambdas:
        model.set_params(C=1 / (strength * rows.weights.sum())).fit(columns, rows.classes, sample_weight=rows.weights)
        coefficients.append(model.coef_.T.copy())
        intercepts.append(model.intercept_.copy())
    return np.array(coefficients), np.array(intercepts)


def _spreads(columns: Any, rows: Rows) -> Floats:
    """Return each column's standard deviation, or infinity for a constant column so that scaling drops it."""
    variances = column_means(columns * columns, rows) - column_means(columns, rows) ** 2
    return np.where(variances > 1e-12, np.sqrt(np.abs(variances)), np.inf)
