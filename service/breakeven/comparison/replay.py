"""Compare two versions by replaying logged cases: the log holds their inputs, and a version is deterministic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, TypedDict, cast

import numpy as np
import polars as pl
from msgspec import Meta

from breakeven.comparison.pairs import REFUSED, Comparison, Pair, Side, trained_on, unrecognised_remarks
from breakeven.comparison.replayed_costs import difference_terms, replayed_swaps, replayed_verdict
from breakeven.comparison.selection_bias import EXPLORE_HINT
from breakeven.compiled import Floats
from breakeven.errors import InputError, NotFoundError, RowError, option
from breakeven.evaluation.difference import NO_SWAPS, bad_class
from breakeven.features.batch import Batch
from breakeven.features.labels import Label
from breakeven.features.schema import ColumnKind
from breakeven.features.text import fold
from breakeven.log.cases import CaseLog
from breakeven.log.decoded import logged_classes
from breakeven.log.history.recompute import inputs_for
from breakeven.log.periods import Period
from breakeven.log.tabulate import field_table
from breakeven.monitoring.live.estimates import coverage_in, estimate_terms, estimated_figures
from breakeven.monitoring.live.ledger import Ledger, add_to_all, count
from breakeven.monitoring.live.pricing import PricedPage, with_keys
from breakeven.options.terms import Terms
from breakeven.phrases import abridged
from breakeven.policies.costs import Costs
from breakeven.stats.scores import Scores

EXAMPLES = 100
# The labels of the sums, by whether the version that decided a case explored.
NOT_EXPLORING, EXPLORING = 0, 1
# An inconclusive result is withheld if the changed cases without an outcome exceed this ratio to those with one.
_FEW_UNKNOWN = 0.25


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

    Costs cover the `eligible` cases, of which `rows` have an outcome. Intervals allow any outcome of `unknown` ones.
    """

    cases: int
    eligible: Annotated[int, Meta(description="Old enough to judge on, and learned from by neither version")]
    moves: list[Move]
    examples: list[Example]
    unknown: Annotated[int, Meta(description="Decided differently and old enough, with no outcome that stands for it")]


def replay(log: CaseLog, pair: Pair, period: Period, terms: Terms) -> Replay:
    """Run both versions on the logged cases of a period, and compare their decisions and costs."""
    costs = pair.costs(terms, lambda name, asker: _find_cost_column(pair, name, asker))
    replayer = _Replayer(log, pair, costs)
    for version in log.versions:
        for page in log.pages(version, period, inputs=True):
            replayer.add(page)
    moves, left_out, new = replayer.moves, replayer.left_out, pair.candidate
    if not moves:
        added = [name for name in new.request.kinds if name not in pair.baseline.encoder.inputs]
        hint = (
            f". The log keeps only the fields that a live version reads, and version {new.version} adds "
            f"{abridged(added, 10)}. Compare the two on a table, or release it as a canary"
        )
        raise NotFoundError(
            f"the log holds no case of {log.model.name} with the fields of both versions{hint * bool(added)}"
        )
    labels, explores = replayer.differences.labels, EXPLORING in replayer.differences.labels
    unexplored = replayer.differences.select([NOT_EXPLORING])["differences"]
    if explores and count(unexplored, "unknown"):
        labels, left_out["of versions that did not explore"] = {EXPLORING}, count(unexplored, "cases")
    table, sums = replayer.differences.select(labels)["differences"], [side.select(labels) for side in replayer.sides]
    coverage, verdict, unknown = coverage_in(sums[0], new), replayed_verdict(table), count(table, "unknown")
    # A version's own figures are null unless the labelled cases represent all the cases.
    sums = [side.select([]) for side in replayer.sides] if coverage.selective else sums
    baseline, candidate = (
        cast(Side, {"version": model.version, **estimated_figures(side, model, costs)})
        for model, side in zip(pair, sums, strict=True)
    )
    swaps, withheld = NO_SWAPS, None
    if len(new.classes) == 2:
        swaps = replayed_swaps(table, bad_class(new.evidence.test, new.policy.costs, new.policy.favourable))
    if not table["weight"].sum():
        withheld = "no case is yet old enough, and new to both versions, to judge on"
    elif unknown > _FEW_UNKNOWN * verdict["changed"] and not verdict["cheaper"]:
        withheld = f"{unknown:,} of the cases that are decided differently have no outcome"
        if log.model.policy.feedback.assume is None:
            withheld += (
                f". Record them, or say what no outcome means with {option('label_delay')} and {option('assume')}"
            )
        withheld += "" if explores else f". Declined cases never get one. {EXPLORE_HINT}"
    remarks = [f"left out: {cases:,} case(s) {reason}" for reason, cases in left_out.items() if cases]
    if unknown and not withheld:
        remarks.append(
            f"{unknown:,} changed case(s) have no outcome. The estimate omits them, and the interval allows for any"
        )
    remarks += unrecognised_remarks([model for model in pair if model.provenance.tested_from is None])
    remarks += pair.remarks_on(costs)
    if any(model.fetched and model.fetched.lists for model in pair):
        remarks.append("a list counts as empty for the cases of versions that did not read it")
    changes = {move: cases for move, cases in sorted(moves.items()) if move[0] != move[1]}
    return {
        "model": log.model.name,
        "cases": moves.total(),
        "eligible": count(table, "cases"),
        "rows": coverage["labelled"],
        "costs": costs.describe(new.classes),
        "baseline": baseline,
        "candidate": candidate,
        **verdict,
        **swaps,
        "changed": sum(changes.values()),
        "moves": [
            {"baseline": new.choices[before], "candidate": new.choices[after], "cases": cases}
            for (before, after), cases in changes.items()
        ],
        "examples": replayer.examples,
        "unknown": unknown,
        "auc_difference": None,
        "withheld": withheld,
        "remarks": remarks,
    }


class _Replayer:
    """Decides pages of cases with both versions, and keeps their sums."""

    def __init__(self, log: CaseLog, pair: Pair, costs: Costs) -> None:
        self._log, self._pair, self._costs = log, pair, costs
        self.sides, self.differences = (Ledger(), Ledger()), Ledger()
        self.moves, self.left_out, self.examples = Counter[tuple[int, int]](), Counter[str](), list[Example]()

    def add(self, cases: pl.DataFrame) -> None:
        sides = self._decide(with_keys(cases))
        before, after = (side.choice_indices("chosen") for side in sides)
        moves = pl.DataFrame({"before": before, "after": after}).group_by("before", "after").len()
        self.moves.update({(old, new): cases for old, new, cases in moves.rows()})
        for row in np.flatnonzero(before != after)[: EXAMPLES - len(self.examples)].tolist():
            case = sides[0].cases.row(row, named=True)
            old, new = (self._pair.candidate.choices[chosen[row]] for chosen in (before, after))
            self.examples.append(
                {"decision_id": case["decision_id"], "id": case["caller_id"], "baseline": old, "candidate": new}
            )
        for reason, excluded in _ineligible(self._pair):
            self.left_out[reason] += len(sides[0])
            sides = [side.where(~excluded) for side in sides]
            self.left_out[reason] -= len(sides[0])
        explores = cases["propensity"].is_not_null()
        self.differences.add(difference_terms(*sides), explores)
        for side, ledger in zip(sides, self.sides, strict=True):
            add_to_all(estimate_terms(side), [(ledger, explores)])

    def _decide(self, cases: pl.DataFrame) -> list[PricedPage]:
        """Return the cases that both versions can decide, as each decides them. `learned` marks those trained on."""
        pair, costs = self._pair, self._costs
        if any(model.windows for model in pair):
            inputs = [inputs_for(self._log, model, cases) for model in pair]
        else:
            inputs = [inputs_for(self._log, pair.baseline, cases, pair.candidate.encoder.inputs)] * 2
        tables, fitting = zip(*map(field_table, pair, inputs), strict=True)
        batches, rows = _encoded(pair, tables)
        charged = (*(model.policy.costs for model in pair), costs)
        priced = (prices.of_scores(rows, actual) for prices in charged for actual in range(len(costs.cells)))
        readable = np.logical_and.reduce([*fitting, *(np.isfinite(cost).all(axis=1) for cost in priced)])
        refused = readable & pair.refused(batches)
        self.left_out["that lack a field of either version, or a value that it can read"] += int((~readable).sum())
        self.left_out[REFUSED] += int(refused.sum())
        if not (usable := readable & ~refused).all():
            cases, (batches, rows) = cases.filter(usable), _encoded(pair, [table.filter(usable) for table in tables])
        try:
            decisions = [model.decide(batch) for model, batch in zip(pair, batches, strict=True)]
        except RowError as error:
            raise InputError(error.stored_rows_message()) from None
        classes, learned = logged_classes(pair.candidate, cases["label"]), np.zeros(len(cases), bool)
        for model, batch in zip(pair, batches, strict=True):
            learned |= trained_on(model, batch.matrix, classes, cases["caller_id"].alias(model.request.identifier))
        choices, values = pl.Series(map(str, pair.candidate.choices)), rows.values(costs.columns)
        pages = [cases.with_columns(chosen=choices.gather(decided.actions), learned=learned) for decided in decisions]
        return [
            PricedPage(page, model, costs, decided.probabilities, values, classes)
            for page, model, decided in zip(pages, pair, decisions, strict=True)
        ]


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


def _ineligible(pair: Pair) -> Iterator[tuple[str, pl.Expr]]:
    """Yield each reason for which a case's outcome must not count in the comparison, with its condition."""
    yield "too young to have an outcome", ~pl.col("mature")
    yield "that were withdrawn", pl.col("withdrawn")
    start, tie = max(model.provenance.tested_from or (-np.inf, "") for model in pair)
    earlier = (pl.col("time") < start) | ((pl.col("time") == start) & (pl.col("tie") < tie))
    yield "from before the test cases of a retrained version", earlier
    yield "that a version learned from", pl.col("learned")
