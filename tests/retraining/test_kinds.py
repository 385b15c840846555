"""Every kind of model goes round the loop: live figures, export, replay and retraining."""

from datetime import date, timedelta

import lightgbm
import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS, grades
from support.traffic import applicants, client_of, labels_of, report

QUICK = {"model": "logistic", "folds": 2}


def dated(rows, seed):
    """With dates to derive from, a customer, and a code for no income."""
    opened = [date(2020, 1, 1) + timedelta(days=int(own)) for own in np.random.default_rng(seed).integers(0, 900, rows)]
    return applicants(rows, seed).with_columns(
        pl.col("income").fill_null(-999),
        opened=pl.Series(opened).cast(pl.String),
        at=pl.Series([date(2023, 1, 1) + timedelta(days=seed * 400 + at // 2) for at in range(rows)]).cast(pl.String),
        customer=pl.format(f"c{seed}-{{}}", pl.int_range(pl.len()) // 2),
    )


def graded(rows, seed):
    return grades(rows, seed).rename({"grade": "status"}).with_columns(id=pl.int_range(pl.len()) + 1000 * seed)


def derived(frame, folder, **options):
    (folder / "rules.toml").write_text('[rules.trip]\nwhen = \'purpose == "travel" and not owner\'\nthen = "bad"\n')
    derive = ["tenure = days(opened, at)", "burden = amount / income", 'size = "big" if amount > 2000 else "small"']
    roles = {"time": "at", "group": "customer", "missing": "income=-999", "rules": folder / "rules.toml"}
    terms = LOANS | {"cost_fp": 200, "cost_fn": "0.75 * amount"}
    return breakeven.train(frame, **terms, **QUICK, derive=derive, **roles, **options)


def imported(frame, folder, **options):
    fitted = applicants(400, 9)
    inputs = fitted.select("amount", "age", "income").to_pandas()
    trees = lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(inputs, fitted["status"] == "bad")
    return breakeven.import_model(trees.booster_, held_out=frame, **LOANS, **options)


def trained(**own):
    return lambda frame, folder, **options: breakeven.train(frame, **QUICK | own, **options)


# The rows; how the first version is made; what a choice costs for a label, written out by hand.
KINDS = {
    "derived": (dated, derived, lambda row, choice: {"bad good": 0.75 * row["amount"], "good bad": 200}),
    "scorecard": (applicants, trained(**LOANS, model="scorecard"), lambda *_: {"bad good": 1, "good bad": 0.25}),
    "imported": (applicants, imported, lambda *_: {"bad good": 1, "good bad": 0.25}),
    "actions": (
        applicants,
        trained(target="status", positive="bad", costs=REVIEW_COSTS),
        lambda row, choice: {f"{label} {choice}": cost for label, cost in REVIEW_COSTS["actions"][choice].items()},
    ),
    "classes": (
        graded,
        trained(target="status"),
        lambda row, choice: {f"{row['status']} {choice}": row["status"] != choice},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_round_the_loop(kind, tmp_path):
    sample, first_version, prices = KINDS[kind]
    stores = {"registry": tmp_path / "models", "log": str(tmp_path / "log.db")}
    first, frame = first_version(sample(400, 0), tmp_path, id="id", registry=stores["registry"]), sample(500, 1)

    def cost(model, rows):
        choices = (own.get("action", own.get("label")) for own in model.predict(rows)["predictions"])
        pairs = zip(rows.to_dicts(), choices, strict=True)
        return sum(prices(row, choice).get(f"{row['status']} {choice}", 0) for row, choice in pairs)

    with client_of(stores["registry"], log=stores["log"]) as client:
        labels_of(client, frame)
        report(client, frame)
        assert client.get("/metrics/live?by=month").json()["cost"]["total"] == pytest.approx(cost(first, frame))
        assert client.get("/drift").json()["rows"] == len(frame)

    cli("export", "--output", tmp_path / "cases.csv", "--registry", stores["registry"], "--log", stores["log"])
    exported = pl.read_csv(tmp_path / "cases.csv")
    assert first.predict(exported)["predictions"] == first.predict(frame)["predictions"]

    if kind == "imported":
        with pytest.raises(breakeven.InputError, match="only its own library"):
            breakeven.retrain(**stores)
    for calibration_only in (True,) if kind == "imported" else (False, True):
        result = breakeven.retrain(**stores, calibration_only=calibration_only)
        new, comparison = result.model, result.comparison
        unseen = frame[np.sort(new.evidence.test.positions)]
        assert (comparison["cases"], comparison["rows"]) == (len(frame), len(unseen))
        assert comparison["difference"]["total"] == pytest.approx(cost(new, unseen) - cost(first, unseen))
        assert comparison == breakeven.compare(**stores, baseline=1, candidate=new.version)
        assert (new.context.roles, new.policy.rules) == (first.context.roles, first.policy.rules)
        if calibration_only:
            matrix = first.encode(frame).matrix
            assert np.ptp(new.predictor.scorer.margins(matrix) - first.predictor.scorer.margins(matrix)) == 0
        # The guard finds nothing that would break a caller or drop a control.
        breakeven.promote(version=new.version, registry=stores["registry"])
        breakeven.rollback(registry=stores["registry"])
