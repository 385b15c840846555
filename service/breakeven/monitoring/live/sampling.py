"""Confidence intervals for figures in which a few explored cases represent all the declined ones.

A bootstrap of the labelled cases alone takes their total weight as known, though it is chance how many were explored.
And it cannot allow for a kind of case that none of the few happened to be.
"""

from collections.abc import Iterator

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.evaluation.figures import ActionFigures
from breakeven.evaluation.metrics import money_intervals, money_terms, rates_of
from breakeven.monitoring.customers import cluster_codes
from breakeven.monitoring.live.priced import PricedCases
from breakeven.policies.costs import Costs
from breakeven.stats.bootstrap import REPLICATES, interval, resample
from breakeven.stats.scores import Scores


def bootstrap_with_exploration(figures: ActionFigures, cases: PricedCases, costs: Costs) -> None:
    """Replace the cost and rate intervals with ones that allow for exploration's sampling. It needs two classes."""
    cases = cases[cases.labelled | (cases.sampled & (cases.weights == 0))]
    choices = len(costs.cells[0])
    # Every case is drawn again, and one that was not explored adds nothing to the sums.
    ones = np.ones(len(cases))
    draws = Scores(ones[:, None], np.zeros(len(cases), np.int64), ones, groups=cluster_codes(cases.groups))
    sums = resample(draws, cases.weights[:, None] * _case_terms(cases.cost_if(), cases.classes.clip(0), cases.actions))
    unseen = np.array([*_prior_cases(cases)])
    # Jeffreys' prior: half a case more of each kind.
    halves = np.random.default_rng(1).standard_gamma(0.5, (REPLICATES, len(unseen)))
    replicates, nudged = sums.values.sum(axis=1) + halves @ unseen, sums.nudged.sum(axis=1)

    cells, money = replicates[:, : 2 * choices].reshape(-1, 2, choices), figures["cost"]
    figures["rate_intervals"] = {
        name: interval(spread, figures["rates"][name]) for name, spread in rates_of(cells, costs).items()
    }
    amounts = money["total"], money["per_row"], money["saved"], money["savings"]
    bounds = money_intervals(amounts, replicates[:, 2 * choices :], nudged[:, 2 * choices :], costs)
    money["total_interval"], money["per_row_interval"], money["saved_interval"], money["savings_interval"] = bounds


def _case_terms(by_action: Floats, classes: Ints, actions: Ints) -> Floats:
    """Return the terms to sum for each case: its one-hot cell of the confusion matrix, then its money terms."""
    choices = by_action.shape[1]
    return np.hstack((np.eye(2 * choices)[classes * choices + actions], money_terms(by_action, actions)))


def _prior_cases(cases: PricedCases) -> Iterator[Floats]:
    """Yield a pseudo-case for each choice and class: the mean inverse-propensity-weighted terms of such a case."""
    for action in np.unique(cases.actions):
        chosen = cases[cases.actions == action]
        for actual in (0, 1):
            terms = _case_terms(chosen.cost_if(actual), np.full(len(chosen), actual), chosen.actions)
            yield (terms / chosen.propensities[:, None]).mean(axis=0)
