import numpy as np
import pytest

from breakeven.decisions.audit import audit
from breakeven.decisions.costs import Costs, zero_one_costs
from breakeven.decisions.scores import Scores

COSTS = Costs(((0.0, 1.0), (4.0, 0.0)))


def audited(cells, costs=COSTS):
    """From (group, class, action, probabilities, weight, rows)."""
    *columns, rows = zip(*cells, strict=True)
    groups, classes, actions, probabilities, weights = (np.repeat(column, rows, axis=0) for column in columns)
    scores = Scores(probabilities.reshape(len(classes), -1), classes, weights * 1.0, audits={"by": groups})
    answer = audit(scores, "by", actions, costs)
    return answer, {group["group"]: group for group in answer["groups"]}


def test_figures_match_a_hand_calculation():
    a = [("a", 0, 0, 0.1, 1, 70), ("a", 0, 1, 0.5, 1, 10), ("a", 1, 0, 0.1, 1, 10), ("a", 1, 1, 0.5, 1, 10)]
    b = [("b", 0, 0, 0.1, 2, 20), ("b", 0, 1, 0.5, 1, 40), ("b", 1, 1, 0.5, 1, 20)]
    answer, groups = audited([*a, *b, ("tiny", 0, 0, 0.1, 1, 3), ("weightless", 0, 0, 0.1, 0, 3)])
    assert answer["reference"] == "a"
    assert list(groups) == ["a", "b", "tiny"]
    expected = {
        "flag_rate": 0.6,
        "false_positive_rate": 0.5,
        "false_negative_rate": 0,
        "prevalence": 0.2,
        "mean_probability": 0.34,
        "calibration_gap": 0.14,
        "cost_per_row": 0.4,
        "adverse_impact_ratio": 0.5,
    }
    assert {name: groups["b"][name] for name in expected} == pytest.approx(expected)
    assert groups["tiny"]["small"]
    assert groups["tiny"]["false_negative_rate"] is groups["tiny"]["intervals"]["false_negative_rate"] is None


def test_the_ratios_interval_agrees_with_the_textbook_one_for_two_proportions():
    sizes = (("a", 0, 1600), ("a", 1, 400), ("b", 0, 600), ("b", 1, 400))
    _, groups = audited([(group, 0, action, 0.2, 1, rows) for group, action, rows in sizes])
    error = np.sqrt(1 / 1600 - 1 / 2000 + 1 / 600 - 1 / 1000)
    katz = 0.75 * np.exp([-1.96 * error, 1.96 * error])
    assert groups["b"]["intervals"]["adverse_impact_ratio"] == pytest.approx(katz, abs=0.008)


def test_the_favourable_action_is_the_one_that_suits_a_negative():
    costs = Costs(((4.0, 0.0, 1.0), (0.0, 10.0, 3.0)), ("decline", "approve", "review"))
    answer, groups = audited([("a", 0, 1, 0.1, 1, 40), ("b", 0, 1, 0.1, 1, 10), ("b", 0, 2, 0.3, 1, 30)], costs)
    assert (answer["favourable_choice"], groups["b"]["adverse_impact_ratio"]) == (1, 0.25)


def test_more_classes_have_errors_and_calibration_but_no_ratio():
    cells = [("a", 0, 0, (0.6, 0.3, 0.1), 1, 30), ("a", 2, 0, (0.6, 0.3, 0.1), 1, 10)]
    answer, groups = audited(cells, zero_one_costs(3))
    assert answer["reference"] is None
    assert (groups["a"]["zero_one_loss"], groups["a"]["calibration_gap"]) == pytest.approx((0.25, -0.15))
