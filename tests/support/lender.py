"""Logs of the simulated lender, with whichever outcomes a test wants recorded."""

import time
from contextlib import closing
from functools import partial
from itertools import repeat

import numpy as np

from breakeven.cli.simulation import SHIFT, applicants
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import DecisionIds, log_entries, logged_ids
from breakeven.log.storage.lottery import Lottery

LENDER = {"target": "outcome", "positive": "default", "id": "loan", "time": "applied_at", "audit": "region"}


def loans_between(oldest, newest, count, seed=1):
    """Ages are in days, and none is after the shift."""
    ages = np.linspace(oldest, newest, count) + SHIFT
    return applicants(np.random.default_rng(seed), time.time() + SHIFT * 86_400, ages, f"s{seed}")


def play(model, cases, log, heard=lambda choice, outcome: True):
    """Gives what was answered. A case's outcome is recorded if it is `heard`."""
    target = model.provenance.spec.target
    batch = model.encode(cases.drop(target).to_dicts())
    draw = partial(Lottery(b"tests").draw, model.name, logged_ids(model, batch))
    draw = draw if model.policy.feedback.explore else None
    made = model.predictions(batch, decision_ids=DecisionIds().take(len(batch)), draw=draw)
    entries = log_entries(model, made, repeat((None, "test", None)), live=True)
    with closing(DecisionLog(str(log), create=True)) as decisions:
        decisions.append(entries)
        pairs = zip(entries, cases[target], strict=True)
        decisions.label({entry.decision_id: outcome for entry, outcome in pairs if heard(entry.choice, outcome)})
    return np.array([entry.choice for entry in entries])
