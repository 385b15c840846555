"""A request may carry the time, group and audited columns, which only the log reads."""

import io
import shutil
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from sqlalchemy import update

import breakeven
from breakeven.log.storage.decision_log import DECISIONS, DecisionLog
from support.samples import LOANS, loans
from support.traffic import ROW, applicants, client_of, predictions, tensors

ARROW = "application/vnd.apache.arrow.stream"
NINE = datetime(2026, 2, 3, 9, tzinfo=UTC)
CARRIED = {"At": "2026-02-03T10:00:00+01:00", "card.holder": 17, "region": "north"}


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    path = tmp_path_factory.mktemp("timed")
    days = [(date(2025, 1, 1) + timedelta(day // 2)).strftime("%d/%m/%Y") for day in range(600)]
    extra = {
        "At": pl.Series(days),
        "card.holder": pl.int_range(600) // 2,
        "region": pl.Series(["north", "south"] * 300),
    }
    loans().with_columns(**extra).write_csv(path / "loans.csv")
    roles = {"time": "at", "group": "card.holder", "audit": "region"}
    breakeven.train(path / "loans.csv", **LOANS, **roles, model="logistic", folds=2, registry=path / "models")
    return path / "models"


def stored(client, location):
    found = client.get("/decisions").json()["decisions"][::-1]
    with closing(DecisionLog(location)) as log:
        rows = [log.fetch_row(own["decision_id"]) for own in found]
    extras = ({name: value for name, value in own["inputs"].items() if name not in ROW} for own in found)
    return [(row.case_time, row.group_value, extra) for row, extra in zip(rows, extras, strict=True)]


def test_they_are_logged_through_every_codec_and_change_no_decision(timed, location):
    row = ROW | CARRIED
    pl.DataFrame([row | {"At": NINE}]).write_ipc_stream(stream := io.BytesIO())
    nested = ROW | {"At": CARRIED["At"], "card": {"holder": 17}, "region": "north"}
    with client_of(timed, log=location) as client:
        answers = [predictions(client, [own])[0]["probability"] for own in (ROW, row, row | {"age": "40"}, nested)]
        client.post("/predict", json={"columns": {name: [value] for name, value in row.items()}})
        client.post("/v2/models/loans/infer", json=tensors([row]))
        client.post("/predict", content=stream.getvalue(), headers={"Content-Type": ARROW})
        bare, *others, arrow = stored(client, location)
    assert len(set(answers)) == 1
    assert bare == (None, None, {})
    assert others == [(NINE.timestamp(), "17", CARRIED)] * 5
    assert arrow == (NINE.timestamp(), "17", CARRIED | {"At": "2026-02-03T09:00:00Z"})


def test_the_time_is_read_as_training_read_it(timed, sqlite):
    with client_of(timed, log=sqlite) as client:
        predictions(client, [ROW | {"At": at} for at in ("03/02/2026 09:00", "2026-02-03 09:00", None, "")])
        assert [moment for moment, _, _ in stored(client, sqlite)] == [NINE.timestamp()] * 2 + [None] * 2


@pytest.mark.parametrize(
    "fault",
    [{"At": "soon"}, {"card.holder": "x" * 201}, {"card.holder": 1.5}, {"region": ["a"]}, {"region": "x" * 10_001}],
)
def test_a_value_that_cannot_be_logged_is_refused_only_by_a_server_with_a_log(timed, sqlite, fault):
    with client_of(timed, log=sqlite) as client:
        [detail] = client.post("/predict", json={"rows": [ROW, ROW | fault]}).json()["error"]["details"]
        assert (detail["row"], detail["field"]) == (1, *fault)
        assert stored(client, sqlite) == []
    assert len(predictions(client_of(timed), [ROW | fault])) == 1


def test_openapi_and_the_models_page_list_them_as_optional(timed, sqlite):
    with client_of(timed, log=sqlite) as client:
        row = client.get("/openapi.json").json()["components"]["schemas"]["loans.Row"]
        listed = client.get("/models/loans").json()["optional_fields"]
    assert row["properties"].keys() - set(row["required"]) == {*CARRIED, "id"}
    assert listed == [
        {"name": name, "role": role} for name, role in zip(CARRIED, ("time", "group", "audit"), strict=True)
    ]


def test_a_time_that_only_orders_the_rows_leaves_the_servers_clock(tmp_path, sqlite):
    table = loans().with_columns(step=pl.int_range(600) // 3)
    breakeven.train(table, **LOANS, time="step", model="logistic", folds=2, registry=tmp_path / "models")
    with client_of(tmp_path / "models", log=sqlite) as client:
        predictions(client, [ROW | {"step": 201}])
        assert stored(client, sqlite) == [(None, None, {"step": 201})]


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


def test_a_time_before_training_or_over_a_day_ahead_gets_a_warning_and_the_servers_clock(timed, sqlite):
    wrong = ["0001-01-01T00:00:00+01:00", "1970-01-01", "2024-12-31T23:59:59Z", in_hours(25), "9999-12-31"]
    right = ["2025-01-01", "2025-06-30T12:00Z", in_hours(23)]
    rows = [ROW | {"At": at} for at in wrong + right]
    rows[1] |= {"purpose": "boat"}
    with client_of(timed, log=sqlite) as client:
        *alone, together = (client.post("/predict", json={"rows": part}).json() for part in [*zip(rows), rows])
        moments = [moment for moment, _, _ in stored(client, sqlite)]
    expected = [(row, "At", "implausible_time") for row in range(len(wrong))]
    expected.insert(1, (1, "purpose", "unseen_category"))
    assert [(w["row"], w["field"], w["code"]) for w in together["warnings"]] == expected
    assert [w | {"row": row} for row, reply in enumerate(alone) for w in reply["warnings"]] == together["warnings"]
    kept = [pytest.approx(datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp(), abs=1e-3) for at in right]
    assert moments == ([None] * len(wrong) + kept) * 2


def test_a_version_that_does_not_record_its_first_time_still_doubts_1970(timed):
    model = breakeven.load(registry=timed)
    assert model.context.earliest == datetime(2025, 1, 1, tzinfo=UTC).timestamp()
    older = replace(model, provenance=replace(model.provenance, timeline=None))
    assert older.context.earliest == datetime(1971, 1, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("seconds", [-62_135_600_400, 0, 1.7e9, 253_402_214_400])
def test_such_times_in_an_older_log_break_no_route_and_make_no_case_mature(timed, tmp_path, location, seconds):
    registry = shutil.copytree(timed, tmp_path / "models")
    breakeven.policy(registry=registry, label_delay="30d", assume="good", promote=True)
    replayed = applicants(150).with_columns(At=pl.lit("2025-06-01"))
    started = time.time()
    with client_of(registry, log=location) as client:
        approved = sum(each["label"] == "good" for each in predictions(client, replayed.to_dicts()))
        predictions(client, applicants(200, seed=2).to_dicts())
        with closing(DecisionLog(location)) as log, log._queries.transaction() as connection:
            connection.execute(update(DECISIONS).where(DECISIONS.c.case_time.is_(None)).values(case_time=seconds))
        drift, recent = (client.get(f"/drift{query}").json() for query in ("", "?since=1d"))
        assert (drift["rows"], recent["rows"], drift["from"][:10]) == (350, 200, "2025-06-01")
        assert started - 1 < datetime.fromisoformat(drift["to"]).timestamp() < time.time()
        assert client.get("/metrics/live").json()["cases"]["assumed"] == approved > 0
        assert client.get("/models/loans/report/live").status_code == 200
