"""The test rows in ten bands of equal weight, highest probability first: gains, KS and calibration."""

from typing import TypedDict, cast

import numpy as np

from breakeven.compiled import Ints
from breakeven.evaluation.figures import Figure
from breakeven.stats.rates import finite_or_none, ratio
from breakeven.stats.scores import Scores
from breakeven.stats.sweep import Sweep


class Decile(TypedDict):
    """One band of the gains table. `share`, `caught`, `lift` and `ks` are cumulative from the top band."""

    high: float
    low: float
    rows: float
    positives: float
    predicted: Figure
    observed: Figure
    share: Figure
    caught: Figure
    lift: Figure
    ks: Figure


def deciles(scores: Scores, output: int) -> list[Decile]:
    """Build the gains table for one column of probabilities. Ties stay together, so there may be under ten bands."""
    steps = scores.sweeps[output]
    ends, bands = _decile_boundaries(steps), decile_of_rows(steps)
    weights = np.bincount(bands, scores.weights)
    rates = steps.rates(ends[1:])
    columns = {
        "high": steps.cutoffs[ends[:-1] + 1],
        "low": steps.cutoffs[ends[1:]],
        "rows": np.bincount(bands),
        "positives": np.bincount(bands, scores.classes == (output if len(scores.sweeps) > 1 else 1)),
        "predicted": ratio(np.bincount(bands, scores.weights * scores.probabilities[:, output]), weights),
        "observed": ratio(np.diff(steps.positives[ends]), weights),
        "share": rates["flag_rate"],
        "caught": rates["true_positive_rate"],
        "lift": ratio(rates["true_positive_rate"], rates["flag_rate"]),
        "ks": rates["true_positive_rate"] - rates["false_positive_rate"],
    }
    return [
        cast(Decile, {name: finite_or_none(values[i]) for name, values in columns.items()}) for i in range(len(weights))
    ]


def decile_of_rows(steps: Sweep) -> Ints:
    rows = np.diff(steps.flagged[_decile_boundaries(steps)])
    bands = np.empty(len(steps.order), dtype=np.int64)
    bands[steps.order] = np.repeat(np.arange(len(rows)), rows)
    return bands


def ks(steps: Sweep) -> float | None:
    """Return the Kolmogorov-Smirnov statistic: the widest gap between the true and false positive rates."""
    return finite_or_none(
        (ratio(steps.positives, steps.positives[-1]) - ratio(steps.negatives, steps.negatives[-1])).max()
    )


def _decile_boundaries(steps: Sweep) -> Ints:
    weight = steps.positives + steps.negatives
    tenths = np.searchsorted(weight, weight[-1] * np.arange(1, 10) / 10 * (1 - 1e-12))
    return np.unique([0, *tenths[weight[tenths] < weight[-1]], len(weight) - 1])
