"""A request may carry the time, group and audited columns, which only the log reads."""

import io
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import breakeven
from breakeven.monitoring.storage.log import DecisionLog
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, predictions, tensors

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
        rows = [log.stored(own["decision_id"]) for own in found]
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
        assert [time for time, _, _ in stored(client, sqlite)] == [NINE.timestamp()] * 2 + [None] * 2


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
