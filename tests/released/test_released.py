import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.processes import cli
from support.traffic import client_of, predictions

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
WITH_HISTORY = sorted(Path(__file__).parent.glob("format-*/with-history"))


def restore(folder, log):
    """Make the folder's log, and return the answers that were stored with it."""
    with closing(sqlite3.connect(log)) as database:
        database.executescript((folder / "log.sql").read_text())
    return json.loads((folder / "answers.json").read_text())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_registry_answers_as_it_did(folder):
    stored = json.loads((folder / "answers.json").read_text())
    for name, answers in stored["models"].items():
        model = breakeven.load(name, registry=folder / "models")
        now, then = pl.DataFrame(model.predict(stored["rows"])["predictions"]), pl.DataFrame(answers["predictions"])
        assert_frame_equal(now.select(then.columns), then, rel_tol=1e-12, abs_tol=0)
        assert model.metrics()["confusion_matrix"]["counts"] == answers["counts"]
        assert f"{name} version 1 is live" in cli("show", "--name", name, "--registry", folder / "models").out


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_log_opens_whole(folder, tmp_path):
    stored = restore(folder, tmp_path / "log.db")
    with closing(DecisionLog(str(tmp_path / "log.db"))) as log:
        assert log.decision(stored["decision"]["decision_id"]).items() >= stored["decision"].items()
    with client_of(folder / "models", log=str(tmp_path / "log.db")) as client:
        for name, reply in stored.get("keyed", {}).items():
            again = client.post(
                f"/models/{name}/predict",
                content=json.dumps({"rows": stored["rows"]}),
                headers={"Idempotency-Key": "k"},
            )
            assert again.json() == reply
            assert client.get(f"/models/{name}/metrics/live").json()["decisions"] == len(stored["rows"])


@pytest.mark.parametrize("folder", WITH_HISTORY, ids=lambda folder: folder.parent.name)
def test_a_released_history_gives_the_same_windows_and_lists(folder, tmp_path):
    stored = restore(folder, tmp_path / "log.db")
    with client_of(folder / "models", log=str(tmp_path / "log.db")) as client:
        answers = predictions(client, stored["rows"])
        assert [client.get(f"/decisions/{a['decision_id']}").json()["inputs"] for a in answers] == stored["inputs"]
    assert [answer["label"] for answer in answers] == stored["labels"]


@pytest.mark.parametrize("folder", WITH_HISTORY, ids=lambda folder: folder.parent.name)
def test_a_released_history_fills_a_new_window(folder, tmp_path):
    stored, registry = restore(folder, tmp_path / "log.db"), shutil.copytree(folder / "models", tmp_path / "models")
    window = 'count(by=country, over="30d")'
    rules = {"rules": {"busy": {"when": f"{window} > 9999", "then": "fraud"}}}
    breakeven.policy(registry=registry, rules=rules, promote=True)
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        for country, cases in stored["cases_by_country"].items():
            [answer] = predictions(client, [stored["rows"][0] | {"id": country, "country": country}])
            assert client.get(f"/decisions/{answer['decision_id']}").json()["inputs"][window] == cases
