"""What ten derived features and twenty rules, one with a list of 10,000 cards, do to one-row requests."""

from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import polars as pl

import breakeven
from harness.load import CONNECTIONS, Load, one_row_each
from harness.part import run_part
from harness.results import Table, Target, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate
from harness.workloads import TARGET

PLAIN, STATED = "Neither", "Derived features and rules"
# More different requests than a server remembers values, so that each time and each card is read afresh.
REQUESTS = 20_000


def with_times_and_cards(table):
    random = np.random.default_rng(len(table))
    times = (datetime(2026, 1, 1) + timedelta(seconds=int(n)) for n in random.integers(0, 10**7, len(table)))
    cards = [f"card-{n:09}" for n in random.integers(0, 10**6, len(table))]
    return table.with_columns(at=pl.Series([f"{time.isoformat()}Z" for time in times]), card=pl.Series(cards))


def stated_policy(table):
    numbers = [name for name, kind in table.drop(TARGET).schema.items() if kind.is_numeric()]
    category = next(name for name, kind in table.schema.items() if kind == pl.String)
    pairs = [(numbers[at % len(numbers)], numbers[(at + 1) % len(numbers)]) for at in range(18)]
    derive = [f"ratio_{at} = log(1 + abs({a})) / (1 + abs({b}))" for at, (a, b) in enumerate(pairs[:8])]
    conditions = [f"{a} > {table[a].quantile(0.99)} and {b} < {table[b].quantile(0.2)}" for a, b in pairs]
    conditions += [f"{category} == '{table[category][0]}' and night and probability > 0.1"]
    conditions += [f"card in {[f'card-{n:09}' for n in range(0, 10**6, 100)]}"]
    rules = {f"rule_{at}": {"when": when, "then": 1, "text": "Against policy"} for at, when in enumerate(conditions)}
    return {"derive": [*derive, "night = hour(at) < 6", "weekend = weekday(at) >= 6"], "rules": {"rules": rules}}


def measure(plan):
    target = Target("HTTP, one row a request, ten derived features and twenty rules", "neither", 0.85)
    rates = Table("The same requests to a model trained without them and with them: rows a second.")
    for workload in plan.pair:
        table = with_times_and_cards(workload.table())
        bodies = one_row_each(with_times_and_cards(workload.sample(REQUESTS)).drop(TARGET).to_dicts())
        with ExitStack() as stack:
            loads = {}
            for side, options in {PLAIN: {}, STATED: stated_policy(table)}.items():
                registry = plan.folder / workload.name / str(len(loads))
                terms = {"target": TARGET, "positive": 1, "cost_fp": 1, "cost_fn": 4, "ignore": "card"}
                breakeven.train(table, **terms, **options, model="boosting", folds=1, registry=registry)
                loads[side] = Load(stack.enter_context(breakeven_server(registry)), bodies)
            for connections in (1, CONNECTIONS):
                sides = {side: partial(load.concurrently, connections=connections) for side, load in loads.items()}
                measured = unzip(alternate(sides, 2 * plan.rounds))[0]
                target.record(f"{workload.name}, {connections} connection(s)", measured[STATED], measured[PLAIN])
                rates.add(Workload=workload.name, Connections=connections, **spreads(measured))
    return [target], [rates]


if __name__ == "__main__":
    run_part(measure, __doc__)
