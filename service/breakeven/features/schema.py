"""What a model knows about its inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from breakeven.features.missing import MissingCode

if TYPE_CHECKING:
    from breakeven.compiled import Floats, Ints

MOST_LEVELS_LISTED = 100
OTHER = "(any other)"
# A level in fewer cases could be one person's data, sent up to three times, and its bad rate is mostly chance.
# A higher threshold costs accuracy on categories with thousands of small levels, such as shops.
FEWEST_WITH_A_LEVEL = 4
# A row is scored once for each typical value, so this bounds what an unlearned value costs.
MOST_TYPICAL = 32

# `Kind` is the type of a request's field, and `ColumnKind` that of a column in a table or a formula.
Kind = Literal["number", "category", "date"]
ColumnKind = Literal["number", "category", "boolean", "date"]


@dataclass(frozen=True)
class Feature:
    """One column of the matrix, with its weighted distribution in the training rows.

    `shares` divides the rows that have a value: by level for a category, and for a number
    by the bins `x <= edges[0]`, ..., `x > edges[-1]`. `missing` is the share of all rows without one.
    `stand_in` is a number that an imported model reads as missing, compared in float32 as XGBoost does.
    `imputed` holds the exact numbers that an imported Pipeline fills in as missing.
    With `other`, the last level is `OTHER`, and an unseen category takes its code instead of being missing.
    `complete` says that every training row is known to have had a value.
    `rare` holds the codes of an imported model's levels that so few cases had that they could identify someone.

    `typical` holds known values or codes that stand for all of them, in the proportions `typical_shares`. An unseen
    category scores as their average, and so does a missing value unless `missing_learned`. Versions of formats 1 and 2
    have none, and an imported model has them only where its library raises an error for an unseen category.
    """

    name: str
    kind: Literal["number", "category"]
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    edges: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    missing: float = 0.0
    example: float | str | None = None
    stand_in: float | None = None
    complete: bool = False
    imputed: tuple[float, ...] = ()
    other: bool = False
    rare: tuple[int, ...] = ()
    typical: tuple[float, ...] = ()
    typical_shares: tuple[float, ...] = ()
    missing_learned: bool = True

    def bins(self, values: "Floats") -> "Ints":
        """Each value's index in `shares`: its level's code or its number's bin. A missing value gets -1."""
        import numpy as np  # Reading a manifest, which holds a schema, must not wait for NumPy.

        indices = values if self.kind == "category" else np.searchsorted(self.edges, values)
        return np.where(np.isnan(values), -1, indices).astype(np.int64)

    @property
    def known_levels(self) -> tuple[str, ...]:
        return self.levels[: len(self.levels) - self.other]

    @property
    def listed_levels(self) -> tuple[str, ...] | None:
        """The levels that the API may show, without rare ones. None if there are so many that they may be personal."""
        if len(self.known_levels) > MOST_LEVELS_LISTED:
            return None
        return tuple(level for code, level in enumerate(self.known_levels) if code not in self.rare)


@dataclass(frozen=True)
class Variable:
    """A column that formulas read, or with a `formula` one that is derived from others.

    `levels` lists the real values that would otherwise be read as missing, such as NA for Namibia.
    `last_year` is the latest year that a date's two-digit year can stand for.
    Requests may leave out an `omissible` one. A formula that is only a window or a list's test is fetched from the log.
    """

    name: str
    kind: ColumnKind
    formula: str | None = None
    example: float | str | None = None
    levels: tuple[str, ...] = ()
    date_order: str | None = None
    last_year: int | None = None
    omissible: bool = False


@dataclass(frozen=True)
class Schema:
    """A model's inputs: its features in the matrix's column order. A category's code is its index in `levels`.

    `variables` come after those that they are derived from. A cost's column that is not among them is a number.
    `missing_codes` apply to both features and variables.
    `required` names the request fields that may not be null. It is None where every field is optional, even one that a
    later policy adds. `target` is set if a window reads that column, which is no request's field.
    """

    features: tuple[Feature, ...]
    identifier: str | None = None
    missing_codes: tuple[MissingCode, ...] = ()
    variables: tuple[Variable, ...] = ()
    required: tuple[str, ...] | None = None
    target: str | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def date_order(self) -> str | None:
        """The order of day and month in the training data's dates, if they all had the same one."""
        orders = {variable.date_order for variable in self.variables} - {None}
        return orders.pop() if len(orders) == 1 else None

    def variable(self, name: str) -> Variable:
        return next((known for known in self.variables if known.name == name), Variable(name, "number"))
