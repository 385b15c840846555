"""A labelled table, checked and divided into the rows that may choose and the rows that only test."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.costs import Costs
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.features.text import category_key
from breakeven.model.terms import check_threshold, read_costs, read_limits
from breakeven.tables import ReadOptions, Table
from breakeven.training.families.contract import Rows
from breakeven.training.histograms import with_histograms
from breakeven.training.labelled import (
    Labelled,
    Roles,
    check_cost_columns,
    check_prevalence,
    naming_lines,
    read_classes,
    read_labelled,
)
from breakeven.training.splits import Splitter

_LIBRARIES = ("breakeven", "glum", "joblib", "numba", "numpy", "polars", "scikit-learn", "scipy", "treelite")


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
class Sample:
    roles: Roles
    classes: tuple[Label, ...]
    costs: Costs
    prevalence: float | None
    splitter: Splitter
    train: Part
    test: Part

    def rows(self, schema: Schema) -> Rows:
        """The training rows, ready to fit on. Their schema is this one with its histograms."""
        rows, labelled, matrix = self.train.rows, self.train.labelled, self.train.matrix(schema)
        schema = with_histograms(schema, matrix, labelled.population_weights(rows, self.prevalence))
        weights = labelled.weights[rows] / labelled.weights[rows].mean()
        return Rows(schema, tuple(map(str, self.classes)), matrix, labelled.classes[rows], weights)

    def describe(self, reading: ReadOptions) -> dict[str, Any]:
        """Where a version came from, for its manifest."""
        table, test = self.train.table, self.test.table
        remarks = list(table.remarks)
        if test is not table and test.digest == table.digest:
            remarks.append("the test file is the training file, so the test figures are too good")
        if test is table and (unused := len(table.frame) - len(self.train.rows) - len(self.test.rows)):
            remarks.append(f"{unused:,} of the latest rows are not tested, because their group is in the training rows")
        return {
            "data": _source(table),
            "test_data": None if test is table else _source(test),
            "reading": asdict(reading),
            "roles": asdict(self.roles),
            "prevalence": self.prevalence,
            "seed": self.splitter.seed,
            "training_rows": len(self.train.rows),
            "test_rows": len(self.test.rows),
            "remarks": remarks,
            "libraries": {name: version(name) for name in _LIBRARIES},
        }


def draw_sample(
    table: Table,
    test_table: Table | None,
    roles: Roles,
    *,
    positive: Label | None,
    terms: Mapping[str, Any],
    prevalence: float | None,
    test_share: float,
    seed: int,
) -> Sample:
    # Hashed now, in case a file is replaced while the model is fitted.
    _ = table.digest, test_table and test_table.digest
    target = table.find(roles.target, "--target")
    for name, option in roles.named()[1:]:
        if table.find(name, option) == target:
            raise InputError(f"{option} {name} is the target; name another column")
    classes = read_classes(table, roles.target, positive)
    costs = read_costs(terms, classes, table.find)
    read_limits(terms, costs)
    check_threshold(terms)
    check_cost_columns(costs.columns, target)
    check_prevalence(prevalence, classes)
    if not 0 < test_share < 1:
        raise InputError("--test-share must be between 0 and 1, such as 0.25")
    if not 0 <= seed < 2**32:
        raise InputError("--seed must be a whole number from 0 to 4294967295")

    labelled = read_labelled(table, roles, classes, costs)
    splitter = Splitter(classes, labelled.classes, labelled.groups, _moments(table, roles), seed)
    if test_table is None:
        train, test = (Part(table, labelled, rows) for rows in splitter.hold_out(test_share))
    else:
        train = Part(table, labelled, np.arange(len(table.frame)))
        test = _test_part(test_table, table, roles, classes, costs)
    return Sample(roles, classes, costs, prevalence, splitter, train, test)


def _test_part(test: Table, train: Table, roles: Roles, classes: Sequence[Label], costs: Costs) -> Part:
    try:
        labelled = read_labelled(test, roles, classes, costs)
        if len(classes) == 2 and len(np.unique(labelled.classes)) < 2:
            raise InputError("it holds a single class; both are needed")
        if roles.group is not None:
            ours, theirs = (
                {*map(category_key, t.frame[t.find(roles.group, "--group")].unique())} for t in (train, test)
            )
            if shared := len(ours & theirs):
                raise InputError(f"{shared:,} of its values of --group {roles.group} are in the training data too")
        if roles.time is not None:
            earlier, later = (t.times(t.find(roles.time, "--time")) for t in (train, test))
            if earlier.dtype.is_numeric() != later.dtype.is_numeric() or (later < earlier.max()).any():
                raise InputError(f"its rows are not all as late as the training data by --time {roles.time}")
    except InputError as error:
        raise InputError(f"--test: {error}") from None
    return Part(test, labelled, np.arange(len(test.frame)))


def _moments(table: Table, roles: Roles) -> Ints | None:
    if roles.time is None:
        return None
    times = table.times(table.find(roles.time, "--time"))
    return times.rank("dense").to_numpy().astype(np.int64)


def _source(table: Table) -> dict[str, Any]:
    return {"name": table.name, "sha256": table.digest, "rows": len(table.frame)}
