"""`compare --log`."""

import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import applicants, client_of, labels_of, report

FRAME = applicants(1200)
BAD = (FRAME["status"] == "bad").to_numpy()
COSTS = {"cost_fp": 0.25, "cost_fn": 1}


def flags(model):
    return model.score(FRAME)["label"].to_numpy() == "bad"


def costs(model):
    return np.where(flags(model), 0.25 * ~BAD, BAD)


def served(registry, *, outcomes):
    """Gives the log, and who was approved. With `outcomes`, only those have one."""
    with client_of(registry, log=(log := str(registry.parent / "log.db"))) as client:
        through = (labels_of(client, FRAME) == "good").to_numpy()
        if outcomes:
            report(client, FRAME.filter(through))
    return log, through


def test_who_is_decided_differently_is_known_before_any_outcome(registry):
    log, _ = served(registry, outcomes=False)
    old, new = breakeven.load(registry=registry), breakeven.policy(registry=registry, threshold=0.6)
    result, changed = breakeven.compare(log=log, registry=registry), flags(old) != flags(new)
    assert result["moves"] == [{"baseline": "bad", "candidate": "good", "cases": changed.sum()}]
    assert [own["id"] for own in result["examples"]] == FRAME.filter(changed)["id"].head(100).to_list()
    assert (result["cheaper"], result["unknown"]) == (None, changed.sum())
    shown = cli("compare", "--log", log, "--registry", registry).out
    assert f"bad becomes good: {changed.sum()}" in shown
    assert "No winner can be named" in shown


def test_approved_cases_alone_judge_a_stricter_version_but_not_a_laxer_one(registry, tmp_path):
    log, _ = served(registry, outcomes=True)
    old = breakeven.load(registry=registry)
    strict, lax = (breakeven.policy(registry=registry, threshold=own) for own in (0.02, 0.9))
    result = breakeven.compare(log=log, registry=registry, candidate=strict.version, **COSTS)
    assert result["difference"]["total"] == pytest.approx((costs(strict) - costs(old)).sum())
    assert (result["cheaper"], result["withheld"]) == ("baseline", None)
    result = breakeven.compare(log=log, registry=registry, candidate=lax.version, **COSTS)
    assert (result["cheaper"], result["candidate"]["cost"]["total"]) == (None, None)
    assert "--explore" in result["withheld"]

    # Nor by way of an export, on which to let everyone through looks free.
    cli("export", "--log", log, "--registry", registry, "--output", table := tmp_path / "approved.csv")
    breakeven.train(table, **LOANS, name="loans", model="logistic", folds=2, registry=registry)
    result = breakeven.compare(table, registry=registry)
    assert (result["cheaper"], "were declined" in result["withheld"]) == (None, True)
    for source in ({"data": table}, {"data": FRAME.filter(~flags(old))}):
        with pytest.raises(breakeven.InputError, match=r"approved cases alone.*--explore"):
            breakeven.retrain(**source, registry=registry)


def test_explored_cases_judge_a_laxer_version(registry):
    old = breakeven.policy(registry=registry, explore=0.5, promote=True)
    log, through = served(registry, outcomes=True)
    lax = breakeven.policy(registry=registry, threshold=0.9)
    result = breakeven.compare(log=log, registry=registry, **COSTS)
    weights = through * np.where(flags(old), 2, 1)
    assert result["difference"]["total"] == pytest.approx(weights @ (costs(lax) - costs(old)))
    assert result["candidate"]["cost"]["per_row"] == pytest.approx(np.average(costs(lax), weights=weights))
    assert (result["cheaper"], result["unknown"]) == ("baseline", 0)


def test_cases_that_the_candidate_cannot_decide_are_left_out_and_counted(registry):
    log, _ = served(registry, outcomes=True)
    priced = LOANS | {"cost_fn": "abs(income)"}
    breakeven.train(loans().drop_nulls("income"), **priced, name="loans", model="logistic", folds=2, registry=registry)
    result, lacking = breakeven.compare(log=log, registry=registry), FRAME["income"].null_count()
    assert result["cases"] == len(FRAME) - lacking
    assert result["remarks"][0].startswith(f"left out: {lacking} case(s) that lack a field")
    wider = loans().with_columns(term=pl.col("age") % 5)
    breakeven.train(wider, **LOANS, name="loans", model="logistic", folds=2, registry=registry)
    with pytest.raises(breakeven.NotFoundError, match=r"the fields of both versions.* adds term\."):
        breakeven.compare(log=log, registry=registry)


def test_a_few_changed_cases_without_an_outcome_do_not_hide_the_figures(registry):
    log, _ = served(registry, outcomes=False)
    old = breakeven.load(registry=registry)
    new = breakeven.policy(registry=registry, threshold=old.policy.threshold * 0.9)
    changed = np.flatnonzero(flags(old) != flags(new))
    with client_of(registry, log=log) as client:
        report(client, FRAME.filter(~pl.row_index().is_in(changed[:2].tolist())))
    result = breakeven.compare(log=log, registry=registry, **COSTS)
    assert (result["unknown"], result["cheaper"], result["withheld"]) == (2, None, None)
    shown = cli("compare", "--log", log, "--registry", registry).out
    assert "Candidate less baseline" in shown
    assert "2 changed case(s) have no outcome" in shown
