"""A labelled table, checked and divided into the rows that may choose and the rows that only test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.costs import Costs
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.features.text import category_key
from breakeven.model.terms import read_costs, read_limits
from breakeven.options.spec import Spec
from breakeven.tables import Table, read_table
from breakeven.training.data.histograms import with_histograms
from breakeven.training.data.roles import (
    Labelled,
    check_cost_columns,
    check_prevalence,
    naming_lines,
    read_classes,
    read_labelled,
)
from breakeven.training.data.splits import Splitter
from breakeven.training.families.contract import Rows


@dataclass(frozen=True)
class Part:
    """Some rows of a table."""

    table: Table
    labelled: Labelled
    rows: Ints

    def matrix(self, schema: Schema) -> Floats:
        with naming_lines(self.table, self.rows):
            return encode_frame(Encoder(schema), self.table.frame[self.rows]).matrix

    def scores(self, probabilities: Floats, prevalence: float | None) -> Scores:
        return self.labelled.scores(self.rows, probabilities, prevalence)


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    classes: tuple[Label, ...]
    costs: Costs
    splitter: Splitter
    train: Part
    test: Part

    @property
    def positive(self) -> Label | None:
        return self.classes[1] if len(self.classes) == 2 else None

    def rows(self, schema: Schema) -> Rows:
        """The training rows, ready to fit on. Their schema is this one with its histograms."""
        rows, labelled, matrix = self.train.rows, self.train.labelled, self.train.matrix(schema)
        schema = with_histograms(schema, matrix, labelled.population_weights(rows, self.spec.prevalence))
        weights = labelled.weights[rows] / labelled.weights[rows].mean()
        return Rows(schema, tuple(map(str, self.classes)), matrix, labelled.classes[rows], weights)

    def remarks(self) -> list[str]:
        table, test = self.train.table, self.test.table
        remarks = list(table.remarks)
        if test is not table and test.digest == table.digest:
            remarks.append("the test file is the training file, so the test figures are too good")
        if test is table and (unused := len(table.frame) - len(self.train.rows) - len(self.test.rows)):
            remarks.append(f"{unused:,} of the latest rows are not tested, because their group is in the training rows")
        return remarks


def read_dataset(data: Any, spec: Spec, unused: Sequence[str] = (), codes: Sequence[str] = ()) -> Table:
    expect = [column for column, _ in spec.roles()]
    table = read_table(data, spec.reading, expect=expect, unused=[*spec.unused, *unused], codes=codes)
    # Hashed now, in case the file is replaced while the model is fitted.
    _ = table.digest
    return table


def divide(table: Table, test_table: Table | None, spec: Spec) -> Dataset:
    target = table.find(spec.target, option("target"))
    for name, role in spec.roles()[1:]:
        if table.find(name, option(role)) == target:
            raise InputError(f"{option(role, name)} is the target; name another column")
    classes = read_classes(table, spec.target, spec.positive)
    costs = read_costs(spec, classes, table.find)
    read_limits(spec, costs)
    check_cost_columns(costs.columns, target)
    check_prevalence(spec.prevalence, classes)

    labelled = read_labelled(table, spec, classes, costs)
    splitter = Splitter(classes, labelled.classes, labelled.groups, _moments(table, spec), spec.seed)
    if test_table is None:
        train, test = (Part(table, labelled, rows) for rows in splitter.hold_out(spec.test_share))
    else:
        train = Part(table, labelled, np.arange(len(table.frame)))
        test = _test_part(test_table, table, spec, classes, costs)
    return Dataset(spec, classes, costs, splitter, train, test)


def _test_part(test: Table, train: Table, spec: Spec, classes: Sequence[Label], costs: Costs) -> Part:
    try:
        labelled = read_labelled(test, spec, classes, costs)
        if len(classes) == 2 and len(np.unique(labelled.classes)) < 2:
            raise InputError("it holds a single class; both are needed")
        if spec.group is not None:
            ours, theirs = (
                {*map(category_key, t.frame[t.find(spec.group, "--group")].unique())} for t in (train, test)
            )
            if shared := len(ours & theirs):
                raise InputError(f"{shared:,} of its values of --group {spec.group} are in the training data too")
        if spec.time is not None:
            earlier, later = (t.times(t.find(spec.time, "--time")) for t in (train, test))
            if earlier.dtype.is_numeric() != later.dtype.is_numeric() or (later < earlier.max()).any():
                raise InputError(f"its rows are not all as late as the training data by --time {spec.time}")
    except InputError as error:
        raise InputError(f"--test: {error}") from None
    return Part(test, labelled, np.arange(len(test.frame)))


def _moments(table: Table, spec: Spec) -> Ints | None:
    if spec.time is None:
        return None
    times = table.times(table.find(spec.time, "--time"))
    return times.rank("dense").to_numpy().astype(np.int64)
