"""Lists: the command, the routes, and the rules that read them."""

import shutil
import time

import polars as pl
import pytest

import breakeven
from breakeven.api.serving.reload import refresh
from breakeven.log import lists
from support.payments import QUICK, payments
from support.processes import cli
from support.traffic import client_of, predictions

ROW = {"card": "Card-1", "shop": 100, "amount": 30.0, "country": "DE"}
RULES = {
    "stolen": {"when": 'card in list("stolen")', "then": "fraud"},
    "shops": {"when": 'shop in list("shops")', "then": "fraud"},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("registry")
    breakeven.train(payments(), **QUICK, ignore="card", name="cards", registry=path)
    breakeven.policy(registry=path, rules={"rules": RULES}, promote=True)
    return path


def ruled(client, *rows):
    return [prediction.get("rule") for prediction in predictions(client, [ROW | row for row in rows])]


def test_a_version_is_served_once_its_lists_exist_and_sees_each_change_at_once(
    trained, location, tmp_path, monkeypatch
):
    registry = shutil.copytree(trained, tmp_path / "models")
    assert cli("lists", "add", "stolen", "Card-1", "--log", location).status == 0
    with client_of(registry, log=location) as client:
        assert "lists add shops" in client.get("/models").json()["failing"]["cards"]
        assert client.post("/lists/shops", json={"add": [101], "expires": "1h"}).json()["entries"] == 1
        refresh(client.app.worker.models)
        rows = {}, {"card": "card-1"}, {"card": None}, {"card": "\0", "shop": 101.0}
        assert ruled(client, *rows) == ["stolen", None, None, "shops"]
        [blocked] = predictions(client, [ROW])

        assert cli("lists", "remove", "stolen", "Card-1", "--log", location, "--json").json()["removed"] == 1
        assert ruled(client, {}) == [None]
        stored = client.get(f"/decisions/{blocked['decision_id']}?reasons=1").json()
        assert stored["inputs"]['card in list("stolen")'] == 1

        later = time.time() + 3601
        monkeypatch.setattr(lists.time, "time", lambda: later)
        assert ruled(client, {"shop": 101}) == [None]
        assert client.get("/lists").json() == {
            "lists": [{"name": "shops", "entries": 0}, {"name": "stolen", "entries": 0}]
        }


def test_score_reads_lists_from_the_log(trained, sqlite, tmp_path):
    (frame := payments(200)).write_csv(file := tmp_path / "payments.csv")
    output = tmp_path / "scored.csv"
    score = "score", file, "--output", output, "--registry", trained
    assert "count as empty" in cli(*score).out
    assert pl.read_csv(output)["rule"].count() == 0
    cli("lists", "add", "stolen", frame["card"][0], "--log", sqlite)
    assert "no list 'shops'" in cli(*score, "--log", sqlite).err
    cli("lists", "add", "shops", "--log", sqlite)
    assert cli(*score, "--log", sqlite).status == 0
    assert pl.read_csv(output)["rule"].is_not_null().equals(frame["card"] == frame["card"][0])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (b'\xef\xbb\xbf00501\r\n\r\n B \r\n"c,d"\r\nNA', [], "00501\nB\nNA\nc,d\n"),
        (b"note;card\nlost;00501\nstolen;7\n", ["--column", "Card"], "00501\n7\n"),
        (b"a\nb,c\n", [], "line 2 of"),
        (b"4.11111E+15\n", [], "a spreadsheet has rounded"),
        ("a\nb\n".encode("utf-16"), [], "not UTF-8"),
    ],
)
def test_a_file_is_read_whole_or_refused(content, options, expected, sqlite, tmp_path):
    (file := tmp_path / "cards.csv").write_bytes(content)
    added = cli("lists", "add", "stolen", "--file", file, *options, "--log", sqlite)
    if expected.endswith("\n"):
        assert cli("lists", "show", "stolen", "--log", sqlite).out == expected
    else:
        assert (added.status, expected in added.err) == (2, True)


def test_the_routes_need_a_full_key_and_refuse_what_a_list_cannot_hold(shared_registry, sqlite, monkeypatch):
    monkeypatch.setattr(lists, "MOST_ENTRIES", 3)
    with client_of(shared_registry, log=sqlite, api_keys=["full"], predict_keys=["predict"]) as client:
        assert client.get("/lists", headers={"Authorization": "Bearer predict"}).status_code == 403
        client.headers["Authorization"] = "Bearer full"
        assert client.post("/lists/a", json={"add": ["x", "y", "z"]}).json()["added"] == 3
        for name, body, status in (
            ("a", {"add": ["w"]}, 413),
            ("a", {"add": ["w"], "remove": ["x"]}, 200),
            ("a", {"add": ["y"], "remove": ["y"]}, 422),
            ("a", {"add": ["y"], "expires": "6m"}, 422),
            ("a", {"add": [None]}, 422),
            ("a", {"add": ["line\n"]}, 422),
            ("a", {"values": []}, 422),
            ("a b", {"add": []}, 422),
            ("b", {"remove": ["x"]}, 404),
        ):
            assert client.post(f"/lists/{name}", json=body).status_code == status, body
        page = client.get("/lists/a?after=w&limit=1").json()
        assert page == {"name": "a", "entries": 3, "values": [{"value": "y", "expires": None}]}
