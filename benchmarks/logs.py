"""What the decision log takes, in time and in space, on each database."""

import sys
from contextlib import ExitStack

from sqlalchemy import NullPool, create_engine, text

from harness.environments import BENCHMARKS
from harness.load import CONNECTIONS, Load, as_json, one_row_each
from harness.models import published, twin
from harness.part import run_part
from harness.results import Table, figure, spread, unzip
from harness.servers import breakeven_server
from harness.timing import CLIENT_CORE, alternate, on_cores
from harness.workloads import TARGET

sys.path.append(str(BENCHMARKS.parent / "tests"))
from support.postgres import running_postgres

BATCH = 1000
SIZES = {
    "SQLite": "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
    "PostgreSQL": "SELECT pg_total_relation_size('decisions')",
}


def bytes_a_decision(database, log):
    url = f"sqlite:///{log}" if database == "SQLite" else log.replace("postgresql:", "postgresql+psycopg:")
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return connection.scalar(text(SIZES[database])) / connection.scalar(text("SELECT count(*) FROM decisions"))


def measure(plan):
    workload = plan.workloads[0]
    registry, rows = published(twin(workload), plan.folder / "models"), workload.sample(BATCH).drop(TARGET).to_dicts()
    table = Table(f"The log on {workload.name}, one worker: rows a second. PostgreSQL shares the client's core.")
    with ExitStack() as stack:
        with on_cores(CLIENT_CORE):
            postgres = stack.enter_context(running_postgres())
        logs = {"SQLite": plan.folder / "decisions.db", "PostgreSQL": postgres.new_database()}
        turns = {}
        for database, log in logs.items():
            server = stack.enter_context(breakeven_server(registry, "--log", log))
            turns[database, 1] = Load(server, one_row_each(rows)).concurrently
            turns[database, BATCH] = Load(server, [as_json({"rows": rows})]).in_turn
        rates = unzip(alternate(turns, plan.rounds))[0]
        for database, log in logs.items():
            cells = {
                f"One row a request, {CONNECTIONS} connections": spread(rates[database, 1]),
                f"{BATCH:,} rows a request": spread(rates[database, BATCH], BATCH),
                "Bytes a decision": figure(bytes_a_decision(database, log)),
            }
            table.add(Database=database, **cells)
    return [], [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
