"""Compare two versions by replaying logged cases: the log holds their inputs, and a version is deterministic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Self, TypedDict, cast

import numpy as np
import polars as pl
from msgspec import Meta

from breakeven.comparison.pairs import REFUSED, Comparison, Pair, Side, trained_on, unrecognised_remarks
from breakeven.comparison.selection_bias import EXPLORE_HINT
from breakeven.compiled import Bools, Floats, Ints
from breakeven.errors import InputError, NotFoundError, RowError, option
from breakeven.evaluation.difference import (
    NO_SWAPS,
    Swaps,
    Verdict,
    cost_difference,
    explored_weight,
    make_verdict,
    swap_sets,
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
from breakeven.monitoring.customers import cluster_codes
from breakeven.monitoring.live.metrics import empty_evaluation
from breakeven.options.terms import Terms
from breakeven.policies.costs import Costs
from breakeven.stats.rates import confusion
from breakeven.stats.scores import Scores

EXAMPLES = 100


class Move(TypedDict):
    """How many cases get one choice from the baseline and another from the candidate."""

    baseline: Label
    candidate: Label
    cases: int


class Example(TypedDict):
    """One logged case that the two versions decide differently."""

    decision_id: str
    id: str | None
    baseline: Label
    candidate: Label


class Replay(Comparison):
    """The result of comparing two versions on logged cases. `changed` counts all `cases` that they decide differently.

    Costs cover the eligible cases, of which `rows` have an outcome. Intervals allow any outcome of `unknown` ones.
    """

    cases: int
    moves: list[Move]
    examples: list[Example]
    unknown: Annotated[int, Meta(description="Decided differently and old enough, with no outcome that stands for it")]


@dataclass(frozen=True)
class Replayed:
    """Both versions' decisions on logged cases. `actions` and `probabilities` have the two sides in their second axis.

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
        """Which cases the policy declined with some chance of being explored."""
        return (self.propensities > 0) & (self.propensities < 1)

    @property
    def unknown(self) -> Bools:
        """Which cases are decided differently, with no outcome and no explored case to stand for them."""
        return np.asarray(self.changed & (self.classes < 0) & ~(self.sampled & (self.weights == 0)))


def replay(log: CaseLog, pair: Pair, period: Period, terms: Terms) -> Replay:
    """Run both versions on the logged cases of a period, and compare their decisions and costs."""
    costs = pair.costs(terms, lambda name, asker: _find_cost_column(pair, name, asker))
    choices, left_out, moves = pair.candidate.choices, Counter[str](), Counter[tuple[int, int]]()
    parts, examples = [], list[Example]()
    for version in log.versions():
        for whole in log.pages(version, period, inputs=True):
            page, part, learned, refused = _replay_page(pair, costs, whole)
            unreadable = len(whole) - len(page) - refused
            left_out["that lack a field of either version, or a value that it can read"] += unreadable
            left_out[REFUSED] += refused
            counts = confusion(part.actions[:, 0], part.actions[:, 1], (len(choices), len(choices)))
            for before, after in np.argwhere(counts).tolist():
                moves[before, after] += int(counts[before, after])
            for row in np.flatnonzero(part.changed)[: EXAMPLES - len(examples)].tolist():
                before, after = (choices[action] for action in part.actions[row])
                key, caller_id = page["decision_id"][row], page["caller_id"][row]
                examples.append({"decision_id": key, "id": caller_id, "baseline": before, "candidate": after})
            eligible = np.ones(len(page), bool)
            for reason, excluded in _ineligible(pair, page, learned):
                left_out[reason] += int((excluded & eligible).sum())
                eligible &= ~excluded
            parts.append(part[eligible])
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
            *unrecognised_remarks(unmarked),
            *pair.remarks_on(costs),
        ],
    }


def _find_cost_column(pair: Pair, name: str, asker: str) -> tuple[str, ColumnKind]:
    """Find a logged column that a cost formula names, and return its real name and kind."""
    known = {column: "number" for model in pair for column in model.encoder.number_readers}
    known |= {column: model.schema.variable(column).kind for model in pair for column in model.policy.columns}
    for column, kind in known.items():
        if fold(column) == fold(name):
            return column, cast(ColumnKind, kind)
    raise InputError(f"{asker} uses {name}, but of the log's columns a cost can use: {', '.join(known) or 'none'}")


def _encoded(pair: Pair, tables: Sequence[pl.DataFrame]) -> tuple[list[Batch], Scores]:
    """Encode the cases for each version, and put every column that a cost can use in a placeholder `Scores`."""
    batches = [model.encode(table) for model, table in zip(pair, tables, strict=True)]
    columns: dict[str, Floats] = {}
    for model, table, batch in zip(pair, tables, batches, strict=True):
        columns |= {name: table[name].to_numpy() for name in model.encoder.number_readers}
        columns |= dict(zip(model.policy.columns, batch.values.T, strict=True))
    rows = len(tables[0])
    return batches, Scores(np.empty((rows, 0)), np.zeros(rows, np.int64), np.ones(rows), columns=columns)


def _costs_by_class(costs: Costs, rows: Scores) -> Iterator[Floats]:
    return (costs.of_scores(rows, actual) for actual in range(len(costs.cells)))


def _replay_page(pair: Pair, costs: Costs, page: pl.DataFrame) -> tuple[pl.DataFrame, Replayed, Bools, int]:
    """Run both versions on one page of logged cases.

    Returns the cases that both can decide, the decisions, which cases either was trained on, and the number refused.
    """
    inputs = logged_columns(page["inputs"].to_list(), {name for model in pair for name in model.encoder.inputs})
    tables, fitting = zip(*(field_table(model, inputs) for model in pair), strict=True)
    batches, rows = _encoded(pair, tables)
    charged = (*(model.policy.costs for model in pair), costs)
    priced = [np.isfinite(cost).all(axis=1) for prices in charged for cost in _costs_by_class(prices, rows)]
    readable = np.logical_and.reduce([*fitting, *priced])
    refused = readable & pair.refused(batches)
    if not (usable := readable & ~refused).all():
        page, (batches, rows) = page.filter(usable), _encoded(pair, [table.filter(usable) for table in tables])
    try:
        decisions = [model.decide(batch) for model, batch in zip(pair, batches, strict=True)]
    except RowError as error:
        raise InputError(error.stored_rows_message()) from None
    classes, index = logged_classes(pair.candidate, page), np.arange(len(page))
    before, after = (side.actions for side in decisions)
    gaps = np.array([cost[index, after] - cost[index, before] for cost in _costs_by_class(costs, rows)])
    learned = np.zeros(len(page), bool)
    for model, batch in zip(pair, batches, strict=True):
        learned |= trained_on(model, batch.matrix, classes, page["caller_id"].alias(model.request.identifier))
    part = Replayed(
        explores=page["propensity"].is_not_null().to_numpy(),
        groups=logged_groups(page),
        classes=classes,
        weights=page["weight"].to_numpy(),
        propensities=page["propensity"].fill_null(1).to_numpy(),
        actions=np.stack([side.actions for side in decisions], axis=1),
        probabilities=np.stack([side.probabilities for side in decisions], axis=1),
        values=rows.values(costs.columns),
        best=gaps.min(axis=0),
        worst=gaps.max(axis=0),
    )
    return page, part, learned, int(refused.sum())


def _ineligible(pair: Pair, page: pl.DataFrame, learned: Bools) -> Iterator[tuple[str, Bools]]:
    """Yield each reason for which a case's outcome must not count in the comparison, with the cases that it flags."""
    yield "too young to have an outcome", ~page["mature"].to_numpy()
    start, tie = max(model.provenance.tested_from or (-np.inf, "") for model in pair)
    earlier = (page["time"] < start) | ((page["time"] == start) & (page["tie"] < tie))
    yield "from before the test cases of a retrained version", earlier.to_numpy()
    yield "that a version learned from", learned


def _scores_of_side(cases: Replayed, side: int, costs: Costs, weights: Floats) -> Scores:
    """Build `Scores` from the replayed probabilities of the baseline (0) or the candidate (1)."""
    columns = dict(zip(costs.columns, cases.values.T, strict=True))
    probabilities, classes = np.ascontiguousarray(cases.probabilities[:, side]), cases.classes.clip(0)
    return Scores(probabilities, classes, weights, groups=cluster_codes(cases.groups), columns=columns)


def _verdict(cases: Replayed, costs: Costs) -> tuple[Verdict, str | None]:
    """Estimate the cost difference, and give the reason if no winner can be named.

    Only cases that are decided differently need an outcome. The interval allows any outcome for those that lack one.
    """
    weights = np.where(cases.propensities == 0, 1, cases.weights)
    if not weights.any():
        return make_verdict(0, 0.0, [0.0, 0.0], 1.0), "no case is yet old enough, and new to both versions, to judge on"
    unknown, known = cases.unknown, cases.changed & (cases.classes >= 0)
    before, after = cases.actions.T
    typical = explored_weight(1 / cases.propensities[cases.changed & cases.sampled])
    scores = _scores_of_side(cases, 0, costs, weights)
    seen = cost_difference(scores, costs, before, np.where(known, after, before), typical, bool(cases.changed.any()))
    unknown_weights = weights[unknown]
    low, high = seen["difference"]["total_interval"]
    spread = [low + unknown_weights @ cases.best[unknown], high + unknown_weights @ cases.worst[unknown]]
    verdict = make_verdict(seen["changed"], seen["difference"]["total"], list(map(float, spread)), float(weights.sum()))
    if verdict["cheaper"] or not unknown.any():
        return verdict, None
    way_out = f"Record them, or say what no outcome means with {option('label_delay')} and {option('assume')}"
    if not cases.explores.any():
        way_out += f". Declined cases never get one. {EXPLORE_HINT}"
    return verdict, f"{unknown.sum():,} of the cases that are decided differently have no outcome. {way_out}"


def _swaps(cases: Replayed, costs: Costs, favourable: int) -> Swaps:
    """Compute the swap sets, unless an outcome that they need is unknown."""
    if cases.unknown.any() or not cases.weights.any():
        return NO_SWAPS
    before, after = cases.actions.T
    scores = _scores_of_side(cases, 0, costs, np.where(cases.propensities == 0, 1, cases.weights))
    return swap_sets(scores, costs, before, np.where(cases.classes >= 0, after, before), favourable)


def _side(pair: Pair, side: int, cases: Replayed, costs: Costs) -> Side:
    """Measure one version (0 is the baseline). Its figures are null unless the labelled cases represent all cases."""
    model: Model = pair[side]
    labelled = cases.classes >= 0
    coverage = Coverage.of(cases.actions[:, 0], len(model.choices), cases.weights > 0, labelled, cases.sampled)
    if labelled.any() and not coverage.selective:
        known = cases[labelled]
        scores, actions = (
            _scores_of_side(known, side, costs, known.weights),
            np.ascontiguousarray(known.actions[:, side]),
        )
        measured = measure_model(scores, actions, costs, model.classes, model.policy.threshold)
        return cast(Side, {"version": model.version, **measured})
    nulls = {name: value for name, value in empty_evaluation(model).items() if name in ModelFigures.__annotations__}
    return cast(Side, {"version": model.version, **nulls})
