"""Turn rows into cases, so that each thing decided counts once and is never on both sides of a split."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Ints
from breakeven.datasets.formulas import windows_in
from breakeven.datasets.identifiers import MANY_VALUES, Identifiers, find_identifiers
from breakeven.datasets.levels import level_keys
from breakeven.datasets.population import Cases, labelled_rows
from breakeven.datasets.variables import population
from breakeven.errors import InputError, option
from breakeven.features.labels import Label
from breakeven.features.repeats import duplicate_sets
from breakeven.features.text import fold
from breakeven.options.spec import Spec
from breakeven.tables import Table

FEWEST_UNSEEN_ROWS, LEAST_UNSEEN_SHARE = 30, 0.1


def read_cases(table: Table, spec: Spec, classes: Sequence[Label], latest: Table | None = None) -> Cases:
    """Select the mature, labelled rows that satisfy `where`. Of rows that share an id, only the latest is kept."""
    rows, outside = population(table, spec)
    cases = labelled_rows(table.take(rows) if outside else table, spec, classes, latest or table)
    cases = Cases(table, rows[cases.rows], cases.classes, {**outside, **cases.left_out})
    if spec.id is None:
        return cases
    ids = level_keys(cases.column(spec.id, "id"))
    order: Ints = np.arange(len(ids))
    if spec.time is not None:
        order = np.argsort(cases.table.times(cases.table.find(spec.time, option("time"))).to_numpy(), kind="stable")
    earlier = np.empty(len(ids), bool)
    earlier[order] = (~ids[order].is_last_distinct() & ids[order].is_not_null()).to_numpy()
    return cases.without(earlier, f"whose {spec.id} is on a later row too")


def identifiers_in(cases: Cases, spec: Spec) -> Identifiers:
    """Find the identifiers among the columns that the user gave no role. An ignored column can still group rows."""
    roles = [*spec.roles(), *((name, "keep") for name in spec.keep), *((name, "feature") for name in spec.feature)]
    named = {cases.column(name, role).name for name, role in roles}
    columns, guess = _descriptive_columns(cases, spec), spec.time is None and not spec.group
    identifiers = find_identifiers(columns, cases.classes, named, guess=guess)
    # A model must not memorise a window's keys, however many rows each of them has.
    windows = windows_in(cases.table, cases.table.derived).values()
    keys = {w.by[0].columns[0] for w in windows if len(w.by) == len(w.by[0].steps) == 1}.union(spec.history)
    many = {key.name for name in keys if (key := cases.column(name, "history")).n_unique() >= MANY_VALUES}
    identifiers = identifiers._replace(columns=identifiers.columns | (many - named))
    return identifiers if spec.group is None else identifiers._replace(customers=(), groups=None)


def without_training_cases(test: Cases, train: Cases, spec: Spec, identifiers: Identifiers) -> Cases:
    """Drop test cases that duplicate a training row, or share its id or customer, and raise if too few remain.

    With `time`, customers may recur.
    """
    before = len(test.rows)
    test = test.without(_are_duplicates(test, train, spec, identifiers.columns), "that are copies of a training row")
    for name in (*filter(None, [spec.id]), *(identifiers.customers if spec.time is None else ())):
        if fold(name) in map(fold, test.table.frame.columns):
            known = _is_among(test.column(name, "id"), train.column(name, "id"))
            test = test.without(known, f"whose {name} is in the training rows")
    fewest = max(min(FEWEST_UNSEEN_ROWS, before / 2), LEAST_UNSEEN_SHARE * before)
    if len(test.rows) < fewest:
        raise InputError(
            f"{before - len(test.rows):,} of its {before:,} cases are copies of training rows, or share an id with "
            f"one, which leaves too few to test on. Give other rows; or, to fit on all rows at the price of figures "
            f"that are too good, give {option('test_on_seen')}"
        )
    return test


def _are_duplicates(test: Cases, train: Cases, spec: Spec, identifiers: Collection[str]) -> Bools:
    """Which test rows repeat a training row. Row numbers are not compared, since each file may have its own."""
    if test.source.digest == train.source.digest:
        return np.ones(len(test.rows), bool)
    headers = {fold(column.name): column for column in _descriptive_columns(test, spec)}
    compared = [
        _concat_comparably(column, headers[fold(column.name)])
        for column in _descriptive_columns(train, spec)
        if fold(column.name) in headers and not (column.name in identifiers and column.is_unique().all())
    ]
    sets = duplicate_sets(pl.DataFrame(compared), np.concatenate((train.classes, test.classes)))
    in_training, in_test = np.split(sets, [len(train.rows)])
    return np.isin(in_test, in_training[in_training > 0])


def _descriptive_columns(cases: Cases, spec: Spec) -> pl.DataFrame:
    """Return the table's columns other than the target, the id and the derived ones."""
    excluded = (cases.column(name, role).name for name, role in spec.roles() if role in ("target", "id"))
    return cases.table.given.drop(excluded, strict=False)


def _concat_comparably(first: pl.Series, second: pl.Series) -> pl.Series:
    """Stack two files' columns for matching: integers exactly, other numbers as float32, and the rest as level keys."""
    if first.dtype.is_numeric() and second.dtype.is_numeric():
        # One file may have been saved with fewer digits than the other.
        kind = pl.Int64 if first.dtype.is_integer() and second.dtype.is_integer() else pl.Float32
        return first.cast(kind).append(second.cast(kind))
    return level_keys(first).append(level_keys(second))


def _is_among(values: pl.Series, known: pl.Series) -> Bools:
    return level_keys(values).is_in(level_keys(known).drop_nulls().implode()).fill_null(False).to_numpy()
