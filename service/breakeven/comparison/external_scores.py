"""Find the cost-optimal cutoff for scores that came from another model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, TypedDict, Unpack

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.population import labelled_rows, read_classes
from breakeven.datasets.roles import check_prevalence, read_labelled, required_numbers
from breakeven.errors import InputError, option
from breakeven.evaluation.figures import ActionFigures, EmpiricalCutoff, Figure
from breakeven.evaluation.metrics import measure_actions
from breakeven.evaluation.thresholds import CurvePoint, curve_points, empirical_cutoff, percentile_cutoffs, step_costs
from breakeven.features.labels import Label
from breakeven.options.keywords import CutoffOptions
from breakeven.options.reading import ReadOptions
from breakeven.options.signatures import expand_options
from breakeven.options.spec import Spec
from breakeven.options.terms import Band, CostTable, Limits, Terms
from breakeven.policies.costs import Costs
from breakeven.policies.limits import cheapest_within
from breakeven.policies.policy import Policy
from breakeven.policies.terms import read_costs, read_limits
from breakeven.scoring.calibration import MIN_PROBABILITY
from breakeven.stats.sweep import Sweep, cheapest_bands
from breakeven.tables import read_table

ScoreBand = TypedDict("ScoreBand", {"action": str, "from": float, "through": float})


class BayesRule(TypedDict):
    """The minimum-expected-cost rule if the scores are taken as calibrated probabilities, and what it costs."""

    threshold: Figure
    bands: list[Band] | None
    cost_per_row: float


class Cutoff(TypedDict, total=False):
    """The chosen cutoff on a score. It has `limits` if there are two labels, and `bands` if there is a costs file."""

    flag_when: str
    threshold: Figure
    method: str
    limits: dict[str, float]
    cost_per_row: Figure
    empirical: EmpiricalCutoff
    curve: list[CurvePoint]
    bands: list[ScoreBand]


class CutoffFigures(Cutoff, ActionFigures):
    """What `threshold` reports for an existing score: its best cutoff, and the figures at that cutoff."""

    costs: CostTable
    rows: int
    flag_rate: Figure
    bayes: BayesRule | None


@expand_options
def threshold(
    data: Any,
    *,
    score: str,
    target: str,
    positive: Label | Sequence[Label] | None = None,
    negative: Label | Sequence[Label] | None = None,
    high_is_good: bool | None = None,
    weight: str | None = None,
    prevalence: float | None = None,
    figures: bool = True,
    reading: ReadOptions = ReadOptions(),
    **options: Unpack[CutoffOptions],
) -> Cutoff | CutoffFigures:
    """Find the cutoff on a score column that costs least on these rows, and measure its decisions.

    Rows are flagged at `score >= threshold`, or at `score <= threshold` where high is good. Unless
    `high_is_good` says, scores from 0 to 1 are probabilities of `positive`, and other scores point the way
    that ranks the rows better than chance. Without `figures`, one cutoff comes with its cost per row and nothing
    more, several times sooner.
    """
    roles = Spec.of("train", target=target, positive=positive, negative=negative, weight=weight)
    terms = Terms.given(options)
    if terms.rules is not None or terms.max_rate:
        raise InputError(f"{option('max_rate' if terms.max_rate else 'rules')} needs a model, and not its scores alone")
    table = read_table(data, reading, expect=[score, target], unused=None)
    classes = read_classes(table, roles)
    if len(classes) > 2:
        raise InputError(f"one score separates two classes, but {option('target', target)} holds {len(classes)}")
    check_prevalence(prevalence, classes)
    costs = read_costs(terms, classes, table.variable)
    cases = labelled_rows(table, roles, classes)
    values = required_numbers(cases.table, score, option("score"))
    labelled = read_labelled(cases, roles, classes, Policy(costs))
    scores = labelled.scores(np.arange(len(values)), values[:, None], prevalence)
    is_probability = bool(values.min() >= 0 and values.max() <= 1 and not high_is_good)
    if high_is_good is None:
        high_is_good = not is_probability and scores.sweeps[0].auc < 0.5
    sign = -1.0 if high_is_good else 1.0
    scores = replace(scores, probabilities=-scores.probabilities) if high_is_good else scores
    steps = scores.sweeps[0]

    cost_values = scores.values(costs.columns)
    weighted = costs.of_scores(scores) * scores.weights[:, None]
    limits = read_limits(terms, costs, of_probability=False)
    answer: Cutoff = {"flag_when": "score <= threshold" if high_is_good else "score >= threshold"}
    if costs.two_way:
        by_step = step_costs(steps, weighted)
        method, cutoff = _choose_cutoff(steps, by_step, limits, terms.threshold, sign)
        answer |= {"threshold": sign * cutoff, "method": method, "limits": limits.bounds()}
        answer["cost_per_row"] = float(by_step[steps.step_of(cutoff)])
        if not figures:
            return answer
        answer |= _best_cutoff_and_cost_curve(steps, weighted, by_step, sign)
        actions: Ints = (scores.probabilities[:, 0] >= cutoff).astype(np.int64)
    else:
        bands, actions = _bands(steps, weighted, costs, cost_values, sign)
        answer |= {"threshold": None, "method": "empirical", "bands": bands}
    bayes: BayesRule | None = None
    if is_probability:
        policy = Policy(costs)
        chosen = policy.decide(np.clip(scores.probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY), cost_values).actions
        cost = np.take_along_axis(weighted, chosen[:, None], axis=1).sum() / scores.weights.sum()
        bayes = {"threshold": policy.threshold, "bands": policy.bands(), "cost_per_row": float(cost)}
    measured = measure_actions(scores, actions, costs, classes)
    return CutoffFigures(
        {
            **answer,
            "costs": costs.describe(classes),
            "rows": len(scores),
            **measured,
            "cost_per_row": measured["cost"]["per_row"],
            "flag_rate": measured["rates"].get("flag_rate"),
            "bayes": bayes,
        }
    )


def _choose_cutoff(steps: Sweep, costs: Floats, limits: Limits, fixed: float | None, sign: float) -> tuple[str, float]:
    """Return the method's name and the cutoff: the `fixed` one, or else the cheapest within the limits."""
    if fixed is None:
        return "limit" if limits.bounds() else "empirical", float(steps.cutoffs[cheapest_within(limits, steps, costs)])
    if not np.isfinite(fixed):
        raise InputError(f"{option('threshold')} must be a finite number")
    return "fixed", sign * fixed


def _best_cutoff_and_cost_curve(steps: Sweep, weighted: Floats, costs: Floats, sign: float) -> Cutoff:
    best = empirical_cutoff(steps, weighted, costs)
    points = curve_points(steps, costs, percentile_cutoffs(steps))
    return {
        "empirical": best | {"threshold": sign * best["threshold"], "range": sorted(sign * c for c in best["range"])},
        "curve": [point | {"threshold": sign * point["threshold"]} for point in points],
    }


def _bands(steps: Sweep, weighted: Floats, costs: Costs, values: Floats, sign: float) -> tuple[list[ScoreBand], Ints]:
    """Cut the score into the cheapest bands, and return each row's action. The riskiest get the harshest action."""
    negative, positive = (costs.if_class(actual, values).mean(axis=0) for actual in (0, 1))
    order = np.argsort(positive - negative, kind="stable")
    edges = [0, *cheapest_bands(steps, weighted[:, order]), len(steps.cutoffs) - 1]
    actions, bands = np.empty(len(weighted), dtype=np.int64), []
    for action, (first, last) in zip(order.tolist(), pairwise(edges), strict=True):
        if last > first:
            actions[steps.order[steps.flagged[first] : steps.flagged[last]]] = action
            low, high = sorted((sign * steps.cutoffs[[first + 1, last]]).tolist())
            bands.append(ScoreBand({"action": (costs.actions or ())[action], "from": low, "through": high}))
    return sorted(bands, key=itemgetter("from")), actions
