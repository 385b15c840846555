import numpy as np
import pytest

from breakeven import InputError
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from support.samples import REVIEW_COSTS
from support.scores import choose, costs_of


@pytest.mark.parametrize(
    "terms",
    [{"cost_fp": 0.25, "cost_fn": 1}, {"cost_fp": 1, "cost_fn": 4}, {"cost_fp": 0, "cost_tn": -0.25, "cost_fn": 1}],
)
def test_a_probability_exactly_on_the_cutoff_is_positive(terms):
    policy = Policy(costs_of(**terms))
    assert policy.threshold == 0.2
    assert choose(policy, [np.nextafter(0.2, 0), 0.2])[0].tolist() == [0, 1]


def test_an_amount_below_the_cost_of_acting_is_never_flagged():
    policy = Policy(costs_of(cost_fp=5, cost_tp=5, cost_fn="amount"))
    actions, thresholds, expected = choose(policy, [0.99, 0.99, 0.01], [2, 5, 500])
    assert thresholds.tolist() == [1, 1, 0.01]
    assert actions.tolist() == [0, 0, 1]
    assert expected == pytest.approx([1.98, 4.95, 5])


def test_a_free_false_alarm_is_always_flagged():
    assert choose(Policy(costs_of(cost_fp="a", cost_fn=1)), [0.001] * 3, [0, -0.5, -3])[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("amount", "message"), [(np.nan, "is missing"), (-1, "both mistakes cheaper"), (1e308, "no finite cost")]
)
def test_a_row_without_usable_costs_is_refused_by_name(amount, message):
    with pytest.raises(InputError, match=f"row 1, field amount: .*{message}"):
        choose(Policy(costs_of(cost_fp="amount", cost_fn="4*amount")), [0.5, 0.5], [1, amount])


def test_three_classes_take_the_least_expected_cost():
    actions, _, expected = choose(Policy(Costs(((0, 1, 1), (4, 0, 1), (20, 5, 0)))), [[0.5, 0.3, 0.2]])
    assert (actions[0], expected[0]) == (2, pytest.approx(0.8))


def test_a_tie_goes_to_the_higher_band():
    policy = Policy(costs_of(("good", "bad"), costs=REVIEW_COSTS))
    assert policy.bands() == [
        {"action": "approve", "from": 0, "to": 0.125},
        {"action": "review", "from": 0.125, "to": 0.5},
        {"action": "decline", "from": 0.5, "to": 1},
    ]
    assert choose(policy, [0.12, 0.125, 0.49, 0.5])[0].tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("seed", range(40))
def test_the_choice_is_the_brute_force_one(seed):
    random = np.random.default_rng(seed)
    classes, actions = random.integers(2, 4), random.integers(2, 6)
    constant, slope = random.integers(-3, 4, (2, classes, actions))
    cells = tuple(
        tuple(f"{c} + {s}*x + 0.5*y" for c, s in zip(*row, strict=True)) for row in zip(constant, slope, strict=True)
    )
    policy = Policy(Costs(cells, tuple("abcde"[:actions])))
    x, y = random.integers(-2, 3, (2, 200))
    weights = random.integers(1, 5, (200, classes))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    by_action = np.einsum("rc,rca->ra", probabilities, constant + slope * x[:, None, None]) + 0.5 * y[:, None]
    given = probabilities[:, 1:] if classes == 2 else probabilities
    chosen, _, expected = choose(policy, given, *({"x": x, "y": y}[name] for name in policy.costs.columns))
    assert by_action[np.arange(200), chosen] == pytest.approx(by_action.min(axis=1))
    assert expected == pytest.approx(by_action.min(axis=1))
