"""Detect target leakage: measure how well each feature alone separates the classes, and refuse one that is too good."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Feature
from breakeven.stats.sweep import sweep

LEAK_AUC = 0.995
FEWEST_IN_A_CLASS = 10
ROWS_OF_A_CLASS = 5000


def univariate_aucs(rows: Rows) -> dict[str, float]:
    """Compute each feature's AUC on its own; with several classes, its lowest for any one. Empty if a class is tiny."""
    if np.bincount(rows.classes).min() < FEWEST_IN_A_CLASS:
        return {}
    sample = rows.take(sample_by_class(rows.classes, ROWS_OF_A_CLASS))
    labels, halves = [1] if rows.outputs == 1 else range(rows.outputs), sample.parts(2, seed=0)
    return {
        feature.name: min(_univariate_auc(feature, values, sample.classes == label, halves) for label in labels)
        for feature, values in zip(rows.schema.features, sample.matrix.T, strict=True)
    }


def sample_by_class(classes: Ints, most: int) -> Ints:
    """Return the indices of a random sample with at most this many rows of each class."""
    order = np.random.default_rng(0).permutation(len(classes))
    return np.concatenate([order[classes[order] == label][:most] for label in range(classes.max() + 1)])


def refuse_leaks(rows: Rows, strength: Mapping[str, float], kept: Collection[str]) -> None:
    """Raise `InputError` for a feature that leaks the target by itself, unless the user has `kept` it."""
    columns = {name: values for name, values in zip(rows.schema.names, rows.matrix.T, strict=True) if name not in kept}
    if leaks := [name for name in columns if strength.get(name, 0) >= LEAK_AUC]:
        numbers = {feature.name for feature in rows.schema.features if feature.kind == "number"}
        weight = next((name for name in leaks if name in numbers and (columns[name] > 0).all()), None)
        raise leak_error(leaks, "alone it separates the classes almost perfectly", weight)
    # The commonest class is skipped: that all fraud uses one kind of payment is a finding, not a leak.
    counts = np.bincount(rows.classes)
    for label in np.flatnonzero(counts < counts.max()).tolist() or [1]:
        if leaks := [name for name, values in columns.items() if _is_set_only_for(values, rows.classes, label)]:
            raise leak_error(leaks, f"it has one and the same value wherever the class is not {rows.labels[label]}")


def _is_set_only_for(values: Floats, classes: Ints, label: int) -> bool:
    """Whether a feature varies only within one class, as the amount recovered is 0 or empty on every repaid loan."""
    in_class, others = values[classes == label], values[classes != label]
    usual = np.sort(others[:1001])[min(len(others), 1001) // 2]  # A quick median, which is NaN if most are missing.
    within, outside = (int((~np.isnan(x) & (x != usual)).sum()) for x in (in_class, others))
    enough = within >= max(FEWEST_IN_A_CLASS, len(in_class) / 10) and (1 - within / len(values)) ** len(others) < 1e-9
    return bool(enough and outside <= within / 200)


def _univariate_auc(feature: Feature, values: Floats, positive: Bools, half: Ints) -> float:
    """Return the higher of two AUCs: of the raw values, and of each bin's positive rate in the other `half` of rows."""
    weights = np.ones(len(values))
    missing = np.isnan(values)
    best = 0.5
    if feature.kind == "number" and not missing.all():
        sides = [side for side in (values[~missing & positive], values[~missing & ~positive]) if len(side)]
        if len(sides) == 2:
            # A pair of rows with a missing value counts as a tie.
            pairs_present = len(sides[0]) * len(sides[1]) / (positive.sum() * (~positive).sum())
            best += pairs_present * abs(sweep(values[~missing], positive[~missing], weights[~missing]).auc - 0.5)
        steps = np.linspace(0, 1, min(33, len(values) // 40 + 2))
        values = np.searchsorted(np.unique([np.quantile(side, steps) for side in sides]), values).astype(np.float64)
    bins = np.where(missing, 0, values + 1).astype(np.int64)
    hits, seen = (np.bincount(2 * bins + half, w, 2 * bins.max() + 2) for w in (positive, weights))
    other = 2 * bins + 1 - half
    rates = (hits[other] + positive.mean()) / (seen[other] + 1)
    return float(max(best, sweep(rates, positive, weights).auc))


def leak_error(names: Sequence[str], evidence: str, weight: str | None = None) -> InputError:
    """The error for features that leak the target, with the ways out. `weight` could be a sampling weight."""
    ignore, keep = (" ".join(option(way, name) for name in names) for way in ("ignore", "keep"))
    subject = f"column {names[0]} gives" if len(names) == 1 else f"columns {' and '.join(names)} give"
    as_weight = "" if weight is None else f". If {weight} is a sampling weight, give {option('weight', weight)} instead"
    return InputError(
        f"{subject} the target away: {evidence}. Leave out what was recorded after the outcome, with {ignore}. "
        f"Keep what really is known when the decision is made, with {keep}{as_weight}"
    )
