"""Simulation of a lender's last eight months, written to a new registry and decision log.

Only defaults are reported, and late. Midway, brokers start to send more applicants, and far riskier ones.
"""

import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import DecisionIds, OutcomeEntry, log_entries, logged_ids
from breakeven.log.storage.lottery import Lottery
from breakeven.model.model import Model
from breakeven.registry.history import read_release, write_release
from breakeven.registry.releases import promote, rollback

NAME = "simulated_loans"
DAY = 86_400
# In days before now.
START, CANARY_START, CANARY_END, SHIFT = 240, 200, 179, 130
DELAY_DAYS, CASES_A_DAY, CANARY_SHARE = 30, 100, 0.2


def simulate(registry: Path, log: Path) -> int:
    """Create the registry and the log, neither of which may exist yet, and return the number of cases decided."""
    from breakeven.training.revise import policy
    from breakeven.training.train import train

    now, random = time.time(), np.random.default_rng(0)
    first = train(
        applicants(random, now, np.linspace(START + 200, START, 8000), "past"),
        name=NAME,
        registry=registry,
        target="outcome",
        positive="default",
        cost_fp="0.1 * amount",
        cost_fn="0.6 * amount",
        id="loan",
        time="applied_at",
        audit="region",
        label_delay=f"{DELAY_DAYS}d",
        assume="repaid",
        explore=0.1,
        model="logistic",
    )
    second = policy(NAME, registry=registry, threshold=0.18)
    promote(NAME, version=second.version, share=CANARY_SHARE, reason="try a higher cutoff", registry=registry)
    rollback(NAME, reason="the trial is over", registry=registry)
    _backdate_releases(registry, [now - days * DAY for days in (START, CANARY_START, CANARY_END)])

    ages = np.linspace(START, 0, START * CASES_A_DAY, endpoint=False)
    reported = ages > random.uniform(5, DELAY_DAYS, len(ages))
    cases = applicants(random, now, ages, "loan").with_columns(reported=reported)
    canary = (ages < CANARY_START) & (ages > CANARY_END) & (random.random(len(ages)) < CANARY_SHARE)
    with closing(DecisionLog(str(log), create=True, timeout=600)) as decisions:
        _decide_and_log(first, cases.filter(~canary), decisions)
        _decide_and_log(second, cases.filter(canary), decisions)
    return len(cases)


def applicants(random: np.random.Generator, now: float, ages: Floats, prefix: str) -> pl.DataFrame:
    """Generate an applicant for each of `ages`, in days before `now`, with the outcome that a loan would have."""
    count, shifted = len(ages), ages < SHIFT
    broker = random.random(count) < np.where(shifted, 0.35, 0.12)
    amount, income = random.lognormal(8, 0.4, count).round(-1), random.lognormal(10.6, 0.35, count).round(-2)
    debt_ratio, late_payments = random.beta(2, 5, count).round(3), random.poisson(0.5, count)
    risk = -4.9 + 5 * debt_ratio + 0.9 * late_payments + 0.6 * np.log(amount / 3000) - 1.2 * np.log(income / 40_000)
    risk += broker * np.where(shifted, 2.6, 0.2)
    return pl.DataFrame(
        {
            "loan": [f"{prefix}-{number}" for number in range(count)],
            "applied_at": np.datetime_as_string((now - ages * DAY).astype("datetime64[s]"), timezone="UTC"),
            "amount": amount,
            "income": income,
            "debt_ratio": debt_ratio,
            "late_payments": late_payments,
            "channel": np.where(broker, "broker", random.choice(["branch", "online"], count)),
            "region": random.choice(["north", "south", "west"], count),
            "outcome": np.where(random.random(count) < 1 / (1 + np.exp(-risk)), "default", "repaid"),
        }
    )


def _decide_and_log(model: Model, cases: pl.DataFrame, log: DecisionLog) -> None:
    """Decide and log cases as a server does, then record the reported defaults. A fixed key makes runs repeatable."""
    batch = model.encode(cases.drop("outcome", "reported").to_dicts())
    draw = partial(Lottery(b"simulated").draw, model.name, logged_ids(model, batch))
    predictions = model.predictions(batch, decision_ids=DecisionIds().take(len(batch)), draw=draw)
    log.append(entries := log_entries(model, predictions, repeat((None, "simulated", None)), live=True))
    reports = zip(entries, (cases["outcome"] == "default") & cases["reported"], strict=True)
    defaults = (entry for entry, reported in reports if reported and entry.choice == "repaid")
    log.record([OutcomeEntry(entry.decision_id, '"default"') for entry in defaults])


def _backdate_releases(registry: Path, times: list[float]) -> None:
    for file, seconds in zip(sorted((registry / NAME / "history").iterdir()), times, strict=True):
        moment = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
        file.write_bytes(write_release(replace(read_release(file.read_bytes()), at=moment, by="the simulation")))
