import json
from contextlib import closing

import pytest

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.first_log import RELEASED, first_log
from support.traffic import count_rows

OLD_COLUMNS = {
    "decisions": "decision_id, decided_at, model, version, caller_id, choice, inputs, prediction",
    "outcomes": "decision_id, label, recorded_at",
}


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


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    found = {own: leaf for key, inner in items for own, leaf in leaves(inner, (*path, key)).items()}
    return found | ({(*path, "length"): len(value)} if isinstance(value, list) else {})


def test_the_first_releases_live_figures_keep_their_values(location):
    first_log(location, dump="traffic.sql")
    for name, figures in json.loads((RELEASED / "live.json").read_text()).items():
        then, now = leaves(figures), leaves(breakeven.live(location, name, registry=RELEASED / "models"))
        # Since then, every interval of per-row costs allows for a long tail, and several classes are resampled pooled.
        if name in ("blend", "classes"):
            then = {path: leaf for path, leaf in then.items() if "interval" not in str(path)}
        # The intervals on money and the AUC now allow for a mistake that the sample lacks.
        then = {path: leaf for path, leaf in then.items() if not any(str(key).endswith("_interval") for key in path)}
        close = {path: pytest.approx(leaf, rel=1e-12) for path, leaf in then.items() if isinstance(leaf, float)}
        assert {path: now.get(path, "absent") for path in then} == then | close
