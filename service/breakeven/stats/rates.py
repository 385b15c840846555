"""Confusion matrices, their rates, and the scoring rules for probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from breakeven.compiled import Floats, Ints

SYNONYMS = {
    "sensitivity": "true_positive_rate",
    "recall": "true_positive_rate",
    "specificity": "true_negative_rate",
    "type_i_error_rate": "false_positive_rate",
    "type_ii_error_rate": "false_negative_rate",
}


def ratio(part: ArrayLike, whole: ArrayLike) -> Floats:
    """Divide elementwise, giving NaN where `whole` is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(whole, 0), np.nan, np.divide(part, whole))


def finite_or_none(number: Any) -> float | None:
    """The number as a float for JSON, or None if it is NaN or infinite."""
    return float(number) if np.isfinite(number) else None


def confusion(classes: Ints, actions: Ints, shape: tuple[int, int], weights: Floats | None = None) -> Any:
    """The confusion matrix, optionally weighted, with actual classes in rows and actions in columns."""
    return np.bincount(classes * shape[1] + actions, weights, shape[0] * shape[1]).reshape(shape)


def binary_rates(*, tn: Any, fp: Any, fn: Any, tp: Any) -> dict[str, Floats]:
    """Every rate of a two-class matrix, or of arrays of them.

    >>> rates = binary_rates(tn=49603, fp=247, fn=22, tp=128)
    >>> [round(float(rates[name]), 6) for name in ("false_positive_rate", "false_discovery_rate")]
    [0.004955, 0.658667]
    """
    rows = tn + fp + fn + tp
    rates = {
        "accuracy": ratio(tn + tp, rows),
        "zero_one_loss": ratio(fp + fn, rows),
        "flag_rate": ratio(fp + tp, rows),
        "prevalence": ratio(fn + tp, rows),
        "true_positive_rate": ratio(tp, tp + fn),
        "true_negative_rate": ratio(tn, tn + fp),
        "false_positive_rate": ratio(fp, tn + fp),
        "false_negative_rate": ratio(fn, tp + fn),
        "precision": ratio(tp, tp + fp),
        "negative_predictive_value": ratio(tn, tn + fn),
        "false_discovery_rate": ratio(fp, tp + fp),
        "false_omission_rate": ratio(fn, tn + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
    }
    return rates | {synonym: rates[name] for synonym, name in SYNONYMS.items()}


def class_rates(matrix: Floats, index: int) -> dict[str, Floats]:
    """The rates of one class against the rest, from square matrices in the last two axes."""
    rest = np.arange(matrix.shape[-1]) != index
    return binary_rates(
        tn=matrix[..., rest, :][..., rest].sum(axis=(-1, -2)),
        fp=matrix[..., rest, index].sum(axis=-1),
        fn=matrix[..., index, rest].sum(axis=-1),
        tp=matrix[..., index, index],
    )


def every_class(probabilities: Floats) -> Floats:
    """The probabilities with a column for every class. Two classes' single column `p` becomes `1 - p` and `p`."""
    return np.hstack((1 - probabilities, probabilities)) if probabilities.shape[1] == 1 else probabilities


def log_loss(probabilities: Floats, classes: Ints, weights: Floats) -> float:
    """The weighted mean of the `log_loss_terms`."""
    return float(np.average(log_loss_terms(probabilities, classes), weights=weights))


def log_loss_terms(probabilities: Floats, classes: Ints) -> Floats:
    """Each row's `-log p(actual class)`."""
    actual = every_class(probabilities)[np.arange(len(classes)), classes]
    return np.asarray(-np.log(np.maximum(actual, 1e-300)))


def brier(probabilities: Floats, classes: Ints, weights: Floats) -> float:
    """The weighted mean of the `brier_terms`."""
    return float(np.average(brier_terms(probabilities, classes), weights=weights))


def brier_terms(probabilities: Floats, classes: Ints) -> Floats:
    """Each row's `(p - y)^2`, summed over the classes where there are more than two."""
    outputs = probabilities.shape[1]
    actual = classes[:, None] == (1 if outputs == 1 else np.arange(outputs))
    return np.asarray(((probabilities - actual) ** 2).sum(axis=1))
