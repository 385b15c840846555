import json
from contextlib import closing

import pytest

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.figures import assert_same_estimates
from support.first_log import RELEASED, first_log
from support.traffic import client_of, count_rows

OLD_COLUMNS = {
    "decisions": "decision_id, decided_at, model, version, caller_id, choice, inputs, prediction",
    "outcomes": "decision_id, label, recorded_at",
}
# One case, whose first decision was labelled last.
CONFLICT = """
UPDATE decisions SET caller_id = 'app-1';
DELETE FROM outcomes;
INSERT INTO outcomes SELECT min(decision_id), '"bad"', 2 FROM decisions;
INSERT INTO outcomes SELECT max(decision_id), '"good"', 1 FROM decisions;
"""


def test_the_first_releases_log_is_migrated_whole_and_its_outcomes_go_with_their_decisions(location):
    before = first_log(location, "UPDATE decisions SET caller_id = 'app-1'")
    assert all(before.values())
    with closing(DecisionLog(location)) as log, log._queries.transaction() as connection:
        for name, columns in OLD_COLUMNS.items():
            assert sorted(map(tuple, connection.exec_driver_sql(f"SELECT {columns} FROM {name}"))) == before[name]
    assert breakeven.purge(location, id="app-1") == {"deleted": len(before["decisions"])}
    assert count_rows(location, "outcomes") == 0


def test_blank_ids_of_the_first_release_are_not_one_case(location):
    first_log(location, "UPDATE decisions SET caller_id = ''")
    with closing(DecisionLog(location)) as log:
        assert not [*log.matching("caller_id", [""])]


def test_the_first_releases_live_figures_keep_their_values(location):
    first_log(location, dump="traffic.sql")
    for name, figures in json.loads((RELEASED / "live.json").read_text()).items():
        now = breakeven.live(location, name, registry=RELEASED / "models")
        assert_same_estimates(now, figures)
        assert (now["actual"]["with_outcome"], now["actual"]["cost"]) == (
            figures["rows"],
            pytest.approx(figures["cost"]["total"]),
        )


def test_an_outcome_from_an_older_log_opens_its_history(location):
    decision_id, label, _ = first_log(location)["outcomes"][0]
    other = "good" if json.loads(label) == "bad" else "bad"
    with client_of(RELEASED / "models", log=location, default_model="votes") as client:
        before = client.get(f"/decisions/{decision_id}").json()
        client.post("/outcomes", json={"outcomes": [{"decision_id": decision_id, "label": other}]}).raise_for_status()
        after = client.get(f"/decisions/{decision_id}").json()
    assert before["outcome_history"] == [before["outcome"]]
    assert after["outcome_history"] == [before["outcome"], after["outcome"]]
    assert after["outcome"]["label"] == other


def test_labels_that_an_older_log_left_in_conflict_do_not_flip_when_taken_is_sent(location):
    ids = [row[0] for row in first_log(location, CONFLICT)["decisions"]]
    with client_of(RELEASED / "models", log=location, default_model="votes") as client:
        for taken in ("good", "bad"):
            client.post("/outcomes", json={"outcomes": [{"decision_id": ids[-1], "taken": taken}]}).raise_for_status()
            assert client.get("/metrics/live").json()["actual"]["positives"] == 1
