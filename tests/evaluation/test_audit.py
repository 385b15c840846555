import numpy as np
import pytest
from scipy.stats import fisher_exact

from breakeven.evaluation.audit import audit
from breakeven.policies.audited import Audited
from breakeven.policies.costs import Costs, zero_one_costs
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores
from breakeven.stats.significance import Counts, effective_counts, fisher_less

COSTS = Costs(((0.0, 1.0), (4.0, 0.0)))


def audited(cells, costs=COSTS, **policy):
    """From (group, class, action, probabilities, weight, rows)."""
    *columns, rows = zip(*cells, strict=True)
    groups, classes, actions, probabilities, weights = (np.repeat(column, rows, axis=0) for column in columns)
    scores = Scores(probabilities.reshape(len(classes), -1), classes, weights * 1.0, audits={"by": groups})
    answer = audit(scores, "by", actions, Policy(costs, **policy))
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


def test_rows_with_no_value_are_not_the_default_reference():
    sizes = (("(missing)", 0, 40), ("a", 0, 300), ("a", 1, 300), ("b", 0, 290), ("b", 1, 310))
    answer, groups = audited([(group, 0, action, 0.2, 1, rows) for group, action, rows in sizes])
    assert answer["reference"] == "a"
    assert not any(group["adverse"] for group in groups.values())


def test_the_ratios_interval_agrees_with_the_textbook_one_for_two_proportions():
    sizes = (("a", 0, 1600), ("a", 1, 400), ("b", 0, 600), ("b", 1, 400))
    _, groups = audited([(group, 0, action, 0.2, 1, rows) for group, action, rows in sizes])
    error = np.sqrt(1 / 1600 - 1 / 2000 + 1 / 600 - 1 / 1000)
    katz = 0.75 * np.exp([-1.96 * error, 1.96 * error])
    assert groups["b"]["intervals"]["adverse_impact_ratio"] == pytest.approx(katz, abs=0.008)


def test_the_ratio_is_of_the_policys_favourable_action():
    costs = Costs(((4.0, 0.0, 1.0), (0.0, 10.0, 3.0)), ("decline", "approve", "review"))
    answer, groups = audited(
        [("a", 0, 1, 0.1, 1, 40), ("b", 0, 1, 0.1, 1, 10), ("b", 0, 2, 0.3, 1, 30)], costs, favourable=1
    )
    assert (answer["favourable_choice"], groups["b"]["adverse_impact_ratio"]) == (1, 0.25)


def test_more_classes_have_errors_and_calibration_but_no_ratio():
    cells = [("a", 0, 0, (0.6, 0.3, 0.1), 1, 30), ("a", 2, 0, (0.6, 0.3, 0.1), 1, 10)]
    answer, groups = audited(cells, zero_one_costs(3))
    assert answer["reference"] is None
    assert (groups["a"]["zero_one_loss"], groups["a"]["calibration_gap"]) == pytest.approx((0.25, -0.15))


def let_through(**groups):
    """From each group's rows that were approved, and those that were not."""
    return [(name, 0, action, 0.2, 1, rows) for name, own in groups.items() for action, rows in enumerate(own)]


def test_fishers_test_agrees_with_scipy():
    random = np.random.default_rng(0)
    for most in (2, 6, 40, 3000):
        for table in random.integers(0, most, (40, 2, 2)):
            expected = fisher_exact(table, alternative="less").pvalue
            assert fisher_less(*map(Counts._make, table.tolist())) == pytest.approx(expected, rel=1e-8, abs=1e-290)


def test_only_a_low_ratio_that_chance_does_not_explain_is_adverse():
    cells = let_through(a=(900, 100), low=(60, 40), few=(6, 4), slight=(850, 150), edge=(720, 280))
    _, groups = audited(cells)
    assert {name for name, group in groups.items() if group["adverse"]} == {"low"}
    assert groups["few"]["adverse_impact_ratio"] == groups["low"]["adverse_impact_ratio"]
    assert groups["few"]["p_value"] == pytest.approx(fisher_exact([[6, 4], [900, 100]], alternative="less").pvalue)

    answer, groups = audited(cells, audits=(Audited("by", "edge"),))
    assert (answer["reference"], groups["a"]["adverse_impact_ratio"]) == ("edge", pytest.approx(1.25))
    assert not any(group["adverse"] for group in groups.values())


def test_twelve_groups_that_are_treated_alike_are_seldom_marked(monkeypatch):
    monkeypatch.setattr("breakeven.stats.bootstrap.REPLICATES", 2)
    low = marked = 0
    for passed in np.random.default_rng(0).binomial(40, 0.55, (60, 12)):
        _, groups = audited(let_through(**{f"g{at}": (n, 40 - n) for at, n in enumerate(passed)}))
        low += any(group["adverse_impact_ratio"] < 0.8 for group in groups.values())
        marked += any(group["adverse"] for group in groups.values())
    assert low > 55
    assert marked <= 3


def test_weights_and_a_customers_repeats_add_no_evidence():
    hit, ones = np.arange(100) < 30, np.ones(100)
    assert effective_counts(hit, 1000 * ones, None) == (30, 70)
    assert effective_counts(hit, ones, np.arange(100) // 10) == (3, 7)
    assert effective_counts(hit, ones, np.arange(100) % 10) == (30, 70)
    # Kish: (50 + 150)^2 / (50 + 450).
    assert sum(effective_counts(hit, 1 + 2 * (np.arange(100) % 2), None)) == 80
