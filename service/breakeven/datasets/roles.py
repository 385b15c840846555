"""Read the columns of a table that are not features: classes, weights, groups, and policy and audit columns."""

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
from breakeven.options.exported import SELECTIVE, WEIGHT, WINDOWS
from breakeven.options.spec import Spec
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores, prevalence_factors
from breakeven.tables import Table


def column_uses(table: Table, spec: Spec) -> dict[str, str]:
    """Map each column that has a role, or is ignored, to that use, such as "target" or "weight"."""
    ignored = {table.find(column, option("ignore")): "ignored" for column in spec.ignore}
    export_uses = {WEIGHT: "weight", SELECTIVE: "ignored", WINDOWS: "ignored"}
    exported = {name: use for name, use in export_uses.items() if name in table.kinds}
    return (
        dict.fromkeys(table.inline, "inline")
        | exported
        | ignored
        | {table.find(column, option(role)): role for column, role in spec.roles()}
    )


def note_on(table: Table, column: str) -> str | None:
    """Return a derived column's formula, or else the table reader's note on how it read the column."""
    return f"= {parse(table.derived[column]).shortened()}" if column in table.derived else table.notes.get(column)


@dataclass(frozen=True)
class Labelled:
    """Each row's class, weight, group, policy `columns` and audit groups. `positions` are indices in the source."""

    positions: Ints
    classes: Ints
    weights: Floats
    groups: Ints | None = None
    columns: Mapping[str, Floats] = field(default_factory=dict)
    audits: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)

    def population_weights(self, rows: Ints, prevalence: float | None) -> Floats:
        """Return these rows' weights, rescaled if `prevalence` is given so that positives have that share."""
        weights: Floats = self.weights[rows]
        if prevalence is None:
            return weights
        return weights * prevalence_factors(self.classes[rows], weights, prevalence).take(self.classes[rows])

    def scores(self, rows: Ints, probabilities: Floats, prevalence: float | None = None) -> Scores:
        """Pair these rows' probabilities with their classes, weights, groups and columns as `Scores`."""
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
    """Read and validate the cases' weights, groups and policy columns."""
    table, rows = cases.table, len(cases.rows)
    weights = np.ones(rows)
    if (weighted_by := spec.weight or (WEIGHT if WEIGHT in table.kinds else None)) is not None:
        weights = required_numbers(table, weighted_by, option("weight"))
        refuse_rows(table, weights < 0, f"{option('weight', weighted_by)} is negative")
    groups = None
    if spec.group is not None:
        groups = level_codes(table.frame[table.find(spec.group, option("group"))])[1]
        refuse_rows(table, groups < 0, f"{option('group', spec.group)} is missing")
    values = values_of(table, policy.columns)
    columns = {name: column for name, column in zip(policy.columns, values.T, strict=True) if name not in table.absent}
    labelled = Labelled(cases.rows, cases.classes, weights, groups, columns)
    for label, weight in zip(classes, np.bincount(cases.classes, weights), strict=False):
        if weight == 0 and spec.weight is not None:
            raise InputError(f"{option('weight', spec.weight)} is 0 for every row of the class {label}")
    if policy.costs.columns:
        dummy_probabilities = np.full((rows, 1 if len(classes) == 2 else len(classes)), 0.5)
        with table.locating_errors():
            policy.decide(dummy_probabilities, values)
    return labelled


def check_prevalence(prevalence: float | None, classes: Sequence[Label]) -> None:
    if prevalence is not None and not (0 < prevalence < 1 and len(classes) == 2):
        raise InputError(f"{option('prevalence')} needs two classes, and the true share of positives, between 0 and 1")


def required_numbers(table: Table, name: str, asker: str) -> Floats:
    """Return a numeric column that may have no missing value. Errors name the option `asker`."""
    column = table.strictly(table.find(name, asker))
    if not column.dtype.is_numeric():
        raise InputError(f"{asker} {name} must hold numbers, but it was read as a {table.kinds[column.name]}")
    refuse_rows(table, column.is_null().to_numpy(), f"{asker} {name} is missing")
    return column.cast(pl.Float64).to_numpy(writable=True)
