"""Logs of the simulated lender, with whichever outcomes a test wants recorded."""

import json
import re
import time
from contextlib import closing
from functools import partial
from html import unescape
from itertools import repeat

import numpy as np
import polars as pl

from breakeven.cli.simulation import SHIFT, applicants
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import DecisionIds, OutcomeEntry, log_entries, logged_ids
from breakeven.log.storage.lottery import Lottery

LENDER = {"target": "outcome", "positive": "default", "id": "loan", "time": "applied_at", "audit": "region"}


def loans_between(oldest, newest, count, seed=1):
    """Ages are in days, and none is after the shift."""
    ages = np.linspace(oldest, newest, count) + SHIFT
    return applicants(np.random.default_rng(seed), time.time() + SHIFT * 86_400, ages, f"s{seed}")


def worsened(cases, share=0.2):
    """The cases, with this share of them made to default."""
    extra = np.random.default_rng(0).random(len(cases)) < share
    return cases.with_columns(outcome=pl.when(pl.Series(extra)).then(pl.lit("default")).otherwise("outcome"))


def booked(choice, outcome):
    return choice == "repaid"


def defaults(choice, outcome):
    return (choice, outcome) == ("repaid", "default")


def nothing(choice, outcome):
    return False


def words(page):
    """The text of an HTML page."""
    return " ".join(unescape(re.sub(r"<style.*?</style>|<svg.*?</svg>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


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
        heard_of = ((entry, outcome) for entry, outcome in pairs if heard(entry.choice, outcome))
        decisions.record([OutcomeEntry(entry.decision_id, json.dumps(outcome)) for entry, outcome in heard_of])
    return np.array([entry.choice for entry in entries])
