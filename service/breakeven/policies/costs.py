"""What each action costs for each class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder, read_formula
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.features.formulas.syntax import LARGEST, Formula, hide_identifiers, parse
from breakeven.options.terms import Cost, CostTable, Terms
from breakeven.options.toml import Table
from breakeven.policies.rules import Chooser
from breakeven.stats.scores import Scores

# Where each of the four two-class costs stands: (actual class, predicted class).
CELLS = {"fp": (0, 1), "fn": (1, 0), "tp": (1, 1), "tn": (0, 0)}


@dataclass(frozen=True)
class Costs:
    """The cost matrix: what each action costs for each actual class."""

    cells: tuple[tuple[Cost, ...], ...]  # `cells[class][action]` is a number or a formula.
    actions: tuple[str, ...] | None = None  # None if the choices are the classes themselves.

    @property
    def two_way(self) -> bool:
        """Whether this is the choice between two labels, which one threshold settles."""
        return self.actions is None and len(self.cells) == 2

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        """The distinct cost formulas, keyed by their text."""
        return {cell: parse(cell) for row in self.cells for cell in row if isinstance(cell, str)}

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted({name for formula in self.formulas.values() for name in formula.columns}))

    @cached_property
    def constants(self) -> Floats:
        """The matrix of classes by actions as numbers, with 0 where a cost is a formula."""
        return np.array([[0.0 if isinstance(cell, str) else cell for cell in row] for row in self.cells], np.float64)

    @cached_property
    def places(self) -> Ints:
        """The index in `formulas` of each cost, or -1 for a constant, as a matrix of classes by actions."""
        index_of: dict[Cost, int] = {text: index for index, text in enumerate(self.formulas)}
        return np.array([[index_of.get(cell, -1) for cell in row] for row in self.cells], np.int64)

    @cached_property
    def _program(self) -> Program:
        return compile_formulas(self.formulas.values(), self.columns)

    def of_rows(self, classes: Ints, values: Floats) -> Floats:
        """What each action would cost each row, given its actual class and its cost columns."""
        costs: Floats = self.constants.take(classes, axis=0)
        if not self.formulas:
            return costs
        indices = self.places.take(classes, axis=0)
        return np.where(indices < 0, costs, np.take_along_axis(self._program.run(values), indices, axis=1))

    def if_class(self, actual: int, values: Floats) -> Floats:
        """What each action would cost each row if its class were `actual`. `values` holds the cost columns."""
        return self.of_rows(np.full(len(values), actual), values)

    def of_scores(self, scores: Scores, actual: int | None = None) -> Floats:
        """What each action would cost each scored row, given its true class, or the class `actual` if one is set."""
        values = scores.values(self.columns)
        return self.of_rows(scores.classes, values) if actual is None else self.if_class(actual, values)

    def paid(self, scores: Scores, actions: Ints) -> Floats:
        """What each row's action costs, unweighted."""
        return self.of_scores(scores)[np.arange(len(scores)), actions]

    def same_as(self, other: "Costs") -> bool:
        """Whether both have the same costs and actions, ignoring the spacing of formulas."""
        ours, theirs = ([[c.formulas.get(str(cell), cell) for cell in row] for row in c.cells] for c in (self, other))
        return ours == theirs and self.actions == other.actions

    def describe(self, labels: Sequence[object], show: Callable[[Cost], Cost] = hide_identifiers) -> CostTable:
        """The costs by name. By default their formulas are shortened, since those may name customers."""
        if self.two_way:
            return {name: show(self.cells[actual][chosen]) for name, (actual, chosen) in CELLS.items()}
        return {
            str(action): {str(label): show(row[index]) for label, row in zip(labels, self.cells, strict=True)}
            for index, action in enumerate(self.actions or labels)
        }

    def as_terms(self, labels: Sequence[object]) -> Terms:
        """The options that would give these costs."""
        if not self.two_way:
            return Terms(costs={"actions": self.describe(labels, lambda cost: cost)})
        (tn, fp), (fn, tp) = self.cells
        return Terms(cost_fp=fp, cost_fn=fn, cost_tp=tp, cost_tn=tn)


def read_cost(value: object, asker: str, find: Finder) -> Cost:
    """Parse a cost into a number, or a formula with its columns' real names. `asker` names the option in errors."""
    formula = read_formula(value, asker, find, ["number"]).formula
    if formula.columns:
        return formula.text
    if not abs(number := compile_formulas([formula], ()).run(np.empty((1, 0))).item()) <= LARGEST:
        raise InputError(f"{asker} must come to a finite number of at most {LARGEST:g}")
    return number + 0.0


def two_way_costs(named: Mapping[str, Cost]) -> Costs:
    """Build a two-label matrix from the costs `fp`, `fn`, `tp` and `tn`. Correct decisions cost 0 by default."""
    cost = {name: named.get(name, 0.0) for name in CELLS}
    for wrong, right, what in (("fp", "tn", "a false alarm"), ("fn", "tp", "a miss")):
        dearer, cheaper = cost[wrong], cost[right]
        if dearer == cheaper or (isinstance(dearer, float) and isinstance(cheaper, float) and dearer < cheaper):
            raise InputError(
                f"{option(f'cost_{wrong}')} must be more than {option(f'cost_{right}')}: {what} has to cost more than "
                "the right answer, or there is nothing to decide. Write a loss as a positive cost, and a gain as a "
                "negative one"
            )
    return Costs(((cost["tn"], cost["fp"]), (cost["fn"], cost["tp"])))


def zero_one_costs(classes: int) -> Costs:
    """The matrix in which every mistake costs 1, so that the most probable class wins."""
    return Costs(tuple(tuple(float(row != column) for column in range(classes)) for row in range(classes)))


def action_costs(document: Table, labels: Sequence[object], class_of: Chooser, find: Finder) -> Costs:
    """Build the matrix from the content of a costs file, `{"actions": {NAME: {CLASS: COST}}}`."""
    tables = document.get("actions")
    if set(document) != {"actions"} or not isinstance(tables, Mapping) or len(tables) < 2:
        raise InputError(
            f"{option('costs')} must hold two or more [actions.NAME] tables of CLASS = COST, and nothing else"
        )
    listed = ", ".join(map(str, labels))
    columns = []
    for action, table in tables.items():
        section = f"{option('costs')} [actions.{action}]"
        if not isinstance(table, Mapping):
            raise InputError(f"{section} must be a table of CLASS = COST")
        column: dict[int, Cost] = {}
        for label, cost in table.items():
            index = class_of(label)
            if index is None:
                raise InputError(f"{section} names the class {label}, but the classes are: {listed}")
            if index in column:
                raise InputError(f"{section} gives the class {label} twice")
            column[index] = read_cost(cost, f"{section} {label}", find)
        if absent := [str(label) for index, label in enumerate(labels) if index not in column]:
            raise InputError(f"{section} has no cost for the class {', '.join(absent)}; write 0 if it is free")
        columns.append([column[index] for index in range(len(labels))])
    costs = Costs(tuple(zip(*columns, strict=True)), tuple(map(str, tables)))
    if not costs.columns:
        matrix = costs.constants
        for action, column_costs in zip(tables, matrix.T, strict=True):
            if (column_costs <= matrix.min(axis=1)).all():
                raise InputError(
                    f"{option('costs')}: {action} is cheapest for every class, so there is nothing to decide"
                )
    return costs
