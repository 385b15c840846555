"""What a model knows about its inputs."""

from dataclasses import dataclass
from typing import Literal

from breakeven.features.missing import MissingCode

MOST_LEVELS_LISTED = 100

Kind = Literal["number", "category"]


@dataclass(frozen=True)
class Feature:
    """One input column, with its weighted distribution in the training rows.

    `shares` divides the rows that have a value: by level for a category, and for a number
    by the bins `x <= edges[0]`, ..., `x > edges[-1]`. `missing` is the share of all rows without one.
    `stand_in` is a number that an imported model reads as missing, compared in float32 as XGBoost does.
    `complete` says that every training row is known to have had a value.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    edges: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    missing: float = 0.0
    example: float | str | None = None
    stand_in: float | None = None
    complete: bool = False

    @property
    def listed_levels(self) -> tuple[str, ...] | None:
        """None where there are so many that they could be customers' data, which no route gives out."""
        return self.levels if len(self.levels) <= MOST_LEVELS_LISTED else None


@dataclass(frozen=True)
class Schema:
    """The features, in the order of the matrix's columns. A category's code is its place in `levels`.

    `missing_codes` are those of the features and of the costs' columns.
    """

    features: tuple[Feature, ...]
    identifier: str | None = None
    missing_codes: tuple[MissingCode, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)
