"""Measure how far recent inputs and scores have drifted from those of training, for `/drift`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypedDict

import numpy as np
from msgspec import Meta

from breakeven.compiled import Bools, Floats, Ints
from breakeven.evaluation.figures import Figure
from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder
from breakeven.features.notes import OUT_OF_RANGE, UNSEEN_CATEGORY
from breakeven.features.schema import FEWEST_WITH_A_LEVEL, Feature
from breakeven.log.decoded import logged_batch, logged_groups, logged_probabilities
from breakeven.log.periods import Period, format_moment
from breakeven.log.replies import Notice
from breakeven.model.model import Model, Named
from breakeven.monitoring.customers import Customers, customer_column
from breakeven.stats.scores import Scores
from breakeven.stats.stability import BinCounts, distributions_differ, psi
from breakeven.stats.weights import DECILES, decile_edges, effective_size

if TYPE_CHECKING:
    import polars as pl

    from breakeven.log.cases import CaseLog

LEAST_ROWS, LATEST_ROWS, PAGE_ROWS = 100, 5000, 5000
LEAST_PSI = 0.1
# The probability that one check flags anything at all when the rows come from the training distribution.
FALSE_ALARMS = 0.001
ROWS_IN_A_BIN, MOST_BINS = 5, 50

# The relative error that float32 rounding can cause in a feature's value on a bin edge, and in a score.
_ROUNDING, _SCORE_ROUNDING = 2**-23, 1e-5


class Stability(TypedDict):
    """A population stability index, and whether it is both large and statistically significant."""

    psi: Figure
    drifted: bool


class FeatureStability(Stability):
    """One feature's drift: its PSI, and its shares of missing, unseen and out-of-range values."""

    missing_rate: Figure
    training_missing_rate: float
    unseen_rate: Figure
    out_of_range_rate: Figure


class DriftFigures(TypedDict):
    """The drift of some cases against training: the score's, each feature's, and which features moved."""

    rows: int
    enough_rows: bool
    drifted: Annotated[list[str], Meta(description="The features that moved, the furthest first")]
    score: Stability
    features: dict[str, FeatureStability]
    warnings: list[Notice]


TimeSpan = TypedDict("TimeSpan", {"from": str | None, "to": str | None})


class Drift(Named, TimeSpan, DriftFigures):
    """The drift of the cases that arrived between `from` and `to`."""


class ScoredBatch(NamedTuple):
    """A batch of scored cases to check for drift. `groups` codes their `--group` values, with 0 for none."""

    batch: Batch
    probabilities: Floats
    groups: Ints


def logged_drift(log: CaseLog, period: Period, limit: int) -> Drift:
    """Measure drift on the latest `limit` cases in the period, of the versions that share the fitted model."""
    cases = log.latest(log.sharing_versions, period, limit)
    first, last = map(format_moment, cases["time"].sort()[[0, -1]]) if len(cases) else (None, None)
    return {**log.model.named(), "from": first, "to": last, **measure_drift(log.model, scored_batches(log, cases))}


def scored_batches(log: CaseLog, cases: pl.DataFrame) -> Iterator[ScoredBatch]:
    """Fetch and encode the logged features of some cases of the fitted model, in their order."""
    # Without the policy's columns, which differ between versions.
    model, encoder = log.model, Encoder(log.model.schema)
    for part in cases.select("decision_id", "group_value").iter_slices(PAGE_ROWS):
        documents = log.scanner.documents_of(part["decision_id"].to_list(), inputs=True)
        page = part.join(documents, "decision_id", maintain_order="left")
        batch = logged_batch(model, page["inputs"].to_list(), encoder)
        yield ScoredBatch(batch, logged_probabilities(model, page), logged_groups(page))


def measure_drift(model: Model, pages: Iterable[ScoredBatch]) -> DriftFigures:
    """Compute the PSI of each feature and of the score, and flag those that are both large and significant."""
    out_of_fold, test = model.evidence.out_of_fold, model.population
    score_bins = [_score_bins(test, column) for column in range(test.probabilities.shape[1])]
    # Only each case's bins and its customer are kept from one page to the next.
    binned, keys, out_of_range = _bin_cases(model, [edges for edges, _ in score_bins], pages)
    rows, customers = len(binned), Customers(keys)
    trained = model.provenance.training_rows * effective_size(out_of_fold.weights) / len(out_of_fold.weights)
    level = FALSE_ALARMS / binned.shape[1]

    def stability(expected: BinCounts, bins: BinCounts, reference: Scores) -> Stability:
        if not rows:
            return {"psi": None, "drifted": False}
        index = psi(expected, actual := np.bincount(bins, minlength=len(expected)))
        if rows < LEAST_ROWS or index < LEAST_PSI:
            return {"psi": index, "drifted": False}
        reference_effect, live_effect = customers.design_effects(bins, reference.groups)
        return {"psi": index, "drifted": distributions_differ(expected / reference_effect, actual / live_effect, level)}

    def rate(count: int) -> float | None:
        return float(count / rows) if rows else None

    features: dict[str, FeatureStability] = {}
    for feature, bins, outside in zip(model.schema.features, binned.T, out_of_range, strict=False):
        expected, merged_bin = expected_counts(feature, trained, rows)
        features[feature.name] = {
            **stability(expected, merged_bin[bins], out_of_fold),
            "missing_rate": rate((bins == len(feature.shares)).sum()),
            "training_missing_rate": feature.missing,
            "unseen_rate": rate((bins > len(feature.shares)).sum()),
            "out_of_range_rate": rate(outside),
        }
    scores = zip(score_bins, binned.T[len(features) :], strict=True)
    by_class = [stability(expected, bins, test) for (_, expected), bins in scores]
    drifted = [name for name, figures in features.items() if figures["drifted"]]
    warnings: list[Notice] = []
    if rows < LEAST_ROWS:
        message = f"{rows} decisions are too few to tell; nothing is flagged before there are {LEAST_ROWS}"
        warnings.append({"code": "too_few_rows", "message": message})
    return {
        "rows": rows,
        "enough_rows": rows >= LEAST_ROWS,
        "drifted": sorted(drifted, key=lambda name: -(features[name]["psi"] or 0)),
        "score": max(by_class, key=lambda figures: (figures["drifted"], figures["psi"] or 0)),
        "features": features,
        "warnings": warnings,
    }


def _bin_cases(
    model: Model, score_edges: Sequence[Floats], pages: Iterable[ScoredBatch]
) -> tuple[BinCounts, Ints, Ints]:
    """Return each case's bins (features, then scores) and customer, and each feature's out-of-range count."""
    features = model.schema.features
    kind = np.min_scalar_type(max(DECILES, *(len(feature.shares) + 1 for feature in features)))
    binned = [np.empty((0, len(features) + len(score_edges)), kind)]
    keys: list[Ints] = [np.empty(0, np.int64)]
    out_of_range, column = np.zeros(len(features), np.int64), None
    for number, (batch, probabilities, groups) in enumerate(pages):
        bins = [*map(feature_bins, features, batch.matrix.T, (batch.notes == UNSEEN_CATEGORY).T)]
        scores = [
            np.searchsorted(e * (1 + _SCORE_ROUNDING), p) for e, p in zip(score_edges, probabilities.T, strict=True)
        ]
        binned.append(np.column_stack((*bins, *scores)).astype(kind))
        out_of_range += (batch.notes == OUT_OF_RANGE).sum(axis=0)
        if number == 0 and not groups.any():
            column = customer_column(features, batch.matrix, bins)
        keys.append(groups if column is None else np.nan_to_num(batch.matrix[:, column]).view(np.int64))
    return np.concatenate(binned), np.concatenate(keys), out_of_range


def feature_bins(feature: Feature, values: Floats, unseen: Bools) -> Ints:
    """Return each value's bin or level index. The two indices after the last mean missing and unseen."""
    # An edge is a training value. If there are few distinct values, most cases lie on an edge, up to rounding.
    slack = np.minimum(np.abs(feature.edges) * _ROUNDING, (feature.high - feature.low) / 1000)
    bins = replace(feature, edges=tuple(feature.edges + slack)).bins(values)
    return np.where(np.isnan(values) | unseen, len(feature.shares) + unseen, bins).astype(np.int64)


def expected_counts(feature: Feature, trained: float, rows: int) -> tuple[BinCounts, Ints]:
    """Return training's counts (merged bins, missing, unseen), and the index among them of each `feature_bins` bin."""
    expected, expected_unseen = np.array(feature.shares) * (1 - feature.missing) * trained, 0.0
    groups = np.arange(len(expected))
    if feature.kind == "category":
        # Good-Turing estimate: expect as many unseen values as training had in levels only just common enough to learn.
        singletons = (expected > 0) & (expected < (FEWEST_WITH_A_LEVEL if feature.typical else 1) + 0.5)
        singletons[-1] |= feature.other
        expected_unseen, expected[singletons] = expected[singletons].sum(), 0
        groups = _merge_rare_levels(expected, max(ROWS_IN_A_BIN / max(min(trained, rows), 1), 1 / MOST_BINS) * trained)
        expected = np.bincount(groups, expected)
    merged_bin = np.append(groups, [len(expected), len(expected) + 1])
    return np.append(expected, [feature.missing * trained, expected_unseen]), merged_bin


def _merge_rare_levels(counts: Floats, least: float) -> BinCounts:
    """Assign each level a bin. Rare levels share bins, since chance alone gives many thin bins a high PSI."""
    groups = np.empty(len(counts), np.int64)
    filling, filled, bins = 0, 0.0, 1
    # Levels are merged in their stored order, since sorting them by count would fit the training sample's noise.
    for level, rows in enumerate(counts.tolist()):
        if rows >= least:
            groups[level], bins = bins, bins + 1
            continue
        if filled >= least:
            filling, filled, bins = bins, 0.0, bins + 1
        groups[level], filled = filling, filled + rows
    return groups


def _score_bins(test: Scores, column: int) -> tuple[Floats, BinCounts]:
    """Return the test scores' decile edges and counts. Only they come from the served model on unseen rows."""
    reference, weights = test.probabilities[:, column], test.weights
    edges = np.unique(decile_edges(reference, weights))
    expected = np.bincount(np.searchsorted(edges, reference), weights, len(edges) + 1)
    expected *= effective_size(weights) / weights.sum()
    return edges, expected
