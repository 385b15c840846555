"""From rows to cases: a thing that was decided counts once, and is never on both sides of a split."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Ints
from breakeven.errors import InputError, option
from breakeven.features.labels import Label
from breakeven.features.text import fold
from breakeven.options.spec import Spec
from breakeven.tables import Table
from breakeven.training.data.identifiers import numbers_the_rows
from breakeven.training.data.levels import keys_of
from breakeven.training.data.population import Cases, labelled_rows
from breakeven.training.data.repeats import copies
from breakeven.training.data.variables import population

FEWEST_UNSEEN_ROWS, LEAST_UNSEEN_SHARE = 30, 0.1


def read_cases(table: Table, spec: Spec, classes: Sequence[Label], latest: Table | None = None) -> Cases:
    """One row for each. Of those that share an id it is the latest, and of copies the first."""
    rows, outside = population(table, spec)
    cases = labelled_rows(table.take(rows) if outside else table, spec, classes, latest or table)
    cases = Cases(table, rows[cases.rows], cases.classes, {**outside, **cases.left_out})
    if spec.id is not None:
        ids = keys_of(cases.column(spec.id, "id"))
        order: Ints = np.arange(len(ids))
        if spec.time is not None:
            order = np.argsort(cases.table.times(cases.table.find(spec.time, option("time"))).to_numpy(), kind="stable")
        earlier = np.empty(len(ids), bool)
        earlier[order] = (~ids[order].is_last_distinct() & ids[order].is_not_null()).to_numpy()
        cases = cases.without(earlier, f"whose {spec.id} is on a later row too")
    compared = _compared(cases, spec)
    numbered = compared.width < cases.table.given.width - 1
    return cases.without(copies(compared, cases.classes, numbered=numbered), "that are copies of another")


def unseen(test: Cases, train: Cases, spec: Spec, customers: Sequence[str]) -> Cases:
    """A test file's cases, less those that training has, or whose `customers` it has."""
    before = len(test.rows)
    ours, theirs = _compared(train, spec), _compared(test, spec)
    headers = {fold(name): name for name in theirs.columns}
    shared = {name: headers[fold(name)] for name in ours.columns if fold(name) in headers}
    both = pl.DataFrame([_joined(ours[name], theirs[other]) for name, other in shared.items()])
    copied = copies(both, np.concatenate((train.classes, test.classes)))[len(train.rows) :]
    # The very file is recognised even where its rows are plain.
    test = test.without(copied | (test.source.digest == train.source.digest), "that are copies of a training row")
    for name in (*filter(None, [spec.id]), *customers):
        if fold(name) in map(fold, test.table.frame.columns):
            known = _is_among(test.column(name, "id"), train.column(name, "id"))
            test = test.without(known, f"whose {name} is in the training rows")
    if len(test.rows) < before and len(test.rows) < max(
        min(FEWEST_UNSEEN_ROWS, before / 2), LEAST_UNSEEN_SHARE * before
    ):
        raise InputError(
            f"{before - len(test.rows):,} of its {before:,} cases are copies of training rows, or share an id with "
            f"one, which leaves too few to test on. Give other rows; or, to fit on all rows at the price of figures "
            f"that are too good, give {option('test_on_seen')}"
        )
    return test


def _compared(cases: Cases, spec: Spec) -> pl.DataFrame:
    """Rows are often numbered after they are copied, so such a number does not tell two apart. Nor does the id."""
    named = (cases.column(name, role).name for name, role in spec.roles() if role in ("target", "id"))
    frame = cases.table.given.drop(named, strict=False)
    return frame.drop(column.name for column in frame if numbers_the_rows(column))


def _joined(ours: pl.Series, theirs: pl.Series) -> pl.Series:
    if ours.dtype.is_numeric() and theirs.dtype.is_numeric():
        # One file may have been saved with fewer digits than the other.
        kind = pl.Int64 if ours.dtype.is_integer() and theirs.dtype.is_integer() else pl.Float32
        return ours.cast(kind).append(theirs.cast(kind))
    return keys_of(ours).append(keys_of(theirs))


def _is_among(values: pl.Series, known: pl.Series) -> Bools:
    return keys_of(values).is_in(keys_of(known).drop_nulls().implode()).fill_null(False).to_numpy()
