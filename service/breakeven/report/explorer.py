"""The tables that the report's explorer reads: sums over the out-of-fold rows, and nothing of any one row.

Two constant costs are linear in the confusion matrix, so a matrix for each cutoff answers for any costs. Other
policies are run here, once for each of a few multiples of each cost.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.evaluation.thresholds import one_cutoff, step_costs, threshold_range
from breakeven.model.model import Model
from breakeven.options.terms import Terms, WrittenCosts
from breakeven.policies.costs import CELLS
from breakeven.policies.limits import holds
from breakeven.policies.policy import Policy
from breakeven.policies.terms import make_policy, terms_of, unlimited
from breakeven.report.wording import label_in_words
from breakeven.stats.rates import confusion
from breakeven.stats.sweep import Sweep, sweep

FACTORS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0)
# The work and the size of a lever grow with the square of the classes.
MOST_LEVERS, FEW_LEVERS, MANY_CLASSES = 12, 3, 30
MOST_STEPS = 10_000
CELL_NAMES = {"fp": "false alarm", "fn": "miss", "tp": "catch", "tn": "right pass"}

# Two digits each, from a millionth to a tenth.
_SMALL_CUTOFFS = np.concatenate([np.arange(10, 100) / 10**places for places in range(3, 8)])


class Scenario(TypedDict):
    """The figures of the policy re-optimised for scaled costs. `unchanged_cost` is that of the version's policy."""

    counts: list[list[int]]
    cost: float
    unchanged_cost: float
    blanket: float
    threshold_range: NotRequired[list[float]]
    weighted: NotRequired[list[list[float]]]
    by_cutoff: NotRequired[list[float]]


class Lever(TypedDict):
    name: str
    outcomes: list[Scenario | None]


class Tables(TypedDict, total=False):
    """`counts`, `weighted`, `expected` and `broken` go by `cutoffs`. If `exact`, no score lies between two of those."""

    costs: WrittenCosts
    stops: list[int]
    exact: bool
    expected: list[float]
    broken: list[int]
    factors: tuple[float, ...]
    levers: list[Lever]
    cutoffs: list[float]
    own: int | None
    counts: list[list[int]]
    weighted: list[list[float]]


def explorer_tables(model: Model) -> Tables:
    costs = model.policy.costs
    if costs.two_way and not costs.columns:
        return _by_cutoff(model)
    cutoffs = round_cutoffs(model) if costs.two_way else np.empty(0)
    own, held = _outcome(model, model.policy, cutoffs), replace(terms_of(model.policy, model.classes), threshold=None)
    levers: list[Lever] = [
        {"name": name, "outcomes": [own if by == 1 else _scaled(model, cells, by, held, cutoffs) for by in FACTORS]}
        for name, cells in list(_levers(model))[: MOST_LEVERS if len(model.classes) <= MANY_CLASSES else FEW_LEVERS]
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
    scores, stops = model.evidence.out_of_fold, round_cutoffs(model)
    distinct = scores.sweeps[0].cutoffs
    cutoffs = np.unique(np.concatenate((stops, distinct[:: -(-len(distinct) // MOST_STEPS)])))
    tables: Tables = {
        "costs": model.policy.costs.describe(model.classes),
        "stops": np.searchsorted(cutoffs, stops).tolist(),
        "exact": len(distinct) <= MOST_STEPS,
        **_flagged(model, cutoffs),
    }
    if "broken" in tables:
        free = scores.weights * (model.policy.ruled_actions(scores) < 0)
        steps = scores.sweeps[0]
        tables["expected"] = steps.running(scores.probabilities[:, 0] * free)[steps.step_of(cutoffs)].tolist()
    return tables


def _flagged(model: Model, cutoffs: Floats) -> Tables:
    """The negatives and the positives that are flagged at each cutoff, and last how many there are of each."""
    scores, threshold = model.evidence.out_of_fold, model.policy.threshold
    ruled, at, positive = model.policy.ruled_actions(scores), scores.sweeps[0].step_of(cutoffs), scores.classes == 1
    counted, weighted = (
        sweep(scores.probabilities[:, 0], positive, weights).overruled(ruled, positive, weights)
        for weights in (np.ones(len(scores)), scores.weights)
    )

    def flagged(steps: Sweep) -> Floats:
        return np.column_stack((np.stack((steps.negatives[at], steps.positives[at])), steps.totals))

    tables: Tables = {
        "cutoffs": cutoffs.tolist(),
        "own": None if threshold is None else int(np.searchsorted(cutoffs, threshold)),
        "counts": flagged(counted).astype(np.int64).tolist(),
    }
    if np.ptp(scores.weights):
        tables["weighted"] = flagged(weighted).tolist()
    if limits := model.policy.limits.bounds():
        held = np.all([holds(name, bound, weighted.rates(at)) for name, bound in limits.items()], axis=0)
        tables["broken"] = (~held).astype(np.int64).tolist()
    return tables


def _levers(model: Model) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """What a reader can scale, with its cells: each cost, or with more than two classes each class's costs."""
    costs = model.policy.costs
    names = [label_in_words(label, model.provenance.spec.target) for label in model.classes]
    if len(model.classes) > 2:
        for actual in np.argsort(-np.bincount(model.evidence.out_of_fold.classes), kind="stable").tolist():
            yield f"every cost when a case is {names[actual]}", [(actual, at) for at in range(len(model.choices))]
    elif costs.two_way:
        yield from ((f"the cost of a {CELL_NAMES[n]}", [(a, b)]) for n, (a, b) in CELLS.items() if costs.cells[a][b])
    else:
        for actual, action in np.ndindex(2, len(model.choices)):
            if costs.cells[actual][action]:
                yield f"the cost of {model.choices[action]} when a case is {names[actual]}", [(actual, action)]


def _scaled(model: Model, cells: list[tuple[int, int]], factor: float, held: Terms, cutoffs: Floats) -> Scenario | None:
    """Under the limits and caps in `held`, and the rules. None where such costs would be refused."""
    costs = model.policy.costs
    rows = [list(row) for row in costs.cells]
    for actual, action in cells:
        cost = rows[actual][action]
        rows[actual][action] = f"{factor} * ({cost})" if isinstance(cost, str) else factor * cost
    policy = replace(unlimited(model.policy), costs=replace(costs, cells=tuple(map(tuple, rows))))
    try:
        policy = make_policy(policy, held, model.evidence.out_of_fold)
        return _outcome(model, policy, cutoffs)
    except InputError:
        return None


def _outcome(model: Model, policy: Policy, cutoffs: Floats) -> Scenario:
    """The figures of `policy`, and what the model's current decisions would cost at that policy's costs."""
    scores, costs = model.evidence.out_of_fold, policy.costs
    actions, unchanged_actions = (each.decide_on(scores).actions for each in (policy, model.policy))
    shape = len(model.classes), len(model.choices)
    cost, unchanged_cost = (
        np.average(costs.paid(scores, taken), weights=scores.weights) for taken in (actions, unchanged_actions)
    )
    blanket = np.average(costs.of_scores(scores), axis=0, weights=scores.weights).min()
    outcome: Scenario = {
        "counts": confusion(scores.classes, actions, shape).tolist(),
        "cost": _blurred(cost),
        "unchanged_cost": _blurred(unchanged_cost),
        "blanket": _blurred(blanket),
    }
    if costs.two_way:
        outcome["weighted"] = confusion(scores.classes, actions, shape, scores.weights).tolist()
        outcome["threshold_range"] = threshold_range(scores, policy)
        outcome["by_cutoff"] = single_cutoff_costs(replace(model, policy=policy), cutoffs)
    return outcome


def _blurred(cost: float) -> float:
    """Four digits, as shown. Two exact sums that differ by one row would give away that row's amount."""
    return float(f"{cost:.4g}")
