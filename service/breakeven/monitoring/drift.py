"""How far the latest inputs and scores are from those of training: the answer of `/drift`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from breakeven.compiled import Bytes, Floats
from breakeven.decisions.scores import Scores
from breakeven.features.encoder import OUT_OF_RANGE, UNSEEN_CATEGORY, Batch
from breakeven.features.schema import Feature
from breakeven.model.model import Model
from breakeven.monitoring.decoded import logged_batch, logged_probabilities
from breakeven.monitoring.periods import Period, written
from breakeven.monitoring.stability import Counts, differ, psi

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog

LEAST_ROWS = 100
LEAST_PSI = 0.1
# The chance that a look at rows from the training distribution flags anything at all.
FALSE_ALARMS = 0.001
ROWS_IN_A_BIN, MOST_BINS, SCORE_BINS = 5, 50, 10


def logged_drift(log: DecisionLog, model: Model, period: Period, limit: int) -> dict[str, Any]:
    rows = log.latest(model.name, model.version, period, limit)
    first, last = (written(row.decided_at) for row in (rows[-1], rows[0])) if rows else (None, None)
    figures = measure_drift(model, logged_batch(model, rows), logged_probabilities(model, rows))
    return {"model": model.name, "version": model.version, "from": first, "to": last, **figures}


def measure_drift(model: Model, batch: Batch, probabilities: Floats) -> dict[str, Any]:
    """Something has drifted when its PSI is large enough to matter, and too large to be chance."""
    rows, trained = len(batch), model.training["training_rows"] * _worth(model.out_of_fold.weights)
    level = FALSE_ALARMS / (len(model.schema.features) + probabilities.shape[1])

    def judged(expected: Counts, actual: Counts) -> dict[str, Any]:
        if not rows:
            return {"psi": None, "drifted": False}
        index = psi(expected, actual)
        return {"psi": index, "drifted": rows >= LEAST_ROWS and index >= LEAST_PSI and differ(expected, actual, level)}

    def rate(found: Any) -> float | None:
        return float(found.mean()) if rows else None

    features: dict[str, dict[str, Any]] = {
        feature.name: judged(*_feature_counts(feature, trained, values, notes))
        | {
            "missing_rate": rate(np.isnan(values) & (notes != UNSEEN_CATEGORY)),
            "training_missing_rate": feature.missing,
            "unseen_rate": rate(notes == UNSEEN_CATEGORY),
            "out_of_range_rate": rate(notes == OUT_OF_RANGE),
        }
        for feature, values, notes in zip(model.schema.features, batch.matrix.T, batch.notes.T, strict=True)
    }
    by_class = [judged(*_score_counts(model.test, at, column)) for at, column in enumerate(probabilities.T)]
    moved = [name for name, figures in features.items() if figures["drifted"]]
    warnings = []
    if rows < LEAST_ROWS:
        message = f"{rows} decisions are too few to tell; nothing is flagged before there are {LEAST_ROWS}"
        warnings.append({"code": "too_few_rows", "message": message})
    return {
        "rows": rows,
        "enough_rows": rows >= LEAST_ROWS,
        "drifted": sorted(moved, key=lambda name: -features[name]["psi"]),
        "score": max(by_class, key=lambda figures: (figures["drifted"], figures["psi"] or 0)),
        "features": features,
        "warnings": warnings,
    }


def _worth(weights: Floats) -> float:
    """Weighted rows count for as many equal ones as would give the same variance: this many each."""
    return float(weights.mean() ** 2 / (weights**2).mean())


def _feature_counts(feature: Feature, trained: float, values: Floats, notes: Bytes) -> tuple[Counts, Counts]:
    """In training and now: by bin, then missing, then unseen."""
    present = values[~np.isnan(values)]
    expected = np.array(feature.shares) * (1 - feature.missing) * trained
    unseen, expected_unseen = (notes == UNSEEN_CATEGORY).sum(), 0.0
    if feature.kind == "number":
        actual = np.bincount(np.searchsorted(feature.edges, present), minlength=len(expected))
    else:
        # New levels turn up about as often as those that training saw only once (Good and Turing).
        once = (expected > 0) & (expected < 1.5)
        expected_unseen, expected[once] = expected[once].sum(), 0
        groups = _grouped(expected, max(ROWS_IN_A_BIN / max(min(trained, len(values)), 1), 1 / MOST_BINS) * trained)
        expected = np.bincount(groups, expected)
        actual = np.bincount(groups[present.astype(np.int64)], minlength=len(expected))
    return (
        np.append(expected, [feature.missing * trained, expected_unseen]),
        np.append(actual, [len(values) - len(present) - unseen, unseen]),
    )


def _grouped(counts: Floats, least: float) -> Counts:
    """A bin for each level. Rare levels share one, since chance alone gives many thin bins a high PSI.

    They are joined in their stored order: to sort them by count would bin the training sample's own noise.
    """
    groups = np.empty(len(counts), np.int64)
    filling, filled, bins = 0, 0.0, 1
    for level, rows in enumerate(counts.tolist()):
        if rows >= least:
            groups[level], bins = bins, bins + 1
            continue
        if filled >= least:
            filling, filled, bins = bins, 0.0, bins + 1
        groups[level], filled = filling, filled + rows
    return groups


def _score_counts(test: Scores, column: int, scores: Floats) -> tuple[Counts, Counts]:
    """Against the test rows: theirs are the only stored scores that the served model itself gave to new rows."""
    reference, weights = test.probabilities[:, column], test.weights
    shares = np.arange(1, SCORE_BINS) / SCORE_BINS
    edges = np.unique(np.quantile(reference, shares, weights=weights, method="inverted_cdf"))
    expected = (
        np.bincount(np.searchsorted(edges, reference), weights, len(edges) + 1) * _worth(weights) / weights.mean()
    )
    return expected, np.bincount(np.searchsorted(edges, scores), minlength=len(expected))
