from itertools import combinations_with_replacement

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from breakeven import InputError
from breakeven.evaluation.thresholds import empirical_cutoff, step_costs
from breakeven.options.terms import Limits
from breakeven.policies.limits import limited_policy
from breakeven.policies.policy import Policy
from breakeven.stats.sweep import cheapest_bands
from support.scores import costs_of, scores_of


def empirical(scores, costs):
    weighted = costs.of_scores(scores) * scores.weights[:, None]
    return empirical_cutoff(scores.sweeps[0], weighted, step_costs(scores.sweeps[0], weighted))


def tied_scores(seed, rows=40):
    random = np.random.default_rng(seed)
    probabilities = random.integers(1, 12, rows) / 12
    classes = np.append([0, 1], random.random(rows - 2) < probabilities[2:])
    return scores_of(probabilities, classes, random.integers(1, 4, rows), amount=random.integers(1, 30, rows))


@pytest.mark.parametrize(
    ("probabilities", "classes", "weights", "miss", "flagged", "cost"),
    [
        ([0.1] * 10, [1] + [0] * 9, [1] * 10, 4, 0, 4),
        ([0.001, 0.002, 0.003, 0.9], [0, 0, 1, 1], [1] * 4, 4, 2, 0),
        ([0.1, 0.2, 0.3, 0.4], [1, 0, 0, 0], [1] * 4, 1, 0, 1),
        ([0.1, 0.2, 0.3], [1, 0, 1], [1, 10, 1], 4, 1, 4),
    ],
)
def test_known_empirical_cutoffs(probabilities, classes, weights, miss, flagged, cost):
    best = empirical(scores_of(probabilities, classes, weights), costs_of(cost_fp=1, cost_fn=miss))
    assert sum(p >= best["threshold"] for p in probabilities) == flagged
    assert best["cost_per_row"] * sum(weights) == pytest.approx(cost)


@pytest.mark.parametrize("seed", range(30))
def test_the_sweep_agrees_with_brute_force(seed):
    scores, costs = tied_scores(seed), costs_of(cost_fp=2, cost_tn=-3, cost_tp=1, cost_fn="amount")
    p = scores.probabilities[:, 0]

    def cost(cutoff):
        return np.average(costs.paid(scores, (p >= cutoff).astype(int)), weights=scores.weights)

    best = empirical(scores, costs)
    assert best["cost_per_row"] == pytest.approx(min(map(cost, [*p, 1])))
    assert best["cost_per_row"] == pytest.approx(cost(best["threshold"]))
    assert best["range"][0] <= best["threshold"] <= best["range"][1]
    assert scores.sweeps[0].auc == pytest.approx(roc_auc_score(scores.classes, p, sample_weight=scores.weights))


@pytest.mark.parametrize("seed", range(20))
def test_bands_agree_with_brute_force(seed):
    steps = tied_scores(seed).sweeps[0]
    costs = np.random.default_rng(seed).integers(-3, 6, (40, 4)).astype(float)

    def total(ends):
        return costs[steps.order, np.searchsorted(steps.flagged[list(ends)], np.arange(40), side="right")].sum()

    ends = cheapest_bands(steps, costs)
    assert total(ends) == min(map(total, combinations_with_replacement(range(len(steps.cutoffs)), 3)))


def holds(limits, flagged, scores):
    w, y = scores.weights, scores.classes == 1
    caught, raised = w[flagged & y].sum(), w[flagged].sum()
    rates = {
        "max_flag_rate": raised / w.sum(),
        "max_false_positive_rate": (raised - caught) / w[~y].sum(),
        "min_recall": caught / w[y].sum(),
        "min_precision": caught / raised if raised else -1,
    }
    return all((rates[name] - bound) * (1 if "min" in name else -1) >= -1e-12 for name, bound in limits.items())


@pytest.mark.parametrize("miss", [6, "amount"])
@pytest.mark.parametrize("seed", range(40))
def test_a_limit_gives_the_cheapest_cutoff_that_holds_it(seed, miss):
    random = np.random.default_rng(seed)
    names = random.choice(["max_flag_rate", "max_false_positive_rate", "min_recall", "min_precision"], 2)
    limits = {str(name): random.integers(1, 10) / 10 for name in names}
    scores, costs = tied_scores(seed), costs_of(cost_fp=1, cost_tn=-1.7, cost_fn=miss)
    p = scores.probabilities[:, 0]
    gain = p * scores.columns.get(miss, miss) - (1 - p) * 2.7
    ranks = gain.round(9)
    allowed = [ranks >= cutoff for cutoff in [*ranks, np.inf] if holds(limits, ranks >= cutoff, scores)]
    if not allowed:
        with pytest.raises(InputError, match="cannot be met"):
            limited_policy(Policy(costs), Limits(**limits), scores)
        return
    policy = limited_policy(Policy(costs), Limits(**limits), scores)
    _, actions, thresholds, _ = policy.decide_on(scores)[:4]
    assert (actions == (p >= thresholds)).all()
    assert holds(limits, actions == 1, scores)
    assert scores.weights @ (gain * actions) == pytest.approx(max(scores.weights @ (gain * rows) for rows in allowed))


def test_a_limit_that_cannot_be_met_says_what_can_be():
    scores, limits = scores_of([0.9, 0.8, 0.3, 0.2], [1, 0, 1, 0]), Limits(max_flag_rate=0.5, min_recall=0.9)
    message = "min_recall 0.9 cannot be met together with max_flag_rate 0.5: the highest possible recall is 0.5"
    with pytest.raises(InputError, match=message):
        limited_policy(Policy(costs_of(cost_fp=1, cost_fn=4)), limits, scores)


@pytest.mark.parametrize("miss", [4, "amount"])
def test_a_limit_holds_on_fresh_rows(miss):
    def draw(seed):
        random = np.random.default_rng(seed)
        p = random.beta(1, 5, 20_000)
        return scores_of(p, random.random(len(p)) < p, amount=random.lognormal(1.4, 1, len(p)))

    costs, fresh = costs_of(cost_fp=1, cost_fn=miss), draw(1)
    policy = limited_policy(Policy(costs), Limits(max_flag_rate=0.05), draw(0))
    flag_rate = policy.decide_on(fresh).actions.mean()
    assert flag_rate == pytest.approx(0.05, abs=3 * np.sqrt(2 * 0.05 * 0.95 / len(fresh)))
