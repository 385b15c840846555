"""Write a registry with every kind of scorer and policy, a decision log, and the answers that they give."""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from starlette.testclient import TestClient

import breakeven
from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import Destination
from breakeven.scoring.scorers import Blend
from support.samples import LOANS, REVIEW_COSTS, grades, loans


def record(folder):
    def train(frame, name, family, **options):
        return breakeven.train(frame, name=name, model=family, folds=2, registry=None, **options)

    frame, registry = loans(160), Registry(folder / "models")
    additive = train(frame, "blend", "spline", **LOANS | {"cost_fp": 300, "cost_fn": "amount"}, max_flag_rate=0.2)
    trees = train(frame, "trees", "boosting", target="status", positive="bad", costs=REVIEW_COSTS)
    for model in (
        replace(
            additive,
            predictor=replace(
                additive.predictor, scorer=Blend(additive.predictor.scorer, trees.predictor.scorer, 0.5, 0.5)
            ),
        ),
        train(frame, "votes", "knn", **LOANS, audit="owner", prevalence=0.1),
        train(grades(90), "classes", "logistic", target="grade"),
        trees,
    ):
        Destination(None, folder / "models").publish(model)

    rows = [a | b for a, b in zip(loans(4, seed=1).to_dicts(), grades(4).to_dicts(), strict=True)]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.db")
        with TestClient(
            Service(Settings(registry=registry.store.location, log=str(log))), "http://localhost"
        ) as client:
            first = client.post("/models/votes/predict", json={"rows": rows}).json()["predictions"][0]["decision_id"]
            client.post("/outcomes", json={"outcomes": [{"decision_id": first, "label": "bad"}]})
            decision = client.get(f"/decisions/{first}").json()
        with closing(sqlite3.connect(log)) as database:
            (folder / "log.sql").write_text("\n".join(database.iterdump()) + "\n")
    models = {name: breakeven.load(name, registry=folder / "models") for name in registry.names()}
    answers = {
        name: {
            "predictions": model.predict(rows)["predictions"],
            "counts": model.metrics()["confusion_matrix"]["counts"],
        }
        for name, model in models.items()
    }
    (folder / "answers.json").write_text(json.dumps({"rows": rows, "models": answers, "decision": decision}, indent=1))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
