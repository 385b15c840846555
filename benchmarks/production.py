"""One row a request with the log and four reasons, against the production peer; and what the rest of a policy adds."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import polars as pl

from harness.environments import BENCHMARKS
from harness.load import CONNECTIONS, UNIQUE, Load, one_row_each
from harness.models import built, check_answers, lightgbm_twin, published
from harness.part import run_part
from harness.results import OURS, Comparison, Table, spreads, unzip
from harness.servers import breakeven_server, uvicorn_server
from harness.timing import CLIENT_CORE, alternate, on_cores
from harness.workloads import TARGET

sys.path.append(str(BENCHMARKS.parent / "tests"))
from support.postgres import running_postgres

PEER, KEY = "the production peer", "k" * 64
REASONS, ADVERSE = "/predict?reasons=4", "/predict?reasons=4&adverse_only=true"
# More different requests than a server remembers values, so that each time and each card is read afresh.
REQUESTS = 20_000


def with_times_and_cards(table):
    random = np.random.default_rng(len(table))
    times = (datetime(2026, 1, 1) + timedelta(seconds=int(n)) for n in random.integers(0, 10**7, len(table)))
    cards = [f"card-{n:09}" for n in random.integers(0, 10**6, len(table))]
    ids = [f"case-{n:012x}" for n in random.integers(0, 2**48, len(table))]
    at = [f"{time.isoformat()}Z" for time in times]
    return table.with_columns(at=pl.Series(at), card=pl.Series(cards), id=pl.Series(ids))


def stated_policy(table):
    """Ten derived features, and twenty rules, one with a list of 10,000 cards."""
    numbers = [name for name, kind in table.drop(TARGET).schema.items() if kind.is_numeric()]
    category = next(name for name, kind in table.schema.items() if kind == pl.String)
    pairs = [(numbers[at % len(numbers)], numbers[(at + 1) % len(numbers)]) for at in range(18)]
    derive = [f"ratio_{at} = log(1 + abs({a})) / (1 + abs({b}))" for at, (a, b) in enumerate(pairs[:8])]
    conditions = [f"{a} > {table[a].quantile(0.99)} and {b} < {table[b].quantile(0.2)}" for a, b in pairs]
    conditions += [f"{category} == '{table[category][0]}' and night and probability > 0.1"]
    conditions += [f"card in {[f'card-{n:09}' for n in range(0, 10**6, 100)]}"]
    rules = {f"rule_{at}": {"when": when, "then": 1, "text": "Against policy"} for at, when in enumerate(conditions)}
    return {"derive": [*derive, "night = hour(at) < 6", "weekend = weekday(at) >= 6"], "rules": {"rules": rules}}


def contributions(load):
    return [[reason["contribution"] for reason in reply["predictions"][0]["reasons"]] for reply in load.replies(50)]


def pairs(workload, folder, postgres, stack):
    """By the work and what it is set against: a Load for each of the two. All serve the same trees."""
    table, sample = with_times_and_cards(workload.table()), with_times_and_cards(workload.sample(REQUESTS))
    bodies, policy = one_row_each(sample.drop(TARGET).to_dicts()), stated_policy(workload.table())
    roles = {"id": "id", "ignore": ["card", "at"], "keep": workload.table().drop(TARGET).columns}
    plain = published(lightgbm_twin(workload, table, **roles), folder / "plain")
    stated = published(lightgbm_twin(workload, table, **roles, **policy, explore=0.05), folder / "stated")

    def served(registry, path, *options, **more):
        return Load(stack.enter_context(breakeven_server(registry, *options, **more)), bodies, path)

    def with_everything(log):
        load = served(stated, REASONS, "--log", log, env={"BREAKEVEN_API_KEYS": KEY})
        return replace(load, headers={"Authorization": f"Bearer {KEY}", "Idempotency-Key": UNIQUE})

    ours = served(plain, REASONS, "--log", folder / "plain.db")
    server = uvicorn_server("production", built(workload, "booster"), PEER_LOG=str(folder / "peer.db"))
    peer = Load(stack.enter_context(server), bodies, REASONS)
    check_answers(PEER, peer.probabilities(), ours.probabilities(), float32=True)
    check_answers(PEER, contributions(peer), contributions(ours))
    everything = "The same with a key, rules, derived features, exploration and an idempotency key"
    return {
        ("One row with the log and four reasons", PEER): (ours, peer),
        ("The same, with reasons for adverse decisions only", f"{PEER}, doing likewise"): (
            replace(ours, path=ADVERSE),
            replace(peer, path=ADVERSE),
        ),
        (everything, "without them"): (with_everything(folder / "stated.db"), ours),
        ("All that on PostgreSQL", "without them, on PostgreSQL"): (
            with_everything(postgres.new_database()),
            served(plain, REASONS, "--log", postgres.new_database()),
        ),
        ("One bare row with ten derived features and twenty rules", "without them"): (
            served(stated, "/predict"),
            served(plain, "/predict"),
        ),
    }


def measure(plan):
    comparisons, rates = {}, Table("Rows a second. PostgreSQL shares the client's core.")
    for workload in plan.workloads:
        with ExitStack() as stack:
            with on_cores(CLIENT_CORE):
                postgres = stack.enter_context(running_postgres())
            for (work, against), loads in pairs(workload, plan.folder / workload.name, postgres, stack).items():
                for connections in (CONNECTIONS, 1):
                    turns = [partial(load.concurrently, connections=connections) for load in loads]
                    measured = unzip(alternate(dict(zip((OURS, "Other"), turns, strict=True)), plan.rounds))[0]
                    name = f"{work}, {connections} connection{'s' * (connections > 1)}"
                    comparison = comparisons.setdefault(name, Comparison(name, against))
                    comparison.record(workload.name, measured[OURS], measured["Other"])
                    rates.add(Workload=workload.name, Work=name, **spreads(measured))
                    if against != PEER or connections == 1:
                        continue
                    half_loads = {
                        side: partial(load.p99_at, np.median(measured[side]) / 2)
                        for side, load in zip(measured, loads, strict=True)
                    }
                    tails, name = alternate(half_loads, plan.rounds), "That row's p99, at half of each side's full load"
                    comparison = comparisons.setdefault(name, Comparison(name, against, "ms", lower_is_better=True))
                    comparison.record(workload.name, *tails.values(), scale=1000)
    return comparisons.values(), [rates]


if __name__ == "__main__":
    run_part(measure, __doc__)
