"""Two versions on the logged cases. The log holds the inputs and a version is deterministic, so they are replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Self, TypedDict, cast

import numpy as np
import polars as pl
from msgspec import Meta

from breakeven.comparison.pairs import REFUSED, Comparison, Pair, Side, learned_by, unrecognised
from breakeven.comparison.selection_bias import WAY_OUT
from breakeven.compiled import Bools, Floats, Ints
from breakeven.errors import InputError, NotFoundError, RowError, option
from breakeven.evaluation.difference import (
    NO_SWAPS,
    Swaps,
    Verdict,
    cost_difference,
    explored_weight,
    swap_sets,
    verdict_on,
)
from breakeven.evaluation.figures import ModelFigures
from breakeven.evaluation.metrics import measure_model
from breakeven.features.batch import Batch
from breakeven.features.labels import Label
from breakeven.features.schema import ColumnKind
from breakeven.features.text import fold
from breakeven.log.cases import CaseLog
from breakeven.log.coverage import Coverage
from breakeven.log.decoded import logged_classes, logged_columns, logged_groups
from breakeven.log.periods import Period
from breakeven.log.tabulate import field_table
from breakeven.model.model import Model
from breakeven.monitoring.customers import units_of
from breakeven.monitoring.live.metrics import without_rows
from breakeven.options.terms import Terms
from breakeven.policies.costs import Costs
from breakeven.stats.rates import confusion
from breakeven.stats.scores import Scores

EXAMPLES = 100


class Move(TypedDict):
    baseline: Label
    candidate: Label
    cases: int


class Example(TypedDict):
    decision_id: str
    id: str | None
    baseline: Label
    candidate: Label


class Replay(Comparison):
    """`changed` counts all the `cases` that are decided differently. The money is of those that are fit to judge on,
    of which `rows` have an outcome. Its interval allows for any outcome of the `unknown` ones."""

    cases: int
    moves: list[Move]
    examples: list[Example]
    unknown: Annotated[int, Meta(description="Decided differently and old enough, with no outcome that stands for it")]


@dataclass(frozen=True)
class Replayed:
    """By case. `actions` and `probabilities` have the two sides in their second axis.

    `best` and `worst` are the least and the most that the candidate's choice could add to the cost.
    """

    explores: Bools
    groups: Ints
    classes: Ints
    weights: Floats
    propensities: Floats
    actions: Ints
    probabilities: Floats
    values: Floats
    best: Floats
    worst: Floats

    def __getitem__(self, rows: Bools) -> Self:
        if rows.all():
            return self
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def changed(self) -> Bools:
        return np.asarray(self.actions[:, 0] != self.actions[:, 1])

    @property
    def sampled(self) -> Bools:
        return (self.propensities > 0) & (self.propensities < 1)

    @property
    def unknown(self) -> Bools:
        return np.asarray(self.changed & (self.classes < 0) & ~(self.sampled & (self.weights == 0)))


def replay(log: CaseLog, pair: Pair, period: Period, terms: Terms) -> Replay:
    costs = pair.costs(terms, lambda name, asker: _find_field(pair, name, asker))
    choices, left_out, moves = pair.candidate.choices, Counter[str](), Counter[tuple[int, int]]()
    parts, examples = [], list[Example]()
    for version in log.versions():
        for whole in log.pages(version, period, inputs=True):
            page, part, learned, refused = _replayed(pair, costs, whole)
            unreadable = len(whole) - len(page) - refused
            left_out["that lack a field of either version, or a value that it can read"] += unreadable
            left_out[REFUSED] += refused
            counts = confusion(part.actions[:, 0], part.actions[:, 1], (len(choices), len(choices)))
            moves.update(
                {(before, after): int(counts[before, after]) for before, after in np.argwhere(counts).tolist()}
            )
            for at in np.flatnonzero(part.changed)[: EXAMPLES - len(examples)].tolist():
                before, after = (choices[action] for action in part.actions[at])
                own, key = page["caller_id"][at], page["decision_id"][at]
                examples.append({"decision_id": key, "id": own, "baseline": before, "candidate": after})
            fit = np.ones(len(page), bool)
            for reason, unfit in _unfit(pair, page, learned):
                left_out[reason] += int((unfit & fit).sum())
                fit &= ~unfit
            parts.append(part[fit])
    if not moves:
        raise NotFoundError(f"the log holds no case of {log.model.name} with the fields of both versions")
    cases = Replayed(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Replayed)))
    parts.clear()
    if cases.explores.any() and (cases.unknown & ~cases.explores).any():
        left_out["of versions that did not explore"] = int((~cases.explores).sum())
        cases = cases[cases.explores]
    verdict, withheld = _verdict(cases, costs)
    unmarked = [model for model in pair if model.provenance.tested_from is None]
    return {
        "model": log.model.name,
        "cases": moves.total(),
        "rows": int((cases.classes >= 0).sum()),
        "costs": costs.describe(pair.candidate.classes),
        "baseline": _side(pair, 0, cases, costs),
        "candidate": _side(pair, 1, cases, costs),
        **verdict,
        **_swaps(cases, costs, pair.candidate.policy.favourable),
        "changed": sum(count for (before, after), count in moves.items() if before != after),
        "moves": [
            {"baseline": choices[before], "candidate": choices[after], "cases": count}
            for (before, after), count in sorted(moves.items())
            if before != after
        ],
        "examples": examples,
        "unknown": int(cases.unknown.sum()),
        "withheld": withheld,
        "remarks": [
            *(f"left out: {count:,} case(s) {reason}" for reason, count in left_out.items() if count),
            *unrecognised(unmarked),
            *pair.remarks_on(costs),
        ],
    }


def _find_field(pair: Pair, name: str, asker: str) -> tuple[str, ColumnKind]:
    known = {own: "number" for model in pair for own in model.encoder.number_readers}
    known |= {own: model.schema.variable(own).kind for model in pair for own in model.policy.columns}
    for own, kind in known.items():
        if fold(own) == fold(name):
            return own, cast(ColumnKind, kind)
    raise InputError(f"{asker} uses {name}, but of the log's columns a cost can use: {', '.join(known) or 'none'}")


def _encoded(pair: Pair, tables: Sequence[pl.DataFrame]) -> tuple[list[Batch], Scores]:
    """For each side; and every column that a cost can use, as if of scored rows."""
    batches = [model.encode(table) for model, table in zip(pair, tables, strict=True)]
    columns: dict[str, Floats] = {}
    for model, table, batch in zip(pair, tables, batches, strict=True):
        columns |= {name: table[name].to_numpy() for name in model.encoder.number_readers}
        columns |= dict(zip(model.policy.columns, batch.values.T, strict=True))
    rows = len(tables[0])
    return batches, Scores(np.empty((rows, 0)), np.zeros(rows, np.int64), np.ones(rows), columns=columns)


def _by_class(costs: Costs, rows: Scores) -> Iterator[Floats]:
    return (costs.of_scores(rows, actual) for actual in range(len(costs.cells)))


def _replayed(pair: Pair, costs: Costs, page: pl.DataFrame) -> tuple[pl.DataFrame, Replayed, Bools, int]:
    """The cases that both versions can decide, how they do, which either learned from, and how many were refused."""
    inputs = logged_columns(page["inputs"].to_list(), {name for model in pair for name in model.encoder.inputs})
    tables, fitting = zip(*(field_table(model, inputs) for model in pair), strict=True)
    batches, rows = _encoded(pair, tables)
    charged = (*(model.policy.costs for model in pair), costs)
    priced = [np.isfinite(own).all(axis=1) for each in charged for own in _by_class(each, rows)]
    readable = np.logical_and.reduce([*fitting, *priced])
    refused = readable & pair.refused(batches)
    if not (usable := readable & ~refused).all():
        page, (batches, rows) = page.filter(usable), _encoded(pair, [table.filter(usable) for table in tables])
    try:
        decisions = [model.decide(batch) for model, batch in zip(pair, batches, strict=True)]
    except RowError as error:
        raise InputError(error.of_stored_rows()) from None
    classes, each = logged_classes(pair.candidate, page), np.arange(len(page))
    before, after = (own.actions for own in decisions)
    gaps = np.array([own[each, after] - own[each, before] for own in _by_class(costs, rows)])
    learned = np.zeros(len(page), bool)
    for model, batch in zip(pair, batches, strict=True):
        learned |= learned_by(model, batch.matrix, classes, page["caller_id"].alias(model.request.identifier))
    part = Replayed(
        explores=page["propensity"].is_not_null().to_numpy(),
        groups=logged_groups(page),
        classes=classes,
        weights=page["weight"].to_numpy(),
        propensities=page["propensity"].fill_null(1).to_numpy(),
        actions=np.stack([own.actions for own in decisions], axis=1),
        probabilities=np.stack([own.probabilities for own in decisions], axis=1),
        values=rows.values(costs.columns),
        best=gaps.min(axis=0),
        worst=gaps.max(axis=0),
    )
    return page, part, learned, int(refused.sum())


def _unfit(pair: Pair, page: pl.DataFrame, learned: Bools) -> Iterator[tuple[str, Bools]]:
    """The cases whose outcomes must not judge the two, by reason."""
    yield "too young to have an outcome", ~page["mature"].to_numpy()
    start, tie = max(model.provenance.tested_from or (-np.inf, "") for model in pair)
    earlier = (page["time"] < start) | ((page["time"] == start) & (page["tie"] < tie))
    yield "from before the test cases of a retrained version", earlier.to_numpy()
    yield "that a version learned from", learned


def _scores(cases: Replayed, side: int, costs: Costs, weights: Floats) -> Scores:
    columns = dict(zip(costs.columns, cases.values.T, strict=True))
    probabilities, classes = np.ascontiguousarray(cases.probabilities[:, side]), cases.classes.clip(0)
    return Scores(probabilities, classes, weights, groups=units_of(cases.groups), columns=columns)


def _verdict(cases: Replayed, costs: Costs) -> tuple[Verdict, str | None]:
    """Only the cases that are decided differently need an outcome. One that lacks it may have had either."""
    weights = np.where(cases.propensities == 0, 1, cases.weights)
    if not weights.any():
        return verdict_on(0, 0.0, [0.0, 0.0], 1.0), "no case is yet old enough, and new to both versions, to judge on"
    unknown, known = cases.unknown, cases.changed & (cases.classes >= 0)
    before, after = cases.actions.T
    heavy = explored_weight(1 / cases.propensities[cases.changed & cases.sampled])
    scores = _scores(cases, 0, costs, weights)
    seen = cost_difference(scores, costs, before, np.where(known, after, before), heavy, bool(cases.changed.any()))
    stand_for = weights[unknown]
    low, high = seen["difference"]["total_interval"]
    spread = [low + stand_for @ cases.best[unknown], high + stand_for @ cases.worst[unknown]]
    verdict = verdict_on(seen["changed"], seen["difference"]["total"], list(map(float, spread)), float(weights.sum()))
    if verdict["cheaper"] or not unknown.any():
        return verdict, None
    way_out = f"Record them, or say what no outcome means with {option('label_delay')} and {option('assume')}"
    if not cases.explores.any():
        way_out += f". Those turned away never get one. {WAY_OUT}"
    return verdict, f"{unknown.sum():,} of the cases that are decided differently have no outcome. {way_out}"


def _swaps(cases: Replayed, costs: Costs, favourable: int) -> Swaps:
    if cases.unknown.any() or not cases.weights.any():
        return NO_SWAPS
    before, after = cases.actions.T
    scores = _scores(cases, 0, costs, np.where(cases.propensities == 0, 1, cases.weights))
    return swap_sets(scores, costs, before, np.where(cases.classes >= 0, after, before), favourable)


def _side(pair: Pair, side: int, cases: Replayed, costs: Costs) -> Side:
    """Its figures are null unless the labelled cases stand for all of them."""
    model: Model = pair[side]
    labelled, figures = cases.classes >= 0, without_rows(model)
    coverage = Coverage.of(cases.actions[:, 0], len(model.choices), cases.weights > 0, labelled, cases.sampled)
    if labelled.any() and not coverage.selective:
        known = cases[labelled]
        scores, actions = _scores(known, side, costs, known.weights), np.ascontiguousarray(known.actions[:, side])
        measured = measure_model(scores, actions, costs, model.classes, model.policy.threshold)
        return cast(Side, {"version": model.version, **measured})
    nulls = {name: value for name, value in figures.items() if name in ModelFigures.__annotations__}
    return cast(Side, {"version": model.version, **nulls})
