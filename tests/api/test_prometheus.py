import os
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest

from breakeven.api.telemetry import prometheus, shared_memory
from support.samples import grades, loans
from support.traffic import ROW, client_of, predictions, samples


def test_counts_match_the_replies(shared_registry):
    client = client_of(shared_registry, default_model="loans")
    answers = predictions(client, loans(300, seed=1).to_dicts())
    answers += predictions(client, [ROW | {"shop": "new", "age": 4000}], "/models/loans/predict")
    answers += [predictions(client, [row])[0] for row in loans(20, seed=2).to_dicts()]
    graded = predictions(client, grades(50, seed=1).to_dicts(), "/models/grades/predict")
    client.post("/predict", json={"rows": [{}]})
    text = client.get("/prometheus").text

    assert samples(text, "breakeven_requests_total") == {("/predict", "200"): 23, ("/predict", "422"): 1}
    assert samples(text, "breakeven_request_duration_seconds_count") == {("/predict",): 24}
    labels = Counter((a["label"], "loans", "1") for a in answers) + Counter((a["label"], "grades", "1") for a in graded)
    assert +Counter(samples(text, "breakeven_decisions_total")) == labels
    scores = np.array([answer["probability"] for answer in answers])
    for (bound, model, _), count in samples(text, "breakeven_score_bucket").items():
        assert model != "loans" or count == (scores <= float(bound)).sum()
    sums = samples(text, "breakeven_score_sum")
    assert sums["loans", "1"] == pytest.approx(scores.sum())
    assert sums["grades", "1"] == pytest.approx(sum(max(answer["probabilities"].values()) for answer in graded))
    assert +Counter(samples(text, "breakeven_unseen_categories_total")) == {("shop", "loans", "1"): 1}
    assert samples(text, "breakeven_out_of_range_total")["age", "loans", "1"] == 1
    assert samples(text, "breakeven_live_version")[("loans",)] == 1


def test_callers_cannot_add_series(registry):
    client = client_of(registry)

    def series_after(tag):
        predictions(client, [ROW | {"purpose": tag}])
        for path in (f"/{tag}", f"/models/{tag}/metrics", f"/decisions/{tag}", f"/docs/{tag}", "/prometheus"):
            client.get(path)
        client.post(f"/models/{tag}/predict")
        return [line.rsplit(" ", 1)[0] for line in client.get("/prometheus").text.splitlines()]

    assert series_after("first") == series_after("second")


def test_a_worker_that_has_gone_keeps_its_counts_but_serves_nothing(registry, tmp_path):
    (folder := tmp_path / "counters").mkdir()
    workers = [client_of(registry, counters=str(folder)) for _ in range(4)]
    for number in range(100):
        predictions(workers[number % 4], [ROW])
    for worker in workers:
        text = worker.get("/prometheus").text
        assert sum(samples(text, "breakeven_decisions_total").values()) == 100
    assert samples(text, "breakeven_workers") == {("loans", "1"): 4}
    workers[3].app.worker.counters.shared.series(("release", "loans"), 5)[0] -= prometheus.GONE_AFTER_SECONDS
    text = workers[0].get("/prometheus").text
    assert samples(text, "breakeven_workers") == {("loans", "1"): 3}
    assert samples(text, "breakeven_requests_total")["/predict", "200"] == 100


def test_full_shared_memory_stops_counting_and_nothing_else(caplog):
    own = shared_memory.SharedNumbers(None)
    own.series(["small"], 1)[0] = 7
    own.series(["huge"], shared_memory.SIZE)[0] = 1
    assert [(key, numbers.tolist()) for key, numbers in own.of_all_workers()] == [(["small"], [7])]
    assert "no room" in caplog.text


def test_a_worker_that_is_starting_or_adding_a_series_is_read_as_far_as_it_is_whole(tmp_path):
    own = shared_memory.SharedNumbers(str(tmp_path))
    own.series(["whole"], 2)[:] = 3, 4
    (tmp_path / "starting").write_bytes(bytes(100))
    (tmp_path / "adding").write_bytes(b'[["cut"], 1, 41'.ljust(shared_memory.SIZE, b"\0"))
    assert [(key, numbers.tolist()) for key, numbers in own.of_all_workers()] == [(["whole"], [3, 4])]


@pytest.mark.skipif(not (shutil.which("promtool") or os.environ.get("CI")), reason="promtool is not installed")
def test_promtool_finds_no_fault(registry):
    client = client_of(registry)
    predictions(client, [ROW])
    checked = subprocess.run(["promtool", "check", "metrics"], input=client.get("/prometheus").content, check=False)
    assert checked.returncode == 0
