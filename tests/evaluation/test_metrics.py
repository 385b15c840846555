import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta, binomtest
from sklearn import metrics

import breakeven
from breakeven.evaluation.difference import cost_difference
from breakeven.evaluation.metrics import evaluate, roc
from breakeven.policies.policy import Policy
from breakeven.registry.catalog import Registry
from breakeven.report.deciles import deciles
from support.scores import costs_of, scores_of

LOANS = Policy(costs_of(cost_fp=0.25, cost_fn=1))


def draw(seed, rows=500):
    random = np.random.default_rng(seed)
    p = random.beta(1, 3, rows)
    return scores_of(p, random.random(rows) < p, random.integers(1, 4, rows))


def test_the_published_fraud_matrix():
    counts = [49_603, 247, 22, 128]
    answer = evaluate(scores_of(np.repeat([0.1, 0.9] * 2, counts), np.repeat([0, 0, 1, 1], counts)), LOANS, (0, 1))
    assert [answer["confusion_matrix"][cell] for cell in ("tn", "fp", "fn", "tp")] == counts
    assert answer["confusion_matrix"]["counts"] == [counts[:2], counts[2:]]
    rates = answer["rates"]
    assert (rates["accuracy"], round(rates["false_positive_rate"], 6)) == (0.99462, 0.004955)
    assert [round(rates[name], 4) for name in ("recall", "precision", "false_discovery_rate")] == [
        0.8533,
        0.3413,
        0.6587,
    ]
    assert rates["false_omission_rate"] == 22 / 49_625


def test_weighted_figures_are_scikit_learns():
    scores = draw(0)
    answer, y, p, w = evaluate(scores, LOANS, (0, 1)), scores.classes, scores.probabilities[:, 0], scores.weights
    assert answer["log_loss"] == pytest.approx(metrics.log_loss(y, p, sample_weight=w))
    assert answer["brier"] == pytest.approx(metrics.brier_score_loss(y, p, sample_weight=w))
    assert answer["confusion_matrix"]["counts"] == metrics.confusion_matrix(y, p >= 0.2).tolist()
    (tn, fp), (fn, tp) = weighted = metrics.confusion_matrix(y, p >= 0.2, sample_weight=w).tolist()
    assert answer["confusion_matrix"]["weighted_counts"] == weighted
    assert answer["cost"]["savings"] == pytest.approx(1 - (0.25 * fp + fn) / min(0.25 * (tn + fp), fn + tp))
    false_positives, true_positives, _ = metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    points = roc(scores, (0, 1))["points"]
    assert [point["false_positive_rate"] for point in points] == pytest.approx(false_positives)
    assert [point["true_positive_rate"] for point in points] == pytest.approx(true_positives)


def test_a_gain_gives_the_same_labels_and_savings_as_the_cost_forgone():
    as_gain = evaluate(draw(0), Policy(costs_of(cost_fp=0, cost_tn=-0.25, cost_fn=1)), (0, 1))
    as_cost = evaluate(draw(0), LOANS, (0, 1))
    assert as_gain["confusion_matrix"] == as_cost["confusion_matrix"]
    for name in ("saved", "savings", "savings_interval"):
        assert as_gain["cost"][name] == pytest.approx(as_cost["cost"][name])


def test_an_undefined_rate_is_null():
    answer = evaluate(scores_of([0.1, 0.1], [0, 0]), LOANS, (0, 1))
    assert (answer["rates"]["precision"], answer["rates"]["recall"], answer["auc"]) == (None, None, None)
    assert answer["rate_intervals"]["precision"] is None


def test_several_classes_are_measured_one_against_the_rest():
    random = np.random.default_rng(0)
    p = random.dirichlet([1, 1, 1], 300)
    y = np.array([random.choice(3, p=row) for row in p])
    answer = evaluate(scores_of(p, y), Policy(costs_of("abc")), "abc")
    assert answer["auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert answer["rates"]["accuracy"] == pytest.approx((p.argmax(axis=1) == y).mean())
    assert answer["by_class"]["b"]["precision"] == metrics.precision_score(y, p.argmax(axis=1), average=None)[1]


def test_intervals_cover_the_truth_about_95_times_in_100():
    def figures(answer, suffix=""):
        rates = answer["rate_intervals" if suffix else "rates"]
        cost = [answer["cost"][name + suffix] for name in ("per_row", "savings")]
        return [*cost, answer["auc" + suffix], rates["recall"], rates["precision"]]

    truth = np.array(figures(evaluate(draw(1000, 400_000), LOANS, (0, 1))))
    intervals = np.array([figures(evaluate(draw(seed), LOANS, (0, 1)), "_interval") for seed in range(150)])
    coverage = ((intervals[..., 0] <= truth) & (truth <= intervals[..., 1])).mean(axis=0)
    assert ((coverage > 0.89) & (coverage < 0.995)).all()


def test_intervals_on_money_allow_for_large_amounts_that_the_sample_lacks():
    policy, random = Policy(costs_of(cost_fp=20, cost_fn="amount")), np.random.default_rng(0)

    def money(rows):
        p = random.beta(0.5, 4.5, rows)
        scores = replace(scores_of(p, random.random(rows) < p), columns={"amount": random.lognormal(4, 1.5, rows)})
        return evaluate(scores, policy, (0, 1))["cost"]

    truth = money(1_000_000)["savings"]
    low, high = np.array([money(500)["savings_interval"] for _ in range(300)]).T
    assert 0.92 < ((low <= truth) & (truth <= high)).mean() < 0.985
    assert high.max() <= 1


def intervals_in(figures):
    for name, value in figures.items():
        if name.endswith("intervals"):
            yield from filter(None, value.values())
        elif name.endswith("interval") and value:
            yield value
        elif isinstance(value, dict):
            yield from intervals_in(value)


@pytest.mark.parametrize(
    ("probabilities", "classes"),
    [([0.05] * 5 + [0.9] * 2, [0] * 5 + [1] * 2), ([0.05] * 7, [0] * 5 + [1] * 2), ([0.05] * 10, [0] * 10)],
    ids=["all right", "all approved", "one class"],
)
def test_a_handful_of_rows_claims_no_saving_and_no_interval_has_zero_width(probabilities, classes):
    answer = evaluate(scores_of(probabilities, classes), Policy(costs_of(cost_fp=1, cost_fn=5)), (0, 1))
    assert answer["cost"]["saved_interval"][0] < 0
    assert min(high - low for low, high in intervals_in(answer)) > 0.1


def test_a_sample_without_a_mistake_allows_for_the_share_that_jeffreys_does():
    scores = scores_of([0.05] * 200 + [0.9] * 20, [0] * 200 + [1] * 20)
    cost = evaluate(scores, Policy(costs_of(cost_fp=1e-9, cost_fn=1)), (0, 1))["cost"]
    assert cost["total_interval"][1] == pytest.approx(20 * beta.ppf(0.975, 0.5, 20.5), rel=0.15)


def test_repeated_rows_of_one_group_do_not_narrow_the_interval():
    once = draw(0, 300)
    rows = np.repeat(np.arange(300), 9)
    repeated = replace(scores_of(once.probabilities[rows], once.classes[rows], once.weights[rows]), groups=rows)
    widths = [np.ptp(evaluate(scores, LOANS, (0, 1))["cost"]["per_row_interval"]) for scores in (once, repeated)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


@pytest.mark.parametrize("with_actions", [False, True])
def test_a_hundred_classes_take_little_memory(with_actions):
    random, labels = np.random.default_rng(0), [f"c{number}" for number in range(100)]
    p = random.dirichlet([0.02] * 100, 750)
    y = np.array([random.choice(100, p=row) for row in p])
    scores = replace(scores_of(p, y), audits={"region": random.choice(["north", "south"], 750)})
    actions = {"actions": {action: {label: int(label != action) for label in labels} for action in labels}}
    costs = costs_of(labels, costs=actions if with_actions else None)
    tracemalloc.start()
    try:
        answer = evaluate(scores, Policy(costs), labels)
        deciles(scores, 7)
        cost_difference(scores, costs, p.argmax(axis=1), y)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()

    def wilson(wrong):
        return pytest.approx(list(binomtest(wrong.sum(), len(wrong)).proportion_ci(method="wilson")), abs=0.01)

    wrong = p.argmax(axis=1) != y
    assert answer["cost"]["per_row_interval"] == wilson(wrong)
    if not with_actions:
        assert answer["rate_intervals"]["zero_one_loss"] == wilson(wrong)
        north = answer["audit"]["region"]["groups"][0]
        assert north["intervals"]["zero_one_loss"] == wilson(wrong[scores.audits["region"] == "north"])


@pytest.mark.parametrize("name", ["blend", "trees", "votes"])
def test_intervals_on_rates_are_those_that_the_first_release_stored(name):
    released = Path(__file__).parents[1] / "released/format-1/models"
    then, now = Registry(released).manifest(name).metrics, breakeven.load(name, registry=released).metrics()
    for rate, ends in then["rate_intervals"].items():
        assert now["rate_intervals"][rate] == pytest.approx(ends, rel=1e-12)
