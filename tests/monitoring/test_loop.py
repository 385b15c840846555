"""The whole loop, on a real server with two workers."""

from itertools import count

import httpx
import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli, serving
from support.samples import LOANS, loans
from support.traffic import applicants, eventually, report

pytestmark = pytest.mark.slow


def test_decide_retry_report_retrain_and_release(location, tmp_path):
    registry = tmp_path / "models"
    stores = ["--registry", registry, "--log", location]
    feedback = {"label_delay": "0min", "assume": "good", "explore": 0.5}
    breakeven.train(loans(), **LOANS, model="logistic", folds=2, registry=registry)
    first = breakeven.policy(**feedback, promote=True, registry=registry)
    # Since training, the risk has moved to the owners.
    frame = applicants(1500)
    bad = np.random.default_rng(0).random(len(frame)) < np.where(frame["owner"], 0.7, 0.02)
    frame = frame.with_columns(status=pl.Series(np.where(bad, "bad", "good")))

    with (
        serving(registry, "--log", location, "--workers", 2) as server,
        # With a connection for each request, so that both workers get some.
        httpx.Client(base_url=server.url, headers={"connection": "close"}, timeout=120, verify=False) as client,
    ):

        def send(rows, key=None):
            body, headers = {"rows": rows.drop("status").to_dicts()}, {"Idempotency-Key": key} if key else {}
            return client.post("/predict", json=body, headers=headers).raise_for_status().json()["predictions"]

        answers = []
        for at, part in enumerate(frame.iter_slices(250)):
            answers += (own := send(part, f"key-{at}"))
            assert send(part, f"key-{at}") == own
            assert [again["label"] for again in send(part.head(50))] == [each["label"] for each in own[:50]]
        through = np.array([answer["label"] == "good" for answer in answers])
        report(client, frame.filter(through & bad))

        flagged = first.score(frame)["label"].to_numpy() == "bad"
        by_hand = (through * np.where(flagged, 2, 1)) @ np.where(flagged, 0.25 * ~bad, bad)
        live = client.get("/metrics/live?by=day").json()
        assert (live["decisions"], live["cost"]["total"], live["biased"]) == (len(frame), pytest.approx(by_hand), [])
        assert live["cost"]["per_row_interval"][0] > live["expected"]["cost"]["per_row"]

        result = cli("retrain", *stores, "--json").json()
        assert (result["version"], result["comparison"]["cheaper"]) == (3, "candidate")
        assert cli("compare", *stores, "--json").json() == result["comparison"]
        assert cli("promote", "--version", 3, "--registry", registry).status == 0
        eventually(lambda: client.get("/metrics/live").json()["version"] == 3)
        # A new case each time: one that the slower worker's version 2 declined would stay that version's.
        fresh = (applicants(1, seed=seed) for seed in count(2))
        eventually(lambda: send(next(fresh)) and client.get("/metrics/live?version=3").json()["decisions"])
        assert client.get("/metrics/live?version=2").json()["confusion_matrix"]["tp"] == live["confusion_matrix"]["tp"]
