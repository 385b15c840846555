"""Windows at serving: backfill, releases, retries, outcomes, erasure, and what reads the log afterwards."""

import asyncio
import itertools
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import polars as pl
import pyarrow as pa
import pytest

import breakeven
from breakeven.api.serving.reload import refresh
from breakeven.errors import InputError, NotFoundError
from breakeven.log.history import catalog
from support.payments import DERIVE, QUICK, START, WINDOWS, approximately, payments, table_by_hand
from support.processes import cli, serving
from support.traffic import LOCAL, client_of, predictions

DATA = payments(2400, days=48)
PAST, LATER = DATA[:1500], DATA[1500:]
NOON = (START + timedelta(days=60, hours=12)).isoformat()
ROW = {"at": NOON, "card": "card-new", "shop": 100, "amount": 30.0, "country": "DE"}
BURST = 'count(by=card, over="1h")'


def as_rows(frame):
    return frame.drop("outcome").with_columns(pl.col("at").dt.to_string("iso")).to_dicts()


def rule(when):
    return {"rules": {"attack": {"when": when, "then": "fraud"}}}


def inputs_of(client, prediction):
    return client.get(f"/decisions/{prediction['decision_id']}").json()["inputs"]


def read(client, name, row=ROW, path="/predict"):
    """Decide a row, and return a value that it read."""
    return inputs_of(client, predictions(client, [row], path)[0])[name]


def report(client, frame):
    outcomes = frame.select("id", label="outcome").to_dicts()
    return client.post("/outcomes", json={"outcomes": outcomes}).json()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Version 1 has no window and is live. Version 2 has all of `WINDOWS`, and version 3 only a rule on one."""
    path = tmp_path_factory.mktemp("registry")
    options = QUICK | {"name": "cards", "registry": path, "group": "card"}
    breakeven.train(PAST, **options)
    breakeven.train(PAST, **options, derive=DERIVE)
    breakeven.policy(registry=path, rules=rule(f"{BURST} >= 5"))
    return path


@pytest.fixture
def registry(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "models")


def release(registry, version, client=None, **options):
    breakeven.promote("cards", version=version, registry=registry, force=True, **options)
    if client:
        refresh(client.app.worker.models)


@pytest.mark.slow
def test_a_version_waits_for_backfill_and_then_serves_what_training_computes(registry, location, tmp_path):
    release(registry, 2)
    with client_of(registry, log=location) as client:
        assert client.post("/predict", json={"rows": [ROW | {"at": as_rows(PAST)[-1]["at"]}]}).json()["version"] == 1
        assert "breakeven backfill" in client.get("/models").json()["failing"]["cards"]
        breakeven.purge(location, group=ROW["card"], registry=registry)
        PAST.write_csv(file := tmp_path / "past.csv")
        for _ in range(2):
            assert cli("backfill", file, "--log", location, "--registry", registry, "--json").json()["cases"] == 1500
        refresh(client.app.worker.models)
        served = []
        for day in LATER.head(200).iter_slices(40):
            served += predictions(client, as_rows(day))
            report(client, day)
        assert [{name: inputs_of(client, p)[name] for name in WINDOWS} for p in served] == approximately(
            table_by_hand(DATA[1000:1700])[500:]
        )
        scored = breakeven.load(registry=registry).score(DATA[:1700])[1500:]
        assert [prediction["probability"] for prediction in served] == scored["probability"].to_list()
        assert client.get("/metrics/live").json()["actual"]["cases"] == 200


def test_a_first_version_that_waits_says_why_and_one_without_a_log_stops_the_server(registry, sqlite, tmp_path):
    breakeven.train(PAST, **QUICK, derive={"n": BURST}, registry=tmp_path / "only")
    with client_of(tmp_path / "only", log=sqlite) as client:
        reply = client.post("/predict", json={"rows": [ROW]})
        assert (reply.status_code, "breakeven backfill" in reply.text) == (503, True)
        assert client.get("/openapi.json").status_code == 200
    with pytest.raises(NotFoundError, match="--log"):
        client_of(tmp_path / "only")


def test_a_rollback_never_waits(registry, sqlite):
    release(registry, 2)
    release(registry, 1)
    with client_of(registry, log=sqlite) as client:
        breakeven.rollback("cards", registry=registry)
        refresh(client.app.worker.models)
        assert read(client, "n") == 0


def test_an_emergency_rule_counts_the_cases_that_were_logged_before_it(registry, location):
    with client_of(registry, log=location) as client:
        predictions(client, [ROW, ROW, ROW | {"id": "a"}, ROW | {"id": "a", "card": "CARD-NEW"}, ROW | {"card": "b"}])
        release(registry, 3, client)
        assert [p["rule"] for p in predictions(client, [ROW] * 3)] == [None, None, "attack"]
        assert read(client, BURST, ROW | {BURST: 0}) == 6
        assert read(client, BURST, ROW | {"card": None}) is None
        # A version without the window still writes to it.
        breakeven.rollback("cards", registry=registry)
        refresh(client.app.worker.models)
        predictions(client, [ROW])
        assert [read(client, BURST, path="/predict?version=3") for _ in range(2)] == [8, 8]


def test_a_new_window_keeps_the_order_of_logged_cases_that_share_a_time(registry, location, monkeypatch):
    previous = 'last(amount, by=card, over="1h")'
    breakeven.policy(registry=registry, rules=rule(f"{previous} > 1000"))
    # The decision ids pass a round number within the request, so their last digits alone give the wrong order.
    monkeypatch.setattr("breakeven.log.storage.entries.count", lambda start: itertools.count(2**40 - 20))
    with client_of(registry, log=location) as client:
        decided = predictions(client, [ROW | {"amount": amount} for amount in range(1, 41)])
        assert decided[0]["decision_id"][-4:] > decided[-1]["decision_id"][-4:]
        release(registry, 4, client)
        assert read(client, previous) == 40


def test_the_live_version_takes_the_field_that_its_canary_counts_by(registry, sqlite):
    window = 'count(by=device, over="1h")'
    breakeven.policy(registry=registry, rules=rule(f"{window} >= 50"), field="device")
    release(registry, 4, share=0.5)
    with client_of(registry, log=sqlite) as client:
        rows = [ROW | {"id": number, "device": "d"} for number in range(20)]
        assert {client.post("/predict", json={"rows": [row]}).json()["version"] for row in rows} == {1, 4}
        assert read(client, window, ROW | {"device": "d"}, "/predict?version=4") == 20


def test_every_format_enters_the_history_and_a_case_without_a_time_gets_the_clocks(registry, sqlite):
    release(registry, 3)
    row = {name: value for name, value in ROW.items() if name != "at"}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, (table := pa.Table.from_pylist([row] * 600)).schema) as stream:
        stream.write_table(table)
    kinds = {name: "BYTES" if isinstance(value, str) else "FP64" for name, value in row.items()}
    tensors = [{"name": name, "datatype": kinds[name], "shape": [1], "data": [row[name]]} for name in row]
    with client_of(registry, log=sqlite) as client:
        arrow = {"content-type": "application/vnd.apache.arrow.stream"}
        assert client.post("/predict", content=sink.getvalue().to_pybytes(), headers=arrow).is_success
        assert client.post("/v2/models/cards/infer", json={"inputs": tensors}).is_success
        assert client.post("/predict", json={"columns": {name: [value] * 2 for name, value in row.items()}}).is_success
        assert client.post("/predict", json={"rows": []}).is_success
        assert read(client, BURST, row) == 603


def test_a_retry_without_an_id_counts_once_even_after_a_failed_commit(registry, sqlite, monkeypatch):
    release(registry, 3)
    request = {"json": {"rows": [ROW, ROW]}, "headers": {"Idempotency-Key": "k"}}
    with client_of(registry, log=sqlite) as client:
        with monkeypatch.context() as patch:
            patch.setattr(client.app.worker.log, "append", lambda *_: 1 / 0)
            assert client.post("/predict", **request).status_code == 503
        assert client.post("/predict", **request).text == client.post("/predict", **request).text
        assert read(client, BURST) == 2


def test_a_refused_request_in_a_batch_changes_no_other_ones_count(registry, sqlite):
    release(registry, 3)
    app = client_of(registry, log=sqlite).app

    async def send_together():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=LOCAL) as client:
            rows = [ROW | {"amount": None if number == 2 else 30.0} for number in range(8)]
            replies = await asyncio.gather(*(client.post("/predict", json={"rows": [row]}) for row in rows))
        await app.worker.decider.log.close()
        return [reply.json()["predictions"][0]["rule"] if reply.is_success else reply.status_code for reply in replies]

    assert asyncio.run(send_together()) == [None, None, 422, None, None, "attack", "attack", "attack"]


def test_only_cases_that_went_ahead_get_the_assumed_outcome(registry, location):
    window = 'sum(outcome == "genuine", by=shop, over="1d")'
    rules = {
        "rules": {
            "large": {"when": "amount > 900", "then": "fraud"},
            "rest": {"when": f"{window} >= 0", "then": "genuine"},
        }
    }
    with client_of(registry, log=location) as client:
        cases = {"fine": 5, "declined": 1000, "overridden": 1000, "stopped": 5, "charged back": 5}
        probe = ROW | {"id": "probe", "at": (START + timedelta(days=62, hours=13)).isoformat()}
        breakeven.policy(registry=registry, rules=rules, assume="genuine", promote=True)
        refresh(client.app.worker.models)
        predictions(client, [ROW | {"id": name, "amount": amount} for name, amount in cases.items()])
        assert client.post("/predict", json={"rows": [ROW | {"id": "failed", "amount": None}]}).status_code == 422
        client.app.worker.models.histories.of("cards").keep_up()
        assert read(client, window, probe) == 3
        for outcome, genuine in (
            ({"id": "overridden", "taken": "genuine"}, 4),
            ({"id": "stopped", "taken": "fraud"}, 3),
            ({"id": "charged back", "label": "fraud"}, 2),
        ):
            assert client.post("/outcomes", json={"outcomes": [outcome]}).is_success
            assert read(client, window, probe) == genuine


def test_backfill_updates_its_own_labels_but_never_replaces_a_reported_one(registry, location):
    frame = pl.DataFrame([ROW | {"id": f"b{n}", "outcome": "genuine", "at": START} for n in range(3)])
    window = 'sum(outcome == "fraud", by=card, over="1d")'
    with client_of(registry, log=location) as client:
        predictions(client, as_rows(frame[:1]))
        report(client, frame[:1].with_columns(outcome=pl.lit("fraud")))
    breakeven.policy(registry=registry, rules=rule(f"{window} > 0"), promote=True)
    breakeven.backfill(frame, log=location, registry=registry)
    probe = ROW | {"at": (START + timedelta(days=2)).isoformat()}
    with client_of(registry, log=location) as client:
        assert read(client, window, probe) == 1
        report(client, frame[1:2].with_columns(outcome=pl.lit("fraud")))
        breakeven.backfill(frame, log=location, registry=registry)
        assert read(client, window, probe) == 2
        breakeven.backfill(frame.with_columns(outcome=pl.lit("fraud")), log=location, registry=registry)
        assert read(client, window, probe) == 3


def test_a_backfilled_case_takes_a_late_outcome_and_fills_a_later_window(registry, location):
    frame = pl.DataFrame([ROW | {"id": f"b{n}", "outcome": None, "device": "d", "at": START} for n in range(3)])
    breakeven.backfill(frame, log=location, registry=registry)
    window = 'sum(outcome == "fraud", by=[card, device], over="1d")'
    breakeven.policy(registry=registry, rules=rule(f"{window} > 0"), field="device", promote=True)
    probe = ROW | {"at": (START + timedelta(days=2)).isoformat(), "device": "d"}
    with client_of(registry, log=location) as client:
        chargebacks = frame[:2].with_columns(outcome=pl.lit("fraud"))
        assert (read(client, window, probe), report(client, chargebacks)["recorded"]) == (0, 2)
        assert (read(client, window, probe), report(client, chargebacks)["unchanged"]) == (2, 2)
        assert "must be one of" in report(client, chargebacks.with_columns(outcome=pl.lit("?!")))["error"]["message"]
        assert breakeven.purge(location, id="b0", name="cards", registry=registry) == {"deleted": 0, "history": 1}
        assert read(client, window, probe) == 1
        assert breakeven.purge(location, before="2025-01-02", registry=registry)["history"] == 2
        assert read(client, window, probe) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop("outcome"), '"outcome" is not a column'),
        (lambda frame: frame.with_columns(outcome=pl.lit("frad")), "row 0: outcome is none of genuine, fraud"),
        (lambda frame: frame.with_columns(pl.col("at") + timedelta(days=40_000)), "at is over a day in the future"),
    ],
)
def test_backfill_refuses_a_table_that_would_mislead(change, message, trained, sqlite):
    with pytest.raises(InputError, match=message):
        breakeven.backfill(change(PAST[:50]), log=sqlite, registry=trained, version=2)
    assert not Path(sqlite).exists()


def test_card_numbers_that_a_spreadsheet_rounded_are_refused(trained, sqlite, tmp_path):
    PAST[:50].with_columns(card=pl.format("4.1111{}E+15", pl.int_range(pl.len()) % 9)).write_csv(tmp_path / "past.csv")
    with pytest.raises(InputError, match=r"card holds numbers such as 4\.11110E\+15, which a spreadsheet has rounded"):
        breakeven.backfill(tmp_path / "past.csv", log=sqlite, registry=trained, version=2)


def test_purge_says_when_it_takes_cases_that_the_live_features_read(registry, sqlite):
    release(registry, 2)
    recent = PAST.with_columns(pl.col("at") + (datetime.now(UTC).replace(tzinfo=None) - PAST["at"].max()))
    breakeven.backfill(recent, log=sqlite, registry=registry)
    assert "remarks" not in breakeven.purge(sqlite, before="6d", registry=registry)
    assert "Keep at least" in breakeven.purge(sqlite, before="4d", registry=registry, dry_run=True)["remarks"][0]


def test_backfill_says_when_no_window_can_reach_its_cases(registry, sqlite):
    release(registry, 3)
    assert breakeven.backfill(PAST[:50], log=sqlite, registry=registry)["remarks"] == []
    breakeven.backfill(LATER[-50:], log=sqlite, registry=registry)
    assert "too long before" in breakeven.backfill(PAST[:50], log=sqlite, registry=registry)["remarks"][0]


def test_the_openapi_schema_has_the_extra_fields_and_no_window(registry, sqlite):
    when = f"{BURST} > 9 or risk > 0.9"
    breakeven.policy(registry=registry, rules=rule(when), field=["risk", "device"], promote=True)
    with client_of(registry, log=sqlite) as client:
        row = client.get("/openapi.json").json()["components"]["schemas"]["cards.Row"]
    assert set(row["properties"]) - set(row["required"]) == {"at", "card", "device", "id", "risk"}
    assert set(row["required"]) == {"amount", "country", "shop"}
    assert row["properties"]["risk"]["anyOf"] == [{"type": "number"}, {"type": "null"}]


def test_history_holds_no_key_and_erasing_a_customer_empties_their_windows(registry, sqlite):
    release(registry, 2)
    breakeven.backfill(PAST.drop("id"), log=sqlite, registry=registry)
    assert breakeven.backfill(PAST.drop("id"), log=sqlite, registry=registry)["cases"] == 1500
    assert not any(b"card-" in file.read_bytes() for file in Path(sqlite).parent.glob("decisions.db*"))
    last = as_rows(PAST)[-1] | {"id": "next"}
    with client_of(registry, log=sqlite) as client:
        assert read(client, "spent", last) > 0
        erased = breakeven.purge(sqlite, group=last["card"].upper(), registry=registry)
        assert erased["history"] == (PAST["card"] == last["card"]).sum() + 1
        assert read(client, "spent", last) == 0


def test_entries_expire_a_week_after_the_longest_window(registry, sqlite):
    release(registry, 3)

    def at(**offset):
        return ROW | {"at": (START + timedelta(days=60, **offset)).isoformat()}

    with client_of(registry, log=sqlite) as client, closing(sqlite3.connect(sqlite)) as database:
        predictions(client, [at(), at(weeks=1, minutes=59) | {"card": "other"}])
        predictions(client, [ROW | {"at": time.strftime("%FT%TZ", time.gmtime(time.time() + 3600)), "card": "future"}])
        assert read(client, BURST, at(), "/predict") == 1
        predictions(client, [at(weeks=1, minutes=61) | {"card": "other"}])
        history = client.app.worker.models.histories.of("cards")
        history.spans()
        catalog.expire(history.store, range(catalog.SLICES))
        sizes = [database.execute(f"SELECT count(*) FROM history_{name}").fetchone()[0] for name in ("cases", "pages")]
        assert (sizes, read(client, BURST, at())) == ([3, 2], 0)


def test_a_busy_keys_windows_equal_trainings(registry, sqlite):
    release(registry, 2)
    busy = payments(6000, days=8).with_columns(card=pl.lit("card-1"), shop=pl.int_range(pl.len()) % 1500)
    breakeven.backfill(busy[:5400], log=sqlite, registry=registry)
    with client_of(registry, log=sqlite) as client:
        served = [p["probability"] for part in busy[5400:].iter_slices(150) for p in predictions(client, as_rows(part))]
    assert served == breakeven.load(registry=registry).score(busy)["probability"][5400:].to_list()


@pytest.mark.slow
def test_export_compare_retrain_drift_and_reasons_use_logged_or_computed_windows(registry, sqlite, tmp_path):
    breakeven.backfill(PAST, log=sqlite, registry=registry)
    common = "--log", sqlite, "--registry", registry
    with client_of(registry, log=sqlite) as client:
        for number, day in enumerate(LATER.iter_slices(60)):
            if number == 7:
                release(registry, 2, client)
            first, *_ = predictions(client, as_rows(day), "/predict?reasons=3")
            report(client, day)
        explained = client.get(f"/decisions/{first['decision_id']}?reasons=3").json()
        assert explained["reasons"] == first["reasons"]
        assert set(WINDOWS) < set(client.get("/drift").json()["features"])
        assert client.get("/metrics/live?segment=n").json()["segments"]

    exported = tmp_path / "export.csv"
    assert cli("export", "--output", exported, *common).status == 0
    assert pl.read_csv(exported).select(*WINDOWS).to_dicts() == approximately(table_by_hand(DATA[1000:])[500:])
    flagged = [breakeven.load(registry=registry, version=v).score(DATA)["label"][1500:] for v in (1, 2)]
    replayed = breakeven.compare(log=sqlite, baseline=1, candidate=2, registry=registry)
    assert (replayed["cases"], replayed["changed"]) == (900, (flagged[0] != flagged[1]).sum())
    assert breakeven.compare(exported, baseline=1, candidate=2, registry=registry)["changed"] > 0
    in_memory = QUICK | {"registry": None, "ignore": list(WINDOWS)[1:]}
    edited = DERIVE | {"n": 'count(by=shop, over="1h")'}
    assert breakeven.train(exported, **in_memory, derive=DERIVE).provenance.column("breakeven_windows").use == "ignored"
    with pytest.raises(InputError, match="as that version defines them"):
        breakeven.train(exported, **in_memory, derive=edited)
    recomputed = breakeven.train(exported, **in_memory, derive=edited, earlier=DATA)
    with pytest.raises(InputError, match="as that version defines them"):
        recomputed.score(pl.read_csv(exported))

    breakeven.policy(registry=registry, rules=rule('distinct(card, by=shop, over="1h") > 99'), promote=True)
    retrained = breakeven.retrain(log=sqlite, since="2025-01-01", registry=registry).model
    live = breakeven.load(registry=registry)
    assert (retrained.windows.by_name, retrained.request) == (live.windows.by_name, live.request)
    # The table's first five days have incomplete windows, and its last two have no mature outcomes.
    both = breakeven.retrain(PAST, log=sqlite, since="2025-01-01", registry=registry).model.provenance
    whole = PAST["at"].is_between(PAST["at"].min() + timedelta(days=5), PAST["at"].max() - timedelta(days=2)).sum()
    alone = retrained.provenance
    assert both.training_rows + both.test_rows - alone.training_rows - alone.test_rows == whole
    release(registry, retrained.version)
    with client_of(registry, log=sqlite) as client:
        assert client.post("/predict", json={"rows": [ROW]}).json()["version"] == retrained.version


@pytest.mark.slow
@pytest.mark.parametrize("timed", [True, False])
def test_forty_simultaneous_payments_on_two_workers_see_each_other(timed, registry, location):
    release(registry, 3)
    row = ROW if timed else ROW | {"at": None}
    with serving(registry, "--log", location) as first, serving(registry, "--log", location) as second:

        def pay(number):
            url = (first, second)[number % 2].url
            return httpx.post(f"{url}/predict", json={"rows": [row | {"id": number}]}, verify=False).json()[
                "predictions"
            ][0]

        with ThreadPoolExecutor(40) as pool:
            answers = list(pool.map(pay, range(40)))
        assert [answer["rule"] for answer in answers].count("attack") == 35
        for server in (first, second):
            server.process.kill()
    with client_of(registry, log=location) as client:
        assert sorted(inputs_of(client, answer)[BURST] for answer in answers) == list(range(40))
        assert read(client, BURST, row) == 40
