from datetime import date

import polars as pl
import pytest

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, count_rows, predictions


def post(client, *outcomes, **more):
    return client.post("/outcomes", json={"outcomes": outcomes, **more})


def label_of(client, decision_id):
    return (client.get(f"/decisions/{decision_id}").json()["outcome"] or {}).get("label")


def counts(recorded=0, corrected=0, unchanged=0, skipped=0):
    return {"recorded": recorded, "corrected": corrected, "unchanged": unchanged, "skipped": skipped}


def test_outcomes_can_be_repeated_and_corrected(client):
    first, second = (answer["decision_id"] for answer in predictions(client, [ROW, ROW]))
    both = {"decision_id": first, "label": " BAD"}, {"decision_id": second.upper(), "label": "good"}
    assert post(client, *both, both[0]).json() == counts(recorded=2)
    assert post(client, *both).json() == counts(unchanged=2)
    assert post(client, {"decision_id": second, "label": "bad"}).json() == counts(corrected=1)
    assert [label_of(client, first), label_of(client, second)] == ["bad", "bad"]
    assert client.get("/metrics/live").json()["rows"] == 2


def test_one_fault_records_nothing_and_repeats_no_value(quick_client):
    first, second = (answer["decision_id"] for answer in predictions(quick_client, [ROW, ROW]))
    faults = [
        ({"decision_id": "secret", "label": "bad"}, "decision_id"),
        ({"decision_id": ["secret"], "label": "bad"}, "decision_id"),
        ({"label": "bad"}, "decision_id"),
        ({"decision_id": second, "label": "secret"}, "label"),
        ({"decision_id": second, "label": {"secret": 1}}, "label"),
        ({"decision_id": second}, "label"),
        ({"decision_id": first, "label": "good"}, "label"),
        ({"decision_id": second, "label": "bad", "loss": "secret"}, "loss"),
        ("secret", None),
    ]
    for outcome, field in faults:
        reply = post(quick_client, {"decision_id": first, "label": "bad"}, outcome)
        assert reply.status_code == 422
        assert [(fault["row"], fault["field"]) for fault in reply.json()["error"]["details"]] == [(1, field)]
        assert "secret" not in reply.text
    assert label_of(quick_client, first) is None
    known, purged = {"decision_id": first, "label": "bad"}, {"decision_id": "gone", "label": "bad"}
    assert post(quick_client, known, purged, skip_unknown=True).json() == counts(recorded=1, skipped=1)


@pytest.mark.parametrize("skip_unknown", [False, True])
def test_an_unknown_model_is_refused_by_name(quick_client, skip_unknown):
    outcome = {"decision_id": predictions(quick_client, [ROW])[0]["decision_id"], "label": "bad"}
    for model in ("string", "", "../loans"):
        reply = post(quick_client, outcome, model=model, skip_unknown=skip_unknown)
        assert reply.status_code == 422
        assert f"{model!r} is not in the registry, which holds: amounts," in reply.json()["error"]["message"]


def test_a_malformed_body_is_422(quick_client):
    surrogate = b'{"outcomes": [{"id": "\\ud800", "label": "bad"}]}'
    for body in (b"", b"[]", b'{"outcomes": 1}', b'{"outcomes": [], "skip": true}', b"[" * 9999, b"\xff", surrogate):
        assert quick_client.post("/outcomes", content=body).status_code == 422


def test_an_own_id_labels_every_decision_of_one_model(quick_client):
    row = ROW | {"id": 17}
    retried = [predictions(quick_client, [row])[0]["decision_id"] for _ in range(2)]
    other = predictions(quick_client, [row], "/models/amounts/predict")[0]["decision_id"]
    assert "several models" in post(quick_client, {"id": 17, "label": "bad"}).text
    assert post(quick_client, {"id": "17", "label": "bad"}, model="loans").json() == counts(recorded=2)
    assert [label_of(quick_client, one) for one in (*retried, other)] == ["bad", "bad", None]


@pytest.fixture
def outcomes(shared_registry, sqlite, tmp_path):
    def run(text, *options):
        (file := tmp_path / "outcomes.csv").write_text(text)
        return cli("outcomes", file, "--log", sqlite, "--registry", shared_registry, "--json", *options)

    return run


def test_a_file_of_outcomes(quick_client, outcomes):
    ids = [answer["decision_id"] for answer in predictions(quick_client, [ROW | {"id": "007"}, ROW | {"id": "7"}])]
    table = pl.DataFrame({"Decision_ID": ids, "Label": ["good", "god"]})
    refused = outcomes(table.write_csv())
    assert refused.status == 2
    assert "line 3: label must be one of: good, bad" in refused.err
    assert outcomes(table[:1].write_csv()).json() == counts(recorded=1)
    assert outcomes("ref;result\n007;bad\n", "--id", "ref", "--label", "result").json() == counts(corrected=1)
    assert [label_of(quick_client, one) for one in ids] == ["bad", None]
    assert outcomes("ref,label\n7.0,good\n", "--id", "ref").json() == counts(recorded=1)
    assert [label_of(quick_client, one) for one in ids] == ["bad", "good"]


def outcome_of(client, decision_id):
    found = client.get(f"/decisions/{decision_id}").json()["outcome"]
    return found and (found["label"], found.get("taken"))


def test_an_override_stands_with_or_without_a_label_until_it_is_taken_back(client):
    [answer] = predictions(client, [ROW], "/models/review/predict")
    own, other = answer["decision_id"], "decline" if answer["action"] != "decline" else "approve"
    steps = [
        ({"taken": other.upper()}, counts(recorded=1), (None, other)),
        ({"taken": other}, counts(unchanged=1), (None, other)),
        ({"label": "bad"}, counts(recorded=1), ("bad", other)),
        ({"taken": answer["action"], "label": None}, counts(corrected=1), ("bad", None)),
    ]
    for outcome, counted, stored in steps:
        assert post(client, {"decision_id": own, **outcome}).json() == counted
        assert outcome_of(client, own) == stored
    refused = post(client, {"decision_id": own, "taken": "bad", "label": "good"}).json()["error"]
    assert "field taken: must be one of: approve, review, decline" in refused["message"]
    assert outcome_of(client, own) == ("bad", None)


def test_a_file_of_overrides(quick_client, outcomes):
    answers = predictions(quick_client, [ROW | {"id": own} for own in "abc"])
    other = "bad" if answers[0]["label"] == "good" else "good"
    assert outcomes(f"ref,label,Taken\na,bad,\nb,,{other}\n", "--id", "ref").json() == counts(recorded=2)
    assert outcomes(f"ref,did\nc,{other}\n", "--id", "ref", "--taken", "did").json() == counts(recorded=1)
    stored = [outcome_of(quick_client, answer["decision_id"]) for answer in answers]
    assert stored == [("bad", None), (None, other), (None, other)]
    assert "line 3: label must be one of" in outcomes("ref,label,taken\na,bad,\nb,,\n", "--id", "ref").err


def test_a_trial_of_a_version_with_other_labels_does_not_keep_an_outcome_from_the_live_decision(registry, sqlite):
    renamed = loans().with_columns(pl.col("status").replace({"good": "paid", "bad": "lost"}))
    breakeven.train(renamed, **LOANS | {"positive": "lost"}, name="loans", model="logistic", folds=2, registry=registry)
    with client_of(registry, log=sqlite) as client:
        ids = [predictions(client, [ROW | {"id": 7}], f"/predict?version={n}")[0]["decision_id"] for n in (1, 2)]
        assert post(client, {"id": 7, "label": "lost"}).status_code == 422
        assert post(client, {"id": 7, "label": "bad"}).json() == counts(recorded=1)
        assert [label_of(client, own) for own in ids] == ["bad", None]


def test_a_label_that_is_corrected_back_counts_and_a_later_taken_does_not_flip_it(client):
    first, second = (predictions(client, [ROW | {"id": "a"}])[0] for _ in range(2))
    other = "bad" if first["label"] == "good" else "good"
    steps = [
        (first, {"label": "good"}, 0),
        (second, {"label": "bad"}, 1),
        (first, {"label": "good"}, 0),
        (second, {"taken": other}, 0),
    ]
    for answer, outcome, positives in steps:
        assert post(client, {"decision_id": answer["decision_id"], **outcome}).json()["unchanged"] == 0
        assert client.get("/metrics/live").json()["actual"]["positives"] == positives


def test_the_history_keeps_every_outcome_once_with_its_source(client):
    own = predictions(client, [ROW | {"id": "a"}])[0]["decision_id"]
    sent = [
        {"label": "good", "source": "analyst"},
        {"label": "bad", "source": "analyst"},
        {"label": "bad", "source": "chargeback"},
        {"withdrawn": True},
    ]
    replies = [post(client, {"id": "a", **outcome}).json() for outcome in (*sent[:3], sent[1], sent[3], sent[3])]
    assert replies == [counts(1), counts(corrected=1), counts(1), counts(unchanged=1), counts(1), counts(unchanged=1)]
    history = client.get(f"/decisions/{own}").json()["outcome_history"]
    assert [{key: value for key, value in entry.items() if value and key != "recorded_at"} for entry in history] == sent
    for outcome, field in (
        ({"label": "bad", "withdrawn": True}, "withdrawn"),
        ({"withdrawn": "soon"}, "withdrawn"),
        ({"label": "bad", "source": "x" * 101}, "source"),
    ):
        assert post(client, {"id": "a", **outcome}).json()["error"]["details"][0]["field"] == field


def test_a_file_can_withdraw_cases_and_name_its_source(quick_client, outcomes):
    answers = predictions(quick_client, [ROW | {"id": own} for own in "abc"])
    assert outcomes(
        "ref,label,Withdrawn\na,bad,no\nb,,Yes\nc,good,\n", "--id", "ref", "--source", "bureau"
    ).json() == counts(3)
    found = [quick_client.get(f"/decisions/{answer['decision_id']}").json() for answer in answers]
    assert [decision["outcome"].get("withdrawn") for decision in found] == [None, True, None]
    assert {decision["outcome_history"][0]["source"] for decision in found} == {"bureau"}


def test_outcomes_that_race_an_erasure_are_all_recorded_for_the_cases_that_remain(client, location, monkeypatch):
    predictions(client, [ROW | {"id": number} for number in range(1200)])
    record = DecisionLog.record
    monkeypatch.setattr(
        DecisionLog, "record", lambda *arguments: (breakeven.purge(location, id=700), record(*arguments))
    )
    assert post(client, *({"id": number, "label": "bad"} for number in range(1200))).status_code == 200
    assert [count_rows(location, table) for table in ("decisions", "outcomes", "outcome_history")] == [1199] * 3


def test_the_examples_of_the_api_docs_record_an_outcome_for_a_decision_dated_now(registry, sqlite):
    dated = loans().with_columns(at=pl.date_range(date(2020, 1, 1), date(2021, 8, 22), eager=True))
    options = {"time": "at", "derive": "day = weekday(at)", "model": "logistic", "folds": 2}
    breakeven.train(dated, **LOANS, **options, name="dated", registry=registry)
    with client_of(registry, log=sqlite, default_model="loans") as client:
        paths = client.get("/openapi.json").json()["paths"]
        row, outcome = (
            paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
            for path in ("/models/dated/predict", "/outcomes")
        )
        outcome["outcomes"][0]["decision_id"] = client.post("/models/dated/predict", json=row).json()["predictions"][0][
            "decision_id"
        ]
        assert client.post("/outcomes", json=outcome).json() == counts(recorded=1)
        assert client.get("/models/dated/metrics/live?since=1h").json()["actual"]["with_outcome"] == 1
