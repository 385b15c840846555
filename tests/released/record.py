"""Write a registry with every kind of scorer and policy, a decision log, and the answers that they give."""

import json
import os
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import breakeven
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import Destination
from breakeven.scoring.scorers import Binned, Blend
from support.lender import play
from support.payments import DERIVE, QUICK, payments
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS, grades, loans
from support.traffic import client_of, predictions

CARD = {
    "id": "id",
    "time": "day",
    "derive": ["burden = amount / income", "weekend = weekday(day) >= 6"],
    "rules": {"rules": {"young": {"when": "age < 21 or shop in ['s1', 's2']", "then": "bad", "text": "By policy"}}},
    "reason_codes": {"reasons": {"R1": {"text": "No income", "features": ["income"], "when": "missing(income)"}}},
    "grades": "A=0.1,B=0.4,C=1",
    "explore": "0.5 * (1 - probability)",
    "label_delay": "1d",
    "assume": "good",
}


def applications(rows, seed=0):
    day = pl.date(2025, 1, 1) + pl.duration(days=pl.row_index())
    return loans(rows, seed).with_columns(id=pl.format("a{}-{}", seed, pl.row_index()), day=day.cast(pl.String))


def models():
    def train(frame, name, family, **options):
        return breakeven.train(frame, name=name, model=family, folds=2, registry=None, **options)

    def changed(model, **parts):
        return replace(model, predictor=replace(model.predictor, **parts))

    frame = loans(160)
    additive = train(frame, "blend", "spline", **LOANS | {"cost_fp": 300, "cost_fn": "amount"}, max_flag_rate=0.2)
    trees = train(
        frame, "trees", "boosting", target="status", positive="bad", costs=REVIEW_COSTS, max_rate="review=0.1"
    )
    blend = Blend(additive.predictor.scorer, trees.predictor.scorer, 0.5, 0.5)
    yield changed(additive, scorer=blend, calibration=replace(additive.predictor.calibration, least_odds=0.01))
    yield trees
    yield train(frame, "votes", "knn", **LOANS, audit="owner", prevalence=0.1)
    yield train(grades(90), "classes", "logistic", target="grade")
    yield train(applications(300), "card", "scorecard", **LOANS, **CARD)

    bins = ("below 30", "from 30 to below 50", "from 50")
    card = [{"feature": "age", "bin": bin} for bin in bins] + [{"feature": "age", "bin": "missing", "points": -20}]
    edited = breakeven.train(loans(400), name="edited", card=card, folds=2, registry=None, max_bad_rate=0.25, **LOANS)
    yield edited
    with tempfile.TemporaryDirectory() as scratch:
        stores = {"registry": Path(scratch, "models"), "log": str(Path(scratch, "log.db"))}
        live = breakeven.train(
            loans(400), name="booked", model="logistic", folds=2, registry=stores["registry"], **LOANS
        )
        play(live, loans(700, seed=3), stores["log"], lambda choice, outcome: choice == "good")
        booked = breakeven.retrain(**stores).model
    assert booked.declined is not None
    yield replace(booked, stored=None)

    held_out = loans(200, seed=2)
    yield breakeven.import_model(score="amount", held_out=held_out, name="score", registry=None, **LOANS)
    steps = (
        (SimpleImputer(strategy="constant"), ["amount", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
    )
    pipeline = make_pipeline(make_column_transformer(*steps, sparse_threshold=1), XGBClassifier(n_estimators=4))
    pipeline.fit(frame.to_pandas(), frame["status"] == "bad")
    binned = breakeven.import_model(pipeline, held_out=held_out, name="binned", registry=None, **LOANS)
    assert isinstance(binned.predictor.scorer, Binned)
    yield binned


def dump(log, path):
    with closing(sqlite3.connect(log)) as database:
        path.write_text("\n".join(database.iterdump()) + "\n")


def record_history(folder):
    """A model with windows and a list, and a log with their history, from which the next requests are answered."""
    registry, paid = folder / "models", payments(640, days=12).with_columns(shop=pl.lit(100))
    rules = {"rules": {"stolen": {"when": 'card in list("stolen")', "then": "fraud"}}}
    options = QUICK | {"derive": DERIVE, "rules": rules, "group": "card", "field": "ip", "assume": "genuine"}
    breakeven.train(payments(), **options, name="cards", registry=registry)
    rows = paid.drop("outcome").with_columns(pl.col("at").dt.to_string("iso")).to_dicts()
    reported = [{"id": "p400", "label": "fraud", "source": "chargeback"}, {"id": "p601", "withdrawn": True}]
    with tempfile.TemporaryDirectory() as scratch:
        breakeven.backfill(paid[:600], log=(log := Path(scratch, "log.db")), registry=registry)
        cli("lists", "add", "stolen", rows[-1]["card"], "--log", log)
        with client_of(registry, log=str(log)) as client:
            predictions(client, rows[600:620])
            client.post("/outcomes", json={"outcomes": reported}).raise_for_status()
            dump(log, folder / "log.sql")
            answers = predictions(client, rows[620:])
            inputs = [client.get(f"/decisions/{answer['decision_id']}").json()["inputs"] for answer in answers]
    stored = {"rows": rows[620:], "inputs": inputs, "labels": [a["label"] for a in answers]}
    stored["cases_by_country"] = Counter(row["country"] for row in rows[:620] if row["country"])
    (folder / "answers.json").write_text(json.dumps(stored, indent=1))


def record(folder):
    registry = folder / "models"
    for model in models():
        Destination(None, registry).publish(model)
    breakeven.policy("classes", registry=registry, reason_codes={"reasons": {}})
    breakeven.promote("classes", version=2, share=0.1, registry=registry)

    rows = [a | b for a, b in zip(applications(12, seed=1).to_dicts(), grades(12).to_dicts(), strict=True)]
    names = Registry(registry).names()
    with tempfile.TemporaryDirectory() as scratch:
        with client_of(registry, log=str(log := Path(scratch, "log.db"))) as client:
            replies = {
                name: client.post(
                    f"/models/{name}/predict", content=json.dumps({"rows": rows}), headers={"Idempotency-Key": "k"}
                ).json()
                for name in ("card", "score", "binned")
            }
            first = replies["card"]["predictions"][0]["decision_id"]
            outcome = {"decision_id": first, "label": "bad"}
            client.post("/outcomes", json={"outcomes": [outcome]}).raise_for_status()
            decision = client.get(f"/decisions/{first}").json()
        dump(log, folder / "log.sql")
    answers = {}
    for name in names:
        model = breakeven.load(name, registry=registry)
        counts = model.metrics()["confusion_matrix"]["counts"]
        answers[name] = {"predictions": model.predict(rows)["predictions"], "counts": counts}
    stored = {"rows": rows, "models": answers, "decision": decision, "keyed": replies}
    (folder / "answers.json").write_text(json.dumps(stored, indent=1))


if __name__ == "__main__":
    os.environ["LOGNAME"] = "release"
    record(Path(sys.argv[1]))
    record_history(Path(sys.argv[1], "with-history"))
