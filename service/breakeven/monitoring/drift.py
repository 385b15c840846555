"""How far the latest inputs and scores are from those of training: the answer of `/drift`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, TypedDict

import numpy as np
from msgspec import Meta

from breakeven.compiled import Bytes, Floats
from breakeven.decisions.figures import Figure
from breakeven.decisions.scores import Scores
from breakeven.features.encoder import Batch
from breakeven.features.notes import OUT_OF_RANGE, UNSEEN_CATEGORY
from breakeven.features.schema import Feature
from breakeven.model.model import Model, Named
from breakeven.monitoring.decoded import logged_batch, logged_probabilities
from breakeven.monitoring.origins import origin_of
from breakeven.monitoring.periods import Period, written
from breakeven.monitoring.replies import Notice
from breakeven.monitoring.stability import Counts, differ, psi

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog

LEAST_ROWS = 100
LEAST_PSI = 0.1
# The chance that a look at rows from the training distribution flags anything at all.
FALSE_ALARMS = 0.001
ROWS_IN_A_BIN, MOST_BINS, SCORE_BINS = 5, 50, 10

# A feature's tally has a count for each bin or level, and then these three.
_MISSING, _UNSEEN, _OUT_OF_RANGE = -3, -2, -1


class Stability(TypedDict):
    psi: Figure
    drifted: bool


class FeatureStability(Stability):
    missing_rate: Figure
    training_missing_rate: float
    unseen_rate: Figure
    out_of_range_rate: Figure


class DriftFigures(TypedDict):
    rows: int
    enough_rows: bool
    drifted: Annotated[list[str], Meta(description="The features that moved, the furthest first")]
    score: Stability
    features: dict[str, FeatureStability]
    warnings: list[Notice]


Span = TypedDict("Span", {"from": str | None, "to": str | None})


class Drift(Named, Span, DriftFigures):
    """Of the decisions made between `from` and `to`."""


def logged_drift(log: DecisionLog, model: Model, period: Period, limit: int) -> Drift:
    first = last = None

    def pages() -> Iterator[tuple[Batch, Floats]]:
        nonlocal first, last
        for page in log.latest(origin_of(model), period, limit):
            first, last = written(page[-1].decided_at), last or written(page[0].decided_at)
            yield logged_batch(model, page), logged_probabilities(model, page)

    figures = measure_drift(model, pages())
    return {**model.named(), "from": first, "to": last, **figures}


def measure_drift(model: Model, pages: Iterable[tuple[Batch, Floats]]) -> DriftFigures:
    """Something has drifted when its PSI is large enough to matter, and too large to be chance.

    A page is some rows with their probabilities. Only counts are kept from one page to the next.
    """
    score_bins = [
        _score_bins(model.evidence.test, column) for column in range(model.evidence.test.probabilities.shape[1])
    ]
    scores = [np.zeros(len(expected), np.int64) for _, expected in score_bins]
    tallies = [_tally(feature, np.empty(0), np.empty(0, np.uint8)) for feature in model.schema.features]
    rows = 0
    for batch, probabilities in pages:
        rows += len(batch)
        for tally, feature, values, notes in zip(
            tallies, model.schema.features, batch.matrix.T, batch.notes.T, strict=True
        ):
            tally += _tally(feature, values, notes)
        for counts, (edges, _), column in zip(scores, score_bins, probabilities.T, strict=True):
            counts += np.bincount(np.searchsorted(edges, column), minlength=len(counts))

    trained = model.provenance.training_rows * _worth(model.evidence.out_of_fold.weights)
    level = FALSE_ALARMS / (len(tallies) + len(scores))

    def judged(expected: Counts, actual: Counts) -> Stability:
        if not rows:
            return {"psi": None, "drifted": False}
        index = psi(expected, actual)
        return {"psi": index, "drifted": rows >= LEAST_ROWS and index >= LEAST_PSI and differ(expected, actual, level)}

    def rate(count: int) -> float | None:
        return float(count / rows) if rows else None

    features: dict[str, FeatureStability] = {
        feature.name: {
            **judged(*_feature_counts(feature, trained, rows, tally)),
            "missing_rate": rate(tally[_MISSING]),
            "training_missing_rate": feature.missing,
            "unseen_rate": rate(tally[_UNSEEN]),
            "out_of_range_rate": rate(tally[_OUT_OF_RANGE]),
        }
        for feature, tally in zip(model.schema.features, tallies, strict=True)
    }
    by_class = [judged(expected, actual) for (_, expected), actual in zip(score_bins, scores, strict=True)]
    moved = [name for name, figures in features.items() if figures["drifted"]]
    warnings: list[Notice] = []
    if rows < LEAST_ROWS:
        message = f"{rows} decisions are too few to tell; nothing is flagged before there are {LEAST_ROWS}"
        warnings.append({"code": "too_few_rows", "message": message})
    return {
        "rows": rows,
        "enough_rows": rows >= LEAST_ROWS,
        "drifted": sorted(moved, key=lambda name: -(features[name]["psi"] or 0)),
        "score": max(by_class, key=lambda figures: (figures["drifted"], figures["psi"] or 0)),
        "features": features,
        "warnings": warnings,
    }


def _worth(weights: Floats) -> float:
    """Weighted rows count for as many equal ones as would give the same variance: this many each."""
    return float(weights.mean() ** 2 / (weights**2).mean())


def _tally(feature: Feature, values: Floats, notes: Bytes) -> Counts:
    present, unseen = values[~np.isnan(values)], (notes == UNSEEN_CATEGORY).sum()
    bins = np.searchsorted(feature.edges, present) if feature.kind == "number" else present.astype(np.int64)
    others = [len(values) - len(present) - unseen, unseen, (notes == OUT_OF_RANGE).sum()]
    return np.append(np.bincount(bins, minlength=len(feature.shares)), others)


def _feature_counts(feature: Feature, trained: float, rows: int, tally: Counts) -> tuple[Counts, Counts]:
    """In training and now: by bin, then missing, then unseen."""
    expected, actual = np.array(feature.shares) * (1 - feature.missing) * trained, tally[:_MISSING]
    expected_unseen = 0.0
    if feature.kind == "category":
        # New levels turn up about as often as those that training saw only once (Good and Turing).
        once = (expected > 0) & (expected < 1.5)
        expected_unseen, expected[once] = expected[once].sum(), 0
        groups = _grouped(expected, max(ROWS_IN_A_BIN / max(min(trained, rows), 1), 1 / MOST_BINS) * trained)
        expected, actual = np.bincount(groups, expected), np.bincount(groups, actual)
    return (
        np.append(expected, [feature.missing * trained, expected_unseen]),
        np.append(actual, tally[[_MISSING, _UNSEEN]]),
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


def _score_bins(test: Scores, column: int) -> tuple[Floats, Counts]:
    """Edges and counts of the test rows: theirs are the only stored scores that the served model gave to new rows."""
    reference, weights = test.probabilities[:, column], test.weights
    shares = np.arange(1, SCORE_BINS) / SCORE_BINS
    edges = np.unique(np.quantile(reference, shares, weights=weights, method="inverted_cdf"))
    expected = (
        np.bincount(np.searchsorted(edges, reference), weights, len(edges) + 1) * _worth(weights) / weights.mean()
    )
    return edges, expected
