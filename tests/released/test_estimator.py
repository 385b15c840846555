"""A stored `estimator.joblib` names the modules of its own release, some of which have moved since."""

import json
from pathlib import Path

import joblib
import polars as pl
import pytest

FOLDER = Path(__file__).parent / "estimator-0.2.0"


def test_a_released_estimator_answers_as_it_did():
    stored, estimator = json.loads((FOLDER / "answers.json").read_text()), joblib.load(FOLDER / "estimator.joblib")
    rows = pl.DataFrame(stored["rows"])
    assert estimator.predict_proba(rows)[:, 1] == pytest.approx(stored["probabilities"], rel=1e-12)
    assert estimator.predict(rows).tolist() == stored["labels"]
