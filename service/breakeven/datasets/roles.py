"""The columns of a table that are not features: classes, weights, groups, and those of the policy and the audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.compiled import Floats, Ints
from breakeven.datasets.levels import level_codes
from breakeven.datasets.population import Cases, refuse_rows
from breakeven.datasets.variables import values_of
from breakeven.errors import InputError, option
from breakeven.features.formulas.syntax import parse
from breakeven.features.labels import Label
from breakeven.options.exported import SELECTIVE, WEIGHT
from breakeven.options.spec import Spec
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores, prevalence_factors
from breakeven.tables import Table


def column_uses(table: Table, spec: Spec) -> dict[str, str]:
    """By header, what each column that the user named is for."""
    ignored = {table.find(column, option("ignore")): "ignored" for column in spec.ignore}
    exported = {name: use for name, use in ((WEIGHT, "weight"), (SELECTIVE, "ignored")) if name in table.kinds}
    return exported | ignored | {table.find(column, option(role)): role for column, role in spec.roles()}


def note_on(table: Table, column: str) -> str | None:
    return f"= {parse(table.derived[column]).shortened()}" if column in table.derived else table.notes.get(column)


@dataclass(frozen=True)
class Labelled:
    """What is known of each row of a table besides its features. `positions` are their places in the source."""

    positions: Ints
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
            self.positions[rows],
            None if self.groups is None else self.groups[rows],
            {name: column[rows] for name, column in self.columns.items()},
            {name: column[rows] for name, column in self.audits.items()},
            prevalence is not None,
        )


def read_labelled(cases: Cases, spec: Spec, classes: Sequence[Label], policy: Policy) -> Labelled:
    table, rows = cases.table, len(cases.rows)
    weights = np.ones(rows)
    if (weighted_by := spec.weight or (WEIGHT if WEIGHT in table.kinds else None)) is not None:
        weights = number_column(table, weighted_by, option("weight"))
        refuse_rows(table, weights < 0, f"{option('weight', weighted_by)} is negative")
    groups = None
    if spec.group is not None:
        groups = level_codes(table.frame[table.find(spec.group, option("group"))])[1]
        refuse_rows(table, groups < 0, f"{option('group', spec.group)} is missing")
    values = values_of(table, policy.columns)
    labelled = Labelled(
        cases.rows,
        cases.classes,
        weights,
        groups,
        dict(zip(policy.columns, values.T, strict=True)),
    )
    for label, weight in zip(classes, np.bincount(cases.classes, weights), strict=False):
        if weight == 0 and spec.weight is not None:
            raise InputError(f"{option('weight', spec.weight)} is 0 for every row of the class {label}")
    if policy.costs.columns:
        anything = np.full((rows, 1 if len(classes) == 2 else len(classes)), 0.5)
        with table.naming_lines():
            policy.decide(anything, values)
    return labelled


def check_prevalence(prevalence: float | None, classes: Sequence[Label]) -> None:
    if prevalence is not None and not (0 < prevalence < 1 and len(classes) == 2):
        raise InputError(
            f"{option('prevalence')} is the true share of the positive one of two classes, between 0 and 1"
        )


def number_column(table: Table, name: str, what: str) -> Floats:
    column = table.strictly(table.find(name, what))
    if not column.dtype.is_numeric():
        raise InputError(f"{what} {name} must hold numbers, but it was read as a {table.kinds[column.name]}")
    refuse_rows(table, column.is_null().to_numpy(), f"{what} {name} is missing")
    return column.cast(pl.Float64).to_numpy(writable=True)
