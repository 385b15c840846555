import json
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import breakeven
from breakeven.monitoring.log import DecisionLog
from support.processes import cli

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
    decision = json.loads((folder / "answers.json").read_text())["decision"]
    with closing(DecisionLog(str(tmp_path / "log.db"))) as log:
        assert log.decision(decision["decision_id"]).items() >= decision.items()
