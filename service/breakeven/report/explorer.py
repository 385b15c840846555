"""The tables that the report's explorer reads: sums over the out-of-fold rows, and nothing of any one row.

Two constant costs are linear in the confusion matrix, so a matrix for each cutoff answers for any costs. Other
policies are run here, once for each of a few multiples of each cost.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from breakeven.compiled import Floats
from breakeven.decisions.costs import CELLS
from breakeven.decisions.figures import WrittenCosts
from breakeven.decisions.limits import cheapest_within
from breakeven.decisions.policy import Policy
from breakeven.decisions.rates import confusion
from breakeven.decisions.sweep import sweep
from breakeven.errors import InputError
from breakeven.model.model import Model
from breakeven.model.thresholds import one_cutoff, step_costs

FACTORS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0)
MOST_LEVERS = 12
CELL_NAMES = {"fp": "false alarm", "fn": "miss", "tp": "catch", "tn": "right pass"}

# Two digits each, from a millionth to a tenth.
_SMALL_CUTOFFS = np.concatenate([np.arange(10, 100) / 10**places for places in range(3, 8)])


class Outcome(TypedDict):
    counts: list[list[int]]
    cost: float
    blanket: float
    threshold: float | None
    weighted: NotRequired[list[list[float]]]
    by_cutoff: NotRequired[list[float]]


class Lever(TypedDict):
    name: str
    outcomes: list[Outcome | None]


class Tables(TypedDict, total=False):
    costs: WrittenCosts
    stops: list[int]
    held: list[int]
    factors: tuple[float, ...]
    levers: list[Lever]
    cutoffs: list[float]
    own: int | None
    counts: list[list[int]]
    weighted: list[list[float]]


def explorer_tables(model: Model) -> Tables:
    costs = model.policy.costs
    if costs.two_way and not costs.columns and not model.policy.rules:
        return _by_cutoff(model)
    cutoffs = round_cutoffs(model) if costs.two_way else np.empty(0)
    own = _outcome(model, cutoffs)
    levers: list[Lever] = [
        {"name": name, "outcomes": [own if by == 1 else _scaled(model, cells, by, cutoffs) for by in FACTORS]}
        for name, cells in list(_levers(model))[:MOST_LEVERS]
    ]
    tables: Tables = {"factors": FACTORS, "levers": levers}
    return tables | _flagged(model, cutoffs) if costs.two_way else tables


def round_cutoffs(model: Model) -> Floats:
    """Where the slider stops: each hundredth, and finer steps when the costs give a small cutoff."""
    scores, policy = model.evidence.out_of_fold, model.policy
    own = [] if policy.threshold is None else [policy.threshold]
    typical = np.median(Policy(policy.costs).decide_on(scores).thresholds)
    fine = _SMALL_CUTOFFS if typical < 0.02 else np.empty(0)
    return np.unique(np.concatenate((np.arange(101) / 100, fine[fine >= typical / 10], own)))


def single_cutoff_costs(model: Model, cutoffs: Floats) -> list[float]:
    """The cost per row if every row had the same cutoff."""
    steps, weighted = one_cutoff(model.evidence.out_of_fold, model.policy)
    return [_blurred(cost) for cost in step_costs(steps, weighted)[steps.step_of(cutoffs)]]


def _by_cutoff(model: Model) -> Tables:
    stops = round_cutoffs(model)
    # The cutoffs that round costs give, so that typing such costs needs no rounding.
    fractions = [part / whole for whole in range(2, 42) for part in range(1, whole)]
    lopsided = 1 / (1 + np.outer([10, 100, 1000], np.arange(1, 21) / 2).ravel())
    cutoffs = np.unique(np.concatenate((stops, np.arange(1001) / 1000, _SMALL_CUTOFFS, fractions, lopsided)))
    tables: Tables = {
        "costs": model.policy.costs.describe(model.classes),
        "stops": np.searchsorted(cutoffs, stops).tolist(),
        **_flagged(model, cutoffs),
    }
    if model.policy.limits.bounds() and tables["own"] is not None:
        tables["held"] = _within_limits(model, cutoffs, tables["own"])
    return tables


def _flagged(model: Model, cutoffs: Floats) -> Tables:
    """The negatives and the positives that are flagged at each cutoff, and last how many there are of each."""
    scores, threshold = model.evidence.out_of_fold, model.policy.threshold
    ruled, at = model.policy.ruled_actions(scores), scores.sweeps[0].step_of(cutoffs)

    def flagged(weights: Floats) -> list[list[Any]]:
        steps = sweep(scores.probabilities[:, 0], scores.classes == 1, weights).overruled(
            ruled, scores.classes == 1, weights
        )
        return [
            [*own[at].tolist(), total]
            for own, total in zip((steps.negatives, steps.positives), steps.totals, strict=True)
        ]

    return {
        "cutoffs": cutoffs.tolist(),
        "own": None if threshold is None else int(np.searchsorted(cutoffs, threshold)),
        "counts": [list(map(int, own)) for own in flagged(np.ones(len(scores)))],
        "weighted": flagged(scores.weights),
    }


def _within_limits(model: Model, cutoffs: Floats, own: int) -> list[int]:
    """For costs whose own cutoff is each of `cutoffs`, the place of the one that the limits leave."""
    scores = model.evidence.out_of_fold
    steps = scores.sweeps[0]
    at = steps.step_of(cutoffs)
    coarse = replace(steps, positives=steps.positives[at[::-1]], negatives=steps.negatives[at[::-1]])
    weight = coarse.positives + coarse.negatives
    expected = steps.running(scores.probabilities[:, 0] * scores.weights)[at[::-1]]
    held = []
    for place, cutoff in enumerate(cutoffs):
        best = len(cutoffs) - 1 - cheapest_within(model.policy.limits, coarse, cutoff * weight - expected)
        held.append(next(same for same in (place, own, best) if at[same] == at[best]))
    return held


def _levers(model: Model) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """What a reader can scale, with its cells: each cost, or with more than two classes each class's costs."""
    costs = model.policy.costs
    if len(model.classes) > 2:
        for actual in np.argsort(-np.bincount(model.evidence.out_of_fold.classes), kind="stable").tolist():
            yield (
                f"every cost when a case is {model.classes[actual]}",
                [(actual, at) for at in range(len(model.choices))],
            )
    elif costs.two_way:
        yield from ((f"the cost of a {CELL_NAMES[n]}", [(a, b)]) for n, (a, b) in CELLS.items() if costs.cells[a][b])
    else:
        for actual, action in np.ndindex(2, len(model.choices)):
            if costs.cells[actual][action]:
                yield f"the cost of {model.choices[action]} when a case is {model.classes[actual]}", [(actual, action)]


def _scaled(model: Model, cells: list[tuple[int, int]], factor: float, cutoffs: Floats) -> Outcome | None:
    """None where such costs would be refused."""
    costs = model.policy.costs
    rows = [list(row) for row in costs.cells]
    for actual, action in cells:
        cost = rows[actual][action]
        rows[actual][action] = f"{factor} * ({cost})" if isinstance(cost, str) else factor * cost
    terms = replace(costs, cells=tuple(map(tuple, rows))).as_terms(model.classes)
    try:
        return _outcome(model.with_policy(**vars(terms)), cutoffs)
    except InputError:
        return None


def _outcome(model: Model, cutoffs: Floats) -> Outcome:
    scores, costs = model.evidence.out_of_fold, model.policy.costs
    values = scores.values(costs.columns)
    actions = model.policy.decide_on(scores).actions
    shape = len(model.classes), len(model.choices)
    cost = np.average(scores.cost_of(actions=actions, costs=costs), weights=scores.weights)
    blanket = np.average(costs.of_rows(scores.classes, values), axis=0, weights=scores.weights).min()
    outcome: Outcome = {
        "counts": confusion(scores.classes, actions, shape).tolist(),
        "cost": _blurred(cost),
        "blanket": _blurred(blanket),
        "threshold": model.policy.threshold,
    }
    if costs.two_way:
        outcome["weighted"] = confusion(scores.classes, actions, shape, scores.weights).tolist()
        outcome["by_cutoff"] = single_cutoff_costs(model, cutoffs)
    return outcome


def _blurred(cost: float) -> float:
    """Four digits, as shown. Two exact sums that differ by one row would give away that row's amount."""
    return float(f"{cost:.4g}")
