"""Caps against a linear program, and limits beside rules against brute force."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from breakeven import InputError
from breakeven.evaluation.thresholds import analyse_policy, curve
from breakeven.options.terms import Terms
from breakeven.policies.terms import make_policy, read_policy
from support.scores import scores_of

ACTIONS = {
    "approve": {"0": 0, "1": "amount"},
    "call": {"0": 1, "1": "1 + 0.3*amount"},
    "review": {"0": 3, "1": "3 + 0.1*amount"},
    "decline": {"0": "10 + amount**0.8", "1": 0},
}
CONSTANT = {"approve": {"0": 0, "1": 10}, "review": {"0": 1, "1": 3}, "decline": {"0": 4, "1": 0}}
RULES = {
    "rules": {"large": {"when": "amount > 900", "then": "review"}, "tiny": {"when": "amount < 9", "then": "approve"}}
}


def draw(seed, rows=400, weighted=False):
    random = np.random.default_rng(seed)
    probability, weights = random.beta(0.6, 3, rows), random.uniform(0.5, 2, rows) if weighted else None
    return scores_of(probability, random.random(rows) < probability, weights, amount=random.lognormal(4, 1.3, rows))


def policy_of(scores, classes=(0, 1), **terms):
    given = Terms(**terms)
    return make_policy(read_policy(given, classes, lambda name, _: (name, "number"), ()), given, scores)


def expected_costs(scores):
    p, amount = scores.probabilities[:, 0], scores.columns["amount"]
    return np.column_stack([p * amount, 1 + p * 0.3 * amount, 3 + p * 0.1 * amount, (1 - p) * (10 + amount**0.8)])


def least_cost(scores, caps, rules):
    """With the worth of a unit of each cap."""
    rows, amount = len(scores), scores.columns["amount"]
    most = np.ones((rows, 4))
    if rules:
        most[amount > 900], most[amount < 9] = np.eye(4)[2], np.eye(4)[0]
    used = np.array([np.kron(scores.weights, np.eye(4)[list(ACTIONS).index(action)]) for action in caps])
    solved = linprog(
        (expected_costs(scores) * scores.weights[:, None]).ravel(),
        used,
        np.array(list(caps.values())) * scores.weights.sum(),
        sparse.kron(sparse.eye(rows), np.ones((1, 4))),
        np.ones(rows),
        np.column_stack((np.zeros(most.size), most.ravel())),
    )
    return solved.fun, -solved.ineqlin.marginals


@pytest.mark.parametrize("seed", range(24))
def test_a_capped_policy_costs_what_a_linear_program_does(seed):
    scores, rules = draw(seed, weighted=seed % 2), RULES if seed % 4 > 1 else None
    caps = [{"review": 0.05}, {"review": 0.05, "call": 0.1}, {"review": 0.06, "call": 0.9, "decline": 0.01}][seed % 3]
    policy = policy_of(scores, costs={"actions": ACTIONS}, max_rate=caps, rules=rules)
    decisions = policy.decide_on(scores)
    shares = dict(zip(ACTIONS, np.bincount(decisions.actions, scores.weights, 4) / scores.weights.sum(), strict=True))
    assert all(shares[action] <= share + 1e-12 for action, share in caps.items())
    assert decisions.expected_costs == pytest.approx(expected_costs(scores)[np.arange(400), decisions.actions])

    # The program may divide a row for each cap, where the policy must leave its place empty.
    (least, worth), cost = least_cost(scores, caps, rules), scores.weights @ decisions.expected_costs
    assert least - 1e-6 <= cost <= least + 1e-6 + (seed % 2) * 2 * scores.weights.max() * worth.sum()
    stated = analyse_policy(scores, policy, (0, 1))["max_rate"]
    fewer = least_cost(scores, caps | {"review": caps["review"] - 0.01}, rules)[0] - least
    more = least - least_cost(scores, caps | {"review": caps["review"] + 0.01}, rules)[0]
    assert more <= stated["review"]["worth_of_one_more"] * 0.01 * scores.weights.sum() + 1e-6 <= fewer + 2e-6


def test_constant_costs_narrow_the_band_from_both_sides():
    scores = draw(0, 2000)
    free, capped = (policy_of(scores, costs={"actions": CONSTANT}, max_rate=cap) for cap in ((), "review=0.1"))
    wide, narrow = free.bands()[1], capped.bands()[1]
    assert wide["from"] < narrow["from"] < narrow["to"] < wide["to"]
    inside = (scores.probabilities[:, 0] >= narrow["from"]) & (scores.probabilities[:, 0] < narrow["to"])
    assert inside.sum() == 200
    assert (inside == (capped.decide_on(scores).actions == 1)).all()


def test_rows_that_tie_never_overfill_a_cap():
    scores = scores_of([0.3] * 50 + [0.01] * 50, [0, 1] * 50, amount=[100] * 100)
    twins = ACTIONS | {"call": ACTIONS["review"]}
    policy = policy_of(scores, costs={"actions": twins}, max_rate={"call": 0.3, "review": 0.3})
    assert np.bincount(policy.decide_on(scores).actions, minlength=4)[1:3].max() <= 30


def test_a_cap_of_nothing_holds_for_any_row():
    policy = policy_of(draw(0), costs={"actions": {a: ACTIONS[a] for a in CONSTANT}}, max_rate="review=0")
    assert policy.decide(np.array([[0.01]]), np.array([[1e9]])).actions[0] != 1


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"max_rate": "review=0.001", "rules": RULES}, "the rules alone give review to a share of 0.0"),
        ({"max_rate": "reviw=0.1"}, "one of approve, call, review, decline"),
        ({"max_rate": "review=2%"}, "a share from 0 to 1"),
        ({"max_rate": ["review=0.1", "Review=0.2"]}, "twice"),
        ({"max_rate": dict.fromkeys(ACTIONS, 0.5)}, "must leave one without a cap"),
        ({"max_rate": "1=0.1", "costs": None, "cost_fp": 1, "cost_fn": 4}, "use max_flag_rate"),
    ],
)
def test_a_cap_that_cannot_be_held_is_refused(terms, message):
    with pytest.raises(InputError, match=message):
        policy_of(draw(0), **{"costs": {"actions": ACTIONS}} | terms)


TWO_WAY = {"rules": {"large": {"when": "amount > 400", "then": 1}, "tiny": {"when": "amount < 15", "then": 0}}}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("limit", [{"max_flag_rate": 0.15}, {"min_recall": 0.7}])
def test_a_limit_counts_the_rules_first(seed, limit):
    scores = draw(seed, weighted=True)
    p, amount, weights = scores.probabilities[:, 0], scores.columns["amount"], scores.weights
    miss = amount if seed % 2 else np.full(len(p), 40)
    policy = policy_of(scores, cost_fp=30, cost_fn="amount" if seed % 2 else 40, rules=TWO_WAY, **limit)
    gain, allowed = p * miss - (1 - p) * 30, []
    for least in (*gain, np.inf):
        flagged = (amount > 400) | ((amount >= 15) & (gain >= least))
        rate, recall = np.average(flagged, weights=weights), np.average(flagged, weights=weights * scores.classes)
        if rate <= limit.get("max_flag_rate", 1) and recall >= limit.get("min_recall", 0):
            allowed.append((weights @ (gain * flagged), flagged.tolist()))
    assert (policy.decide_on(scores).actions == 1).tolist() == max(allowed)[1]


def test_a_limit_that_the_rules_alone_pass_is_refused():
    with pytest.raises(InputError, match=r"max_flag_rate 0\.01 cannot be met: the rules alone"):
        policy_of(draw(0), cost_fp=1, cost_fn=4, rules=TWO_WAY, max_flag_rate=0.01)


def test_the_curve_includes_the_rules():
    scores = draw(1, weighted=True)
    for point in curve(scores, policy_of(scores, cost_fp=1, cost_fn=4, rules=TWO_WAY))["points"][::20]:
        fixed = policy_of(scores, cost_fp=1, cost_fn=4, rules=TWO_WAY, threshold=point["threshold"])
        there = analyse_policy(scores, fixed, (0, 1))
        assert (point["cost_per_row"], point["flag_rate"]) == pytest.approx((there["cost_per_row"], there["flag_rate"]))
