"""Simulated card payments, and windows by brute force, which shares no code with the service."""

import math
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

START, HOUR, DAY = datetime(2025, 1, 1), 3600, 86_400
PAYMENTS = {"target": "outcome", "positive": "fraud", "time": "at", "cost_fp": 5, "cost_fn": "amount"}
QUICK = PAYMENTS | {"model": "logistic", "folds": 2, "id": "id", "label_delay": "2d"}


def amount(case):
    return case["amount"]


def is_fraud(case):
    return None if case["outcome"] is None else float(case["outcome"] == "fraud")


# By name: the formula, and for brute force its function, value, keys, seconds and delay.
WINDOWS = {
    "n": ('count(by=card, over="1h")', "count", None, ["card"], HOUR, 0),
    "spent": ('sum(amount, by=card, over="1d")', "sum", amount, ["card"], DAY, 0),
    "usual": ('mean(amount, by=card, over="3d")', "mean", amount, ["card"], 3 * DAY, 0),
    "least": ('min(amount, by=card, over="1d")', "min", amount, ["card"], DAY, 0),
    "most": ('max(amount, by=shop, over="1h")', "max", amount, ["shop"], HOUR, 0),
    "shops": ('distinct(shop, by=card, over="3d")', "distinct", lambda case: case["shop"], ["card"], 3 * DAY, 0),
    "where": ('last(country, by=card, over="3d")', "last", lambda case: case["country"], ["card"], 3 * DAY, 0),
    "gap": ('seconds_since_last(by=card, over="1d")', "gap", lambda case: case["at"], ["card"], DAY, 0),
    "small": (
        'sum(amount < 20, by=[card, shop], over="1d")',
        *("sum", lambda case: case["amount"] < 20, ["card", "shop"], DAY, 0),
    ),
    "bad": ('mean(outcome == "fraud", by=shop, over="3d")', "mean", is_fraud, ["shop"], 3 * DAY, 2 * DAY),
    "was_bad": ('last(outcome == "fraud", by=card, over="3d")', "last", is_fraud, ["card"], 3 * DAY, 2 * DAY),
}
DERIVE = {name: window[0] for name, window in WINDOWS.items()}


def payments(rows=1500, days=30, cards=120, seed=0):
    """Payments in order of time, on whole minutes so that some tie. Fraud comes in bursts on one card."""
    random = np.random.default_rng(seed)
    bursts = rows // 40
    fraud = np.arange(rows) < 4 * bursts
    minutes, card = random.integers(0, days * 1440, rows), random.integers(0, cards, rows)
    minutes[fraud] = np.repeat(minutes[:bursts], 4) + random.integers(0, 40, 4 * bursts)
    card[fraud] = np.repeat(card[:bursts], 4)
    frame = pl.DataFrame(
        {
            "at": [START + timedelta(minutes=int(minute)) for minute in minutes],
            "card": [f"card-{number}" for number in card],
            "shop": random.integers(100, 112, rows),
            "amount": (random.lognormal(3.5, 0.8, rows) * np.where(fraud, 1.5, 1)).round(2),
            "country": random.choice(np.array(["DE", "FR", "US", None]), rows, p=[0.6, 0.2, 0.1, 0.1]).tolist(),
            "outcome": np.where(fraud, "fraud", "genuine"),
        }
    )
    return frame.sort("at").with_columns(id=pl.format("p{}", pl.int_range(pl.len())))


def window_by_hand(name, case, others):
    """One of `WINDOWS` for a case, given the other cases' entries in order of their first arrival."""
    _, function, value, keys, seconds, delay = WINDOWS[name]
    if any(case[key] is None for key in keys):
        return None
    end = case["at"] - timedelta(seconds=delay)
    start = end - timedelta(seconds=seconds)
    inside = [
        other
        for other in others
        if start < other["at"] <= end and all(str(other[key]).lower() == str(case[key]).lower() for key in keys)
    ]
    if function == "count":
        return len(inside)
    values = [v for other in sorted(inside, key=lambda other: other["at"]) if (v := value(other)) is not None]
    if function in ("sum", "distinct"):
        return math.fsum(values) if function == "sum" else len(set(values))
    if not values or function in ("last", "gap"):
        return None if not values else values[-1] if function == "last" else (case["at"] - values[-1]).total_seconds()
    return {"mean": math.fsum(values) / len(values), "min": min(values), "max": max(values)}[function]


def table_by_hand(frame, names=tuple(WINDOWS)):
    """Each row's windows, in the frame's order. Rows arrive in order of time, and an id has one entry."""
    rows, entries, results = frame.to_dicts(), {}, {}
    for index in sorted(range(len(rows)), key=lambda index: rows[index]["at"]):
        row = rows[index]
        case = row.get("id") or index
        others = [entry for other, entry in entries.items() if other != case]
        results[index] = {name: window_by_hand(name, row, others) for name in names}
        first = entries.get(case, row)
        entries[case] = row | {"at": first["at"], "outcome": row["outcome"] or first["outcome"]}
    return [results[index] for index in range(len(rows))]


def approximately(rows):
    return [{name: pytest.approx(v, rel=1e-12) if type(v) is float else v for name, v in row.items()} for row in rows]
