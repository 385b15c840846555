import numpy as np
import polars as pl
import pytest

import breakeven
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import applicants, client_of, labels_of, report


def shifted(frame, seed=0):
    """The risk moves to the owners."""
    bad = np.random.default_rng(seed).random(len(frame)) < np.where(frame["owner"], 0.6, 0.03)
    return frame.with_columns(status=pl.Series(np.where(bad, "bad", "good")))


@pytest.fixture
def registry(tmp_path):
    breakeven.train(loans(), **LOANS, name="loans", model="logistic", folds=2, registry=tmp_path / "models")
    return tmp_path / "models"


def test_a_table_is_learned_with_the_live_policy_and_promoted_only_if_cheaper(registry, tmp_path):
    live = breakeven.policy(registry=registry, cost_fp=0.3, explore=0.1, promote=True)
    loans(seed=1).write_csv(tmp_path / "same.csv")
    shown = cli("retrain", tmp_path / "same.csv", "--promote", "--registry", registry).out
    assert "version 2 stays live" in " ".join(shown.split())
    result = breakeven.retrain(shifted(loans(seed=2)), promote=True, registry=registry)
    assert (result.promoted, breakeven.load(registry=registry).version) == (True, 4)
    assert (result.model.policy.threshold, result.model.policy.feedback) == (
        pytest.approx(0.3 / 1.3),
        live.policy.feedback,
    )
    assert result.comparison["rows"] == len(result.model.evidence.test)


def test_a_logged_field_is_no_leak_however_well_it_predicts(registry, tmp_path):
    frame, log = applicants(600), str(tmp_path / "log.db")
    frame = frame.with_columns(status=pl.when("owner").then(pl.lit("bad")).otherwise(pl.lit("good")))
    with client_of(registry, log=log) as client:
        labels_of(client, frame)
        report(client, frame)
    assert breakeven.retrain(log=log, registry=registry).model.metrics()["auc"] == 1


def test_the_logs_cases_before_a_shift_are_left_out_and_the_latest_are_the_test(registry, tmp_path):
    frame, log = pl.concat([applicants(1000), shifted(applicants(1000, seed=2))]), str(tmp_path / "log.db")
    with client_of(registry, log=log) as client:
        labels_of(client, frame)
        report(client, frame)
    result = breakeven.retrain(log=log, registry=registry)
    record = result.model.provenance
    assert record.training_rows + record.test_rows == pytest.approx(1000, abs=60)
    assert result.model.evidence.test.classes.tolist() == (frame["status"] == "bad").tail(record.test_rows).to_list()
    assert (result.comparison["cheaper"], result.promoted) == ("candidate", False)
    everything = breakeven.retrain(loans(300, seed=7), log=log, since="1d", registry=registry).model.provenance
    assert everything.training_rows + everything.test_rows == 2300
