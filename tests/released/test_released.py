import json
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.processes import cli
from support.traffic import client_of

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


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
    with closing(sqlite3.connect(tmp_path / "log.db")) as database:
        database.executescript((folder / "log.sql").read_text())
    stored = json.loads((folder / "answers.json").read_text())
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
