"""The columns of a table that are not features: classes, weights, groups, cost columns and audited columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.costs import Costs
from breakeven.decisions.policy import Policy
from breakeven.decisions.scores import Scores, prevalence_factors
from breakeven.errors import InputError, RowError, option
from breakeven.features.labels import Label, class_finder
from breakeven.features.text import category_key
from breakeven.options.spec import Spec
from breakeven.tables import Table

MOST_CLASSES = 100
MOST_AUDIT_GROUPS = 50


def column_uses(table: Table, spec: Spec) -> dict[str, str]:
    """By header, what each column that the user named is for."""
    ignored = {table.find(column, option("ignore")): "ignored" for column in spec.ignore}
    return ignored | {table.find(column, option(role)): role for column, role in spec.roles()}


@dataclass(frozen=True)
class Labelled:
    """What is known of each row of a table besides its features."""

    classes: Ints
    weights: Floats
    groups: Ints | None = None
    columns: Mapping[str, Floats] = field(default_factory=dict)
    audits: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)

    def population_weights(self, rows: Ints, prevalence: float | None) -> Floats:
        weights: Floats = self.weights[rows]
        if prevalence is None:
            return weights
        return weights * prevalence_factors(self.classes[rows], weights, prevalence).take(self.classes[rows])

    def scores(self, rows: Ints, probabilities: Floats, prevalence: float | None = None) -> Scores:
        return Scores(
            probabilities,
            self.classes[rows],
            self.population_weights(rows, prevalence),
            rows,
            None if self.groups is None else self.groups[rows],
            {name: column[rows] for name, column in self.columns.items()},
            {name: column[rows] for name, column in self.audits.items()},
            prevalence is not None,
        )


def read_labelled(table: Table, spec: Spec, classes: Sequence[Label], costs: Costs) -> Labelled:
    rows = len(table.frame)
    weights = np.ones(rows)
    if spec.weight is not None:
        weights = number_column(table, spec.weight, "--weight")
        _refuse(table, weights < 0, f"--weight {spec.weight} is negative")
    groups = None
    if spec.group is not None:
        groups = level_codes(table.frame[table.find(spec.group, "--group")])[1]
        _refuse(table, groups < 0, f"--group {spec.group} is missing")
    labelled = Labelled(
        class_codes(table, spec.target, classes),
        weights,
        groups,
        {name: number_column(table, name, "the cost column") for name in costs.columns},
        {(column := table.find(name, "--audit")): _audit_values(table, column) for name in spec.audit},
    )
    for label, weight in zip(classes, np.bincount(labelled.classes, weights), strict=False):
        if weight == 0 and spec.weight is not None:
            raise InputError(f"--weight {spec.weight} is 0 for every row of the class {label}")
    if costs.columns:
        anything = np.full((rows, 1 if len(classes) == 2 else len(classes)), 0.5)
        with naming_lines(table):
            Policy(costs).decide(anything, np.column_stack(list(labelled.columns.values())))
    return labelled


def read_classes(table: Table, target: str, positive: Label | None) -> tuple[Label, ...]:
    """The labels in order; with two, the positive one is last."""
    name = table.find(target, "--target")
    column = table.frame[name]
    _refuse(table, column.is_null().to_numpy(), f"the target {name} is missing", "; fill it in or remove the row")
    if (distinct := column.n_unique()) > MOST_CLASSES:
        raise InputError(f"--target {name} holds {distinct:,} different values; at most {MOST_CLASSES} classes work")
    levels, counts, _, _ = count_levels(column)
    labels: list[Label] = list(levels)
    if column.dtype == pl.Boolean:
        labels = [level == "true" for level in levels]
    elif column.dtype.is_numeric() and all(level.lstrip("-").isdigit() for level in levels):
        labels = [int(level) for level in levels]
    held = ", ".join(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    if len(labels) < 2:
        lines = f"{table.locate(0)} to {table.locate(len(column) - 1)}"
        raise InputError(f"column {name} holds a single class from {lines}: {held}. Two or more are needed")
    if len(labels) > 2:
        if positive is not None:
            raise InputError(
                f"--positive is for two classes, but column {name} holds {len(labels)}: {held}. "
                "Mend the stray labels, or leave --positive out to predict them all"
            )
        return tuple(labels)
    if positive is None:
        raise InputError(f"give --positive, the label to flag. Column {name} holds: {held}")
    at = class_finder(labels).code(positive)
    if not at >= 0:
        raise InputError(f'--positive "{positive}" is not in column {name}, which holds: {held}')
    return labels[1 - int(at)], labels[int(at)]


def check_cost_columns(columns: Sequence[str], target: str) -> None:
    if target in columns:
        raise InputError(f"a cost uses the target {target}, which is not known when the decision is made")


def check_prevalence(prevalence: float | None, classes: Sequence[Label]) -> None:
    if prevalence is not None and not (0 < prevalence < 1 and len(classes) == 2):
        raise InputError("--prevalence is the true share of the positive one of two classes, between 0 and 1")


def class_codes(table: Table, target: str, classes: Sequence[Label]) -> Ints:
    name = table.find(target, "--target")
    levels, codes = level_codes(table.frame[name])
    _refuse(table, codes < 0, f"the target {name} is missing", "; fill it in or remove the row")
    finder = class_finder(classes)
    found = np.nan_to_num([finder[level] for level in levels], nan=-1).astype(np.int64).take(codes)
    _refuse(table, found < 0, f"the target {name} is none of {', '.join(map(str, classes))}")
    return found


class Levels(NamedTuple):
    """A column's levels in order, each in its commonest spelling, with its rows; and each distinct value's code."""

    names: list[str]
    rows: list[int]
    values: pl.Series
    codes: list[int]


def count_levels(column: pl.Series) -> Levels:
    counted = column.drop_nulls().rename("value").value_counts(name="rows")
    values = counted["value"].to_list()
    keys = [category_key(value) for value in values]
    spellings: dict[str, Counter[str]] = {}
    for value, key, rows in zip(values, keys, counted["rows"], strict=True):
        spellings.setdefault(key, Counter())[value if isinstance(value, str) else key] += rows
    order = sorted(spellings, key=float if column.dtype.is_numeric() else str)
    code = {key: at for at, key in enumerate(order)}
    names = [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order]
    return Levels(names, [spellings[key].total() for key in order], counted["value"], [code[key] for key in keys])


def level_codes(column: pl.Series) -> tuple[list[str], Ints]:
    """A column's levels, and each row's code, with -1 for missing."""
    levels = count_levels(column)
    if not levels.names:
        return [], np.full(len(column), -1)
    if len(levels.values) == 2 and not column.has_nulls():
        # The usual target, at a tenth of the cost.
        return levels.names, np.array(levels.codes).take((column == levels.values[1]).cast(pl.UInt8).to_numpy())
    codes = column.replace_strict(levels.values, levels.codes, return_dtype=pl.Int64)
    return levels.names, codes.fill_null(-1).to_numpy(writable=True)


def number_column(table: Table, name: str, what: str) -> Floats:
    column = table.strictly(table.find(name, what))
    if not column.dtype.is_numeric():
        raise InputError(f"{what} {name} must hold numbers, but it was read as a {table.kinds[column.name]}")
    _refuse(table, column.is_null().to_numpy(), f"{what} {name} is missing")
    return column.cast(pl.Float64).to_numpy(writable=True)


@contextmanager
def naming_lines(table: Table, rows: Ints | None = None) -> Iterator[None]:
    """Report a fault in a row by its line in the file. `rows` are the places of the rows being handled."""
    try:
        yield
    except RowError as error:
        first = error.details[0]
        row = first.row or 0
        more = f" ({error.total:,} faults in all)" if error.total > 1 else ""
        place = table.locate(row if rows is None else int(rows[row]))
        raise InputError(f"{place}: {first.field} {first.message}{more}") from None


def _audit_values(table: Table, name: str) -> NDArray[np.str_]:
    levels, codes = level_codes(table.frame[name])
    if len(levels) > MOST_AUDIT_GROUPS:
        raise InputError(
            f"--audit {name} has {len(levels):,} different values; group them into at most {MOST_AUDIT_GROUPS}"
        )
    return np.array([*levels, "(missing)"])[codes]


def _refuse(table: Table, faulty: Bools, fault: str, way_out: str = "") -> None:
    if len(rows := np.flatnonzero(faulty)):
        more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
        raise InputError(f"{fault} in {', '.join(table.locate(int(row)) for row in rows[:3])}{more}{way_out}")
