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
from breakeven.evaluation.thresholds import cutoff_sweep, step_costs, threshold_range
from breakeven.model.model import Model
from breakeven.options.terms import CostTable, Terms
from breakeven.policies.costs import CELLS
from breakeven.policies.limits import meets_limit
from breakeven.policies.policy import Policy
from breakeven.policies.terms import make_policy, terms_of, without_limits
from breakeven.report.wording import label_in_words
from breakeven.stats.rates import confusion
from breakeven.stats.sweep import Sweep, sweep

FACTORS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0)
# A lever is a cost that the reader can scale. Its work and size grow with the square of the number of classes.
MOST_LEVERS, FEW_LEVERS, MANY_CLASSES = 12, 3, 30
MOST_STEPS = 10_000
CELL_NAMES = {"fp": "false alarm", "fn": "miss", "tp": "catch", "tn": "right pass"}

# Cutoffs of two significant digits, from a millionth to a tenth.
_SMALL_CUTOFFS = np.concatenate([np.arange(10, 100) / 10**places for places in range(3, 8)])


class Scenario(TypedDict):
    """The figures of the policy re-optimised for scaled costs. `unchanged_cost` is that of the version's policy."""

    counts: list[list[int]]
    cost: float
    unchanged_cost: float
    blanket: float  # The cost of the best single choice.
    threshold_range: NotRequired[list[float]]
    weighted: NotRequired[list[list[float]]]
    by_cutoff: NotRequired[list[float]]


class Lever(TypedDict):
    """A cost that the reader can scale, with a scenario for each of `FACTORS`."""

    name: str
    outcomes: list[Scenario | None]


class Tables(TypedDict, total=False):
    """The data that explorer.js reads. `counts`, `weighted`, `expected` and `broken` are indexed like `cutoffs`."""

    costs: CostTable
    stops: list[int]
    exact: bool  # Whether no score lies between two of the cutoffs.
    expected: list[float]
    broken: list[int]  # 1 where the cutoff breaks a limit.
    factors: tuple[float, ...]
    levers: list[Lever]
    cutoffs: list[float]
    own: int | None  # The index of the policy's cutoff.
    counts: list[list[int]]
    weighted: list[list[float]]


def explorer_tables(model: Model) -> Tables:
    """Precompute the data for the report's sliders, which vary the cutoff and the costs."""
    costs = model.policy.costs
    if costs.two_way and not costs.columns:
        return _constant_cost_tables(model)
    cutoffs = round_cutoffs(model) if costs.two_way else np.empty(0)
    base = _scenario(model, model.policy, cutoffs)
    terms = replace(terms_of(model.policy, model.classes), threshold=None)
    levers: list[Lever] = [
        {"name": name, "outcomes": [base if by == 1 else _rescale(model, cells, by, terms, cutoffs) for by in FACTORS]}
        for name, cells in list(_levers(model))[: MOST_LEVERS if len(model.classes) <= MANY_CLASSES else FEW_LEVERS]
    ]
    tables: Tables = {"factors": FACTORS, "levers": levers}
    return tables | _flag_counts(model, cutoffs) if costs.two_way else tables


def round_cutoffs(model: Model) -> Floats:
    """Return the cutoffs at which the slider stops: each hundredth, and finer steps if the costs give a small one."""
    scores, policy = model.applicants, model.policy
    current = [] if policy.threshold is None else [policy.threshold]
    typical = np.median(Policy(policy.costs).decide_on(scores).thresholds)
    fine = _SMALL_CUTOFFS if typical < 0.02 else np.empty(0)
    return np.unique(np.concatenate((np.arange(101) / 100, fine[fine >= typical / 10], current)))


def single_cutoff_costs(model: Model, cutoffs: Floats) -> list[float]:
    """Return the cost per row at each cutoff, if every row had that same cutoff."""
    steps, weighted = cutoff_sweep(model.applicants, model.policy)
    return [_four_digits(cost) for cost in step_costs(steps, weighted)[steps.step_of(cutoffs)]]


def _constant_cost_tables(model: Model) -> Tables:
    """Precompute the explorer's data for fixed costs: the counts flagged at each cutoff."""
    scores, stops = model.applicants, round_cutoffs(model)
    distinct = scores.sweeps[0].cutoffs
    cutoffs = np.unique(np.concatenate((stops, distinct[:: -(-len(distinct) // MOST_STEPS)])))
    tables: Tables = {
        "costs": model.policy.costs.describe(model.classes),
        "stops": np.searchsorted(cutoffs, stops).tolist(),
        "exact": len(distinct) <= MOST_STEPS,
        **_flag_counts(model, cutoffs),
    }
    if "broken" in tables:
        free = scores.weights * (model.policy.ruled_actions(scores) < 0)
        steps = scores.sweeps[0]
        tables["expected"] = steps.running(scores.probabilities[:, 0] * free)[steps.step_of(cutoffs)].tolist()
    return tables


def _flag_counts(model: Model, cutoffs: Floats) -> Tables:
    """Tabulate the negatives and the positives flagged at each cutoff. The last entry of each is its total."""
    scores, threshold = model.applicants, model.policy.threshold
    ruled, positive = model.policy.ruled_actions(scores), scores.classes == 1
    positions = scores.sweeps[0].step_of(cutoffs)
    counted, weighted = (
        sweep(scores.probabilities[:, 0], positive, weights).overruled(ruled, positive, weights)
        for weights in (np.ones(len(scores)), scores.weights)
    )

    def flagged(steps: Sweep) -> Floats:
        return np.column_stack((np.stack((steps.negatives[positions], steps.positives[positions])), steps.totals))

    tables: Tables = {
        "cutoffs": cutoffs.tolist(),
        "own": None if threshold is None else int(np.searchsorted(cutoffs, threshold)),
        "counts": flagged(counted).astype(np.int64).tolist(),
    }
    if np.ptp(scores.weights):
        tables["weighted"] = flagged(weighted).tolist()
    if limits := model.policy.limits.bounds():
        within = np.all([meets_limit(name, bound, weighted.rates(positions)) for name, bound in limits.items()], axis=0)
        tables["broken"] = (~within).astype(np.int64).tolist()
    return tables


def _levers(model: Model) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Yield the name and the cells of each cost that a reader can scale; past two classes, of each class's costs."""
    costs = model.policy.costs
    names = [label_in_words(label, model.provenance.spec.target) for label in model.classes]
    if len(model.classes) > 2:
        for actual in np.argsort(-np.bincount(model.applicants.classes), kind="stable").tolist():
            yield f"every cost when a case is {names[actual]}", [(actual, i) for i in range(len(model.choices))]
    elif costs.two_way:
        yield from ((f"the cost of a {CELL_NAMES[n]}", [(a, b)]) for n, (a, b) in CELLS.items() if costs.cells[a][b])
    else:
        for actual, action in np.ndindex(2, len(model.choices)):
            if costs.cells[actual][action]:
                yield f"the cost of {model.choices[action]} when a case is {names[actual]}", [(actual, action)]


def _rescale(
    model: Model, cells: list[tuple[int, int]], factor: float, terms: Terms, cutoffs: Floats
) -> Scenario | None:
    """Re-optimise with the costs in `cells` scaled, under the rules and `terms`. None if such costs are refused."""
    costs = model.policy.costs
    rows = [list(row) for row in costs.cells]
    for actual, action in cells:
        cost = rows[actual][action]
        rows[actual][action] = f"{factor} * ({cost})" if isinstance(cost, str) else factor * cost
    policy = replace(without_limits(model.policy), costs=replace(costs, cells=tuple(map(tuple, rows))))
    try:
        policy = make_policy(policy, terms, model.applicants)
        return _scenario(model, policy, cutoffs)
    except InputError:
        return None


def _scenario(model: Model, policy: Policy, cutoffs: Floats) -> Scenario:
    """Evaluate `policy`, and cost the model's current decisions at that policy's costs."""
    scores, costs = model.applicants, policy.costs
    actions, unchanged_actions = (rival.decide_on(scores).actions for rival in (policy, model.policy))
    shape = len(model.classes), len(model.choices)
    cost, unchanged_cost = (
        np.average(costs.paid(scores, taken), weights=scores.weights) for taken in (actions, unchanged_actions)
    )
    baseline = np.average(costs.of_scores(scores), axis=0, weights=scores.weights).min()
    scenario: Scenario = {
        "counts": confusion(scores.classes, actions, shape).tolist(),
        "cost": _four_digits(cost),
        "unchanged_cost": _four_digits(unchanged_cost),
        "blanket": _four_digits(baseline),
    }
    if costs.two_way:
        scenario["weighted"] = confusion(scores.classes, actions, shape, scores.weights).tolist()
        scenario["threshold_range"] = threshold_range(scores, policy)
        scenario["by_cutoff"] = single_cutoff_costs(replace(model, policy=policy), cutoffs)
    return scenario


def _four_digits(cost: float) -> float:
    """Round a cost as it is shown. Two exact sums that differ by one row would give away that row's amount."""
    return float(f"{cost:.4g}")
