"""How well each column tells the classes apart by itself, and the stop for one that does so too well."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.sweep import sweep
from breakeven.errors import InputError, option
from breakeven.features.schema import Feature
from breakeven.training.families.contract import Rows

GIVEAWAY_AUC = 0.995
FEWEST_IN_A_CLASS = 10
ROWS_OF_A_CLASS = 5000


def strengths(rows: Rows) -> dict[str, float]:
    """Each feature's AUC alone; past two classes, for the class that it tells least well. None if a class is tiny."""
    counts = np.bincount(rows.classes)
    if counts.min() < FEWEST_IN_A_CLASS:
        return {}
    order = np.random.default_rng(0).permutation(len(rows))
    some = rows.take(np.concatenate([order[rows.classes[order] == at][:ROWS_OF_A_CLASS] for at in range(len(counts))]))
    labels = [1] if len(counts) == 2 else range(len(counts))
    return {
        feature.name: min(_lone_auc(feature, values, some.classes == label) for label in labels)
        for feature, values in zip(rows.schema.features, some.matrix.T, strict=True)
    }


def refuse_giveaways(rows: Rows, strength: Mapping[str, float], kept: Collection[str]) -> None:
    columns = {name: values for name, values in zip(rows.schema.names, rows.matrix.T, strict=True) if name not in kept}
    if found := [name for name in columns if strength.get(name, 0) >= GIVEAWAY_AUC]:
        raise _giveaway(found, "alone it separates the classes almost perfectly")
    # The common class is left out: that all fraud is of one kind of payment is a finding, and no leak.
    counts = np.bincount(rows.classes)
    for label in np.flatnonzero(counts < counts.max()).tolist() or [1]:
        if found := [name for name, values in columns.items() if _is_set_only_for(values, rows.classes, label)]:
            raise _giveaway(found, f"it has one and the same value wherever the class is not {rows.labels[label]}")


def _is_set_only_for(values: Floats, classes: Ints, label: int) -> bool:
    """As the amount recovered is 0, or empty, on every loan that was repaid."""
    own, others = values[classes == label], values[classes != label]
    usual = np.sort(others[:1001])[min(len(others), 1001) // 2]
    within, outside = (int((~np.isnan(x) & (x != usual)).sum()) for x in (own, others))
    enough = within >= max(FEWEST_IN_A_CLASS, len(own) / 10) and (1 - within / len(values)) ** len(others) < 1e-9
    return bool(enough and outside <= within / 200)


def _lone_auc(feature: Feature, values: Floats, positive: Bools) -> float:
    """The better of the values' own order and of each bin's rate, learned on the other half of the rows."""
    weights = np.ones(len(values))
    missing = np.isnan(values)
    best = 0.5
    if feature.kind == "number" and not missing.all():
        if not missing.any():
            best = abs(sweep(values, positive, weights).auc - 0.5) + 0.5
        sides = [side for side in (values[~missing & positive], values[~missing & ~positive]) if len(side)]
        steps = np.linspace(0, 1, min(33, len(values) // 40 + 2))
        values = np.searchsorted(np.unique([np.quantile(side, steps) for side in sides]), values).astype(np.float64)
    bins = np.where(missing, 0, values + 1).astype(np.int64)
    half = np.arange(len(bins)) % 2
    hits, seen = (np.bincount(2 * bins + half, w, 2 * bins.max() + 2) for w in (positive, weights))
    other = 2 * bins + 1 - half
    rates = (hits[other] + positive.mean()) / (seen[other] + 1)
    return max(best, sweep(rates, positive, weights).auc)


def _giveaway(names: Sequence[str], how: str) -> InputError:
    ignore, keep = (" ".join(option(way, name) for name in names) for way in ("ignore", "keep"))
    return InputError(
        f"column {' and column '.join(names)} gives the target away: {how}, so it was probably recorded after the "
        f"outcome. Leave it out with {ignore}, or, if it really is known when the decision is made, keep it with {keep}"
    )
