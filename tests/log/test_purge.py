"""Erasure by id and by customer. `purge --before` is tested with the log."""

import json
import os
import random
import re
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import breakeven
from breakeven.log.storage import database
from breakeven.log.storage import decision_log as log_module
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import Entry
from support.processes import BREAKEVEN, cli
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, count_rows, predictions


@pytest.fixture(scope="module")
def customers(tmp_path_factory):
    """Version 1 has the customer as a feature, and version 2, which is live, as its group."""
    path, quick = tmp_path_factory.mktemp("customers"), {"name": "loans", "model": "logistic", "folds": 2}
    table = loans().with_columns(Customer=pl.format("c{}", pl.int_range(pl.len()) % 40))
    breakeven.train(table, **LOANS, **quick, keep="customer", registry=path)
    breakeven.train(table, **LOANS, **quick, group="customer", registry=path, promote=True)
    return path


def keyed(client, key, *rows, path="/predict"):
    return client.post(path, json={"rows": [ROW | row for row in rows]}, headers={"Idempotency-Key": key})


def ids_in(client):
    return sorted(found["id"] for found in client.get("/decisions").json()["decisions"])


def test_a_case_is_erased_with_its_outcomes_and_every_stored_answer_that_holds_it(client, location):
    keyed(client, "alone", {"id": "a"})
    keyed(client, "among others", {"id": "b"}, {"id": "a"})
    kept = keyed(client, "another's", {"id": "c"})
    predictions(client, [ROW | {"id": "a"}], "/models/amounts/predict")
    client.post("/outcomes", json={"outcomes": [{"id": own, "label": "bad"} for own in "ac"], "model": "loans"})
    purge = ("purge", "--log", location, "--id", "a", "--id", "unknown", "--json")
    assert cli(*purge, "--dry-run").json() == {"deleted": 0, "would_delete": 3}
    assert cli(*purge, "--name", "amounts").json() == {"deleted": 1}
    assert cli(*purge).json() == {"deleted": 2}
    assert ids_in(client) == ["b", "c"]
    assert count_rows(location, "outcomes") == count_rows(location, "answers WHERE length(body) > 0") == 1
    assert keyed(client, "another's", {"id": "c"}).content == kept.content


@pytest.mark.parametrize("others", [0, 1, 300], ids=["batched", "inline", "queued"])
def test_a_keyed_request_is_refused_once_one_of_its_cases_is_erased(client, location, others):
    rows = [{"id": "a"}, *({"id": number} for number in range(others))]
    keyed(client, "key of a", *rows)
    breakeven.purge(location, id="a")
    for key in ("key of a", '"key of a"'):
        refused = keyed(client, key, *rows)
        assert (refused.status_code, "erased" in refused.text) == (422, True)
    assert count_rows(location, "decisions") == others


@pytest.mark.parametrize("accept", ["application/json", "application/vnd.apache.arrow.stream"])
def test_a_key_that_names_an_erased_case_stays_neither_on_its_answer_nor_on_the_other_cases(client, location, accept):
    rows = [ROW | {"id": case} for case in "abc"]
    client.post("/predict", json={"rows": rows}, headers={"Idempotency-Key": "key of a", "Accept": accept})
    keyed(client, "key of d", {"id": "d"})
    breakeven.purge(location, id="a")
    assert ids_in(client) == ["b", "c", "d"]
    for table in ("decisions", "answers"):
        assert count_rows(location, f"{table} WHERE replace(idempotency_key, 'key of', '') != idempotency_key") == 1


def test_old_answers_and_tombstones_go_with_the_old_decisions(client, location):
    keyed(client, "one row", {})
    keyed(client, "no rows")
    keyed(client, "erased", {"id": "a"})
    breakeven.purge(location, id="a")
    assert breakeven.purge(location, before="1d")["deleted"] == 0
    assert count_rows(location, "answers") == 3
    assert breakeven.purge(location, before="0min")["deleted"] == 1
    assert count_rows(location, "answers") == 0


def test_groups_match_as_they_do_in_training(customers, location, monkeypatch):
    monkeypatch.setattr(log_module, "KEYS_AT_ONCE", 2)
    same, different = ["Cust-77", "cust-77", " CUST-77 ", "\uff23ust-77", 77, "77.0"], ["cust-7", "cust-777", "077"]
    with client_of(customers, log=location) as client:
        keyed(client, "new", *({"id": str(value), "Customer": value} for value in same + different))
        keyed(client, "old", {"id": "as a feature", "Customer": "cUST-77"}, path="/predict?version=1")
        assert breakeven.purge(location, group=["Cust-77", 77], registry=customers)["deleted"] == len(same) + 1
        assert ids_in(client) == sorted(different)


def test_a_long_deletion_takes_turns_and_misses_nothing(client, location, monkeypatch):
    monkeypatch.setattr(database, "TURN_SECONDS", 0)
    predictions(client, [ROW | {"id": number % 2} for number in range(400)])
    assert breakeven.purge(location, id=0) == {"deleted": 200}
    assert breakeven.purge(location, before="0min")["deleted"] == 200
    assert count_rows(location, "decisions") == 0


def test_a_rewrite_shrinks_the_file_and_keeps_its_copy_in_the_logs_folder(sqlite, tmp_path):
    """SQLite unlinks the copy as soon as it has made it, but that changes its folder's modification time."""
    entries = [
        Entry(f"x{number}", 0.0, "loans", 1, None, str(number), "good", "x" * 2**20, "{}") for number in range(30)
    ]
    with closing(DecisionLog(sqlite, create=True)) as log:
        log.append(entries)
    (temporary := tmp_path / "temporary").mkdir()
    os.utime(temporary, (0, 0))
    command = [*BREAKEVEN, "purge", "--log", sqlite, "--id", "0", "--id", "1", "--vacuum"]
    subprocess.run(command, env=os.environ | {"SQLITE_TMPDIR": str(temporary)}, check=True, capture_output=True)
    assert 28 * 2**20 < Path(sqlite).stat().st_size < 29 * 2**20
    assert temporary.stat().st_mtime == 0


def test_a_customer_is_erased_wherever_the_log_can_tell_that_a_decision_is_theirs(customers, location):
    with client_of(customers, log=location) as client:
        rows = [{"id": "grouped", "Customer": "c7"}, {"id": "grouped"}, {"id": "other", "Customer": "c70"}]
        keyed(client, "new", *rows, {"id": "unknown"})
        older = [{"id": "as a feature", "Customer": "c7"}, {"id": "shop", "Customer": "c8", "shop": "c7"}]
        keyed(client, "old", *older, path="/predict?version=1")
        result = cli("purge", "--log", location, "--registry", customers, "--group", "c7")
        assert "Deleted 3 decisions" in result.out
        assert "2 others were logged with no group" in result.out
        assert ids_in(client) == ["other", "shop", "unknown"]


def test_nothing_of_an_erased_case_stays_in_the_files_of_a_running_server(quick_client, sqlite):
    draw = random.Random(0)
    ids = [uuid.UUID(int=draw.getrandbits(128)).hex + "z" * draw.randrange(30) for _ in range(12_000)]
    for first in range(0, len(ids), 3000):
        keyed(quick_client, f"k{first}", *({"id": own, "shop": own[:32]} for own in ids[first : first + 3000]))

    def left():
        content = b"".join(path.read_bytes() for path in Path(sqlite).parent.glob("decisions.db*"))
        return {own.decode() for own in re.findall(rb"(?=([0-9a-f]{32}))", content)} & {own[:32] for own in ids}

    assert len(left()) == len(ids)
    assert breakeven.purge(sqlite, id=ids[1:]) == {"deleted": len(ids) - 1}
    assert left() == {ids[0][:32]}
    assert len(predictions(quick_client, [ROW])) == 1


@pytest.mark.parametrize("options", [(), ("--before", "1d", "--id", "a"), ("--id", "a", "--group", "b")])
def test_one_way_to_choose_the_decisions_is_needed(quick_client, sqlite, options):
    result = cli("purge", "--log", sqlite, *options, "--json")
    assert result.status == 2
    assert "exactly one of --before, --id and --group" in json.dumps([result.out, result.err])
