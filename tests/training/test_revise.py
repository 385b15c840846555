import pytest

import breakeven
from breakeven import InputError
from support.samples import LOANS, REVIEW_COSTS, loans


def test_new_costs_give_what_training_with_them_would(registry):
    revised = breakeven.policy(registry=registry, cost_fn=2)
    retrained = breakeven.train(
        loans(), **LOANS | {"cost_fn": 2}, name="loans", model="boosting", folds=3, registry=None
    )
    assert (revised.version, breakeven.load(registry=registry).version) == (2, 1)
    assert breakeven.load(registry=registry, version=2).metrics() == retrained.metrics() | {"version": 2}
    assert revised.policy.threshold == 0.25 / 2.25


def test_limits_stay_until_they_are_dropped(registry):
    def revise(**terms):
        answer = breakeven.policy(registry=registry, promote=True, **terms).threshold()
        return answer["method"], answer["flag_rate"] <= 0.1

    assert revise(max_flag_rate=0.1) == revise(cost_fn=3) == ("limit", True)
    assert revise(no_limits=True) == ("bayes", False)
    assert revise(threshold=0.99) == ("fixed", True)
    assert revise(cost_fn=2) == ("bayes", False)


def test_a_limit_is_not_lost_to_a_costs_file(registry):
    breakeven.policy(registry=registry, promote=True, max_flag_rate=0.1)
    with pytest.raises(InputError, match="no_limits"):
        breakeven.policy(registry=registry, costs=REVIEW_COSTS)
    assert breakeven.policy(registry=registry, costs=REVIEW_COSTS, no_limits=True).choices == (
        "approve",
        "review",
        "decline",
    )


def test_a_cost_on_a_new_column_needs_the_same_data(registry):
    terms = {"registry": registry, "cost_fp": 100, "cost_fn": "Amount"}
    with pytest.raises(InputError, match="--data FILE"):
        breakeven.policy(**terms)
    with pytest.raises(InputError, match="hash differs"):
        breakeven.policy(**terms, data=loans(seed=1))
    model = breakeven.policy(**terms, data=loans())
    assert model.predict(model.example() | {"amount": 900})["predictions"][0]["threshold"] == 0.1
    assert model.evidence.test.columns["amount"].tolist() == loans()["amount"][model.evidence.test.positions].to_list()
