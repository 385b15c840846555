from contextlib import closing

import breakeven
from breakeven.monitoring.log import DecisionLog
from support.first_log import first_log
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
