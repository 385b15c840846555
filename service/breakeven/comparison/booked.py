"""Compare a retrained version with the live one where only booked loans have outcomes."""

from dataclasses import replace
from typing import TypedDict

import numpy as np
import polars as pl

from breakeven.comparison.pairs import Comparison, Pair, trained_on
from breakeven.errors import InputError
from breakeven.evaluation.difference import bad_class, cost_difference, swap_sets
from breakeven.evaluation.metrics import measure_model
from breakeven.stats.delong import auc_difference

_BY_HAND = "A laxer model cannot win on real outcomes, so whether to release it is your judgement"


class PeriodDecisions(TypedDict):
    """How the two versions decide all the cases of the test period, with or without an outcome."""

    cases: int
    changed: int
    baseline_approves: float
    candidate_approves: float


class BookedComparison(Comparison):
    """A comparison on the test cases that the baseline approves, all with real outcomes.

    `unknown` counts the other cases of the test period that the candidate treats more leniently. No outcome shows what
    that costs, so it is in no figure.
    """

    unknown: int
    bad_rows: int
    period: PeriodDecisions


def compare_booked(pair: Pair, frame: pl.DataFrame, *, has_declines: bool) -> BookedComparison:
    """Compare on the candidate's test rows of `frame`. With `has_declines`, `frame` is in time order.

    The candidate wins only if it is cheaper on real outcomes, and by more than the baseline expects its unknown cases
    to cost. An override, which was declined but booked, is left out: overrides are not a random sample.
    """
    old, new = pair
    test, costs, favourable = new.evidence.test, new.policy.costs, new.policy.favourable
    assert test.positions is not None
    period = np.arange(test.positions.min(), len(frame)) if has_declines else test.positions
    period = period[~pair.refused([model.encode(frame[period]) for model in pair])]
    old_batch, new_batch = (model.encode(frame[period]) for model in pair)
    before, after = old.decide(old_batch), new.decide(new_batch)
    approved = before.actions == favourable

    scores = test.take(np.flatnonzero(np.isin(test.positions, period[approved])))
    rows = np.flatnonzero(approved & np.isin(period, test.positions))
    ids = frame[old.schema.identifier][period[rows]] if old.schema.identifier else None
    unseen = np.flatnonzero(~trained_on(old, old_batch.matrix[rows], scores.classes, ids))
    if not len(rows := rows[unseen]):
        raise InputError(f"version {new.version} is stored, but no booked test case is new to version {old.version}")
    sides = [replace(scores.take(unseen), probabilities=decided.probabilities[rows]) for decided in (before, after)]
    actions = before.actions[rows], after.actions[rows]
    verdict, swaps = cost_difference(sides[1], costs, *actions), swap_sets(sides[1], costs, *actions, favourable)

    index, amounts = np.arange(len(period)), np.ascontiguousarray(new_batch.values[:, : len(costs.columns)])
    costs_by_class = (costs.if_class(actual, amounts) for actual in (0, 1))
    gaps = [by_action[index, after.actions] - by_action[index, before.actions] for by_action in costs_by_class]
    bad = bad_class(test, costs, favourable)
    unknown, risk = ~approved & (gaps[bad] > 0), before.probabilities[:, 0]
    expected = float(((1 - risk) * gaps[0] + risk * gaps[1])[unknown].sum())
    withheld = None
    if unknown.any() and (verdict["cheaper"] != "candidate" or verdict["difference"]["total"] + expected >= 0):
        withheld = f"{unknown.sum():,} cases on which the new version is laxer have no outcome to judge by. {_BY_HAND}"
    remark = "these figures rest on real outcomes alone: those of the booked test cases that the live version approves"
    if unknown.any() and not withheld:
        remark += f". They leave out {unknown.sum():,} other cases on which the new version is laxer"
    elif not withheld and not verdict["changed"]:
        remark += f". {_BY_HAND}"
    old_figures, new_figures = (
        measure_model(side, taken, costs, new.classes, model.policy.threshold)
        for model, side, taken in zip(pair, sides, actions, strict=True)
    )
    return {
        "model": new.name,
        "rows": len(rows),
        "costs": costs.describe(new.classes),
        "baseline": {"version": old.version, **old_figures},
        "candidate": {"version": new.version, **new_figures},
        **verdict,
        "swap_in": None,
        "swap_out": swaps["swap_out"],
        "auc_difference": auc_difference(*sides),
        "cheaper": None if withheld else verdict["cheaper"],
        "unknown": int(unknown.sum()),
        "bad_rows": int((sides[1].classes == bad).sum()),
        "period": {
            "cases": len(period),
            "changed": int((before.actions != after.actions).sum()),
            "baseline_approves": float(approved.mean()),
            "candidate_approves": float((after.actions == favourable).mean()),
        },
        "withheld": withheld,
        "remarks": [remark],
    }
