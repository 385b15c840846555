from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import entropy

import breakeven
from breakeven.report.validation import has_shifted
from support.samples import LOANS, loans

pytestmark = pytest.mark.slow

QUICK = {"model": "logistic", "folds": 2, "registry": None}


def jeffreys(first, second, column, weight):
    """Both the information value and the stability index are the Kullback-Leibler divergence, taken both ways."""
    p, q = (part.group_by(column).agg(w=weight).sort(column)["w"].to_numpy() for part in (first, second))
    return entropy(p, q) + entropy(q, p)


def test_information_values_and_stability_are_scipys_divergences_of_the_weighted_rows():
    train, test = (loans(900, seed).with_columns(n=1 + pl.col("age") % 3) for seed in (0, 1))
    test = test.filter(pl.col("owner") | (pl.col("age") < 35))
    model = breakeven.train(train, test=test, weight="n", **LOANS, **QUICK)
    sample, weight = model.provenance.sample, pl.col("n").sum()
    edges = next(feature.edges for feature in model.schema.features if feature.name == "amount")
    train, test = (part.with_columns(amount=np.searchsorted(edges, part["amount"])) for part in (train, test))
    for name in ("purpose", "owner", "amount"):
        assert sample.information[name].index == pytest.approx(jeffreys(*train.partition_by("status"), name, weight))
        assert sample.stability[name].index == pytest.approx(jeffreys(train, test, name, weight))
    assert {name for name, own in sample.stability.items() if own.significant} == {"owner", "age"}


def test_a_real_shift_in_the_score_is_found_and_is_about_the_index_against_the_out_of_fold_scores():
    train, test = loans(3000).drop("shop"), loans(3000, 1).drop("shop").filter(pl.col("amount") > 1400)
    model = breakeven.train(train, test=test, **LOANS, **QUICK)
    before, after = (part.probabilities[:, 0] for part in model.evidence)
    edges = np.quantile(before, np.arange(1, 10) / 10, method="inverted_cdf")
    parts = (pl.DataFrame({"bin": np.searchsorted(edges, scores)}) for scores in (before, after))
    stability = model.provenance.sample.score_stability
    assert stability.index == pytest.approx(jeffreys(*parts, "bin", pl.len()), rel=0.1)
    assert has_shifted(stability)


def easily_overfitted(rows, seed, classes):
    """Thirty numbers that each say a little, so that boosting fits its training rows far better than others."""
    random = np.random.default_rng(seed)
    label = random.integers(0, classes, rows)
    numbers = random.normal(size=(rows, 30)) + random.normal(0, 0.45, (classes, 30))[label]
    return pl.DataFrame(numbers).with_columns(status=np.array(["good", "bad", *"CDEF"])[label])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("table", "options"),
    [
        (lambda seed: easily_overfitted(1200, seed, 2), LOANS | {"model": "boosting"}),
        (lambda seed: easily_overfitted(240, seed, 6), {"target": "status", "model": "boosting"}),
        # Each fold's model has its own few scores, which the refitted model never gives.
        (lambda seed: loans(1200, seed).select("owner", "purpose", "status"), LOANS | {"model": "logistic"}),
    ],
    ids=["two classes", "six classes", "few distinct scores"],
)
def test_neither_overfitting_nor_refitting_is_a_shift_in_the_score(table, options, seed):
    frame = table(seed).with_columns(at=pl.int_range(pl.len()) // 10)
    sample = breakeven.train(frame, **options, time="at", registry=None).provenance.sample
    assert not has_shifted(sample.score_stability)


def test_a_customers_many_rows_are_no_evidence_of_a_shift():
    frame = pl.concat([loans(120).with_row_index("customer")] * 15).with_columns(
        x=np.random.default_rng(0).random(1800)
    )
    sample = breakeven.train(
        frame, group="customer", feature=["age", "purpose", "x"], **LOANS, **QUICK
    ).provenance.sample
    assert sample.stability["age"].index > 0.25
    assert not any(own.significant for own in sample.stability.values())


def test_too_few_rows_give_no_figure():
    sample = breakeven.train(loans(80).drop("shop"), **LOANS, **QUICK).provenance.sample
    assert (sample.information, sample.stability, sample.score_stability) == ({}, {}, None)


@pytest.mark.parametrize(
    ("times", "periods"),
    [
        ([f"2023Q{1 + at // 100}" for at in range(400)], ["2023 Q1", "2023 Q2", "2023 Q3", "2023 Q4"]),
        (list(range(400)), ["0 to 99", "100 to 199", "200 to 299", "300 to 399"]),
        (
            [datetime(2024, 2, 28) + timedelta(minutes=10 * at) for at in range(400)],
            ["2024-02-28", "2024-02-29", "2024-03-01"],
        ),
    ],
)
def test_periods_are_named_as_the_table_names_its_times(times, periods):
    model = breakeven.train(loans(400).with_columns(at=pl.Series(times)), time="at", **LOANS, **QUICK)
    assert model.provenance.timeline.periods == periods
    assert model.evidence.test.periods.max() == len(periods) - 1
