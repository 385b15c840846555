"""What an import asks of each library's model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.errors import InputError, on_command_line, option
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Binned, Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column

Exported = Additive | Trees | Votes | Binned

# A smoothing so slight that shares stay the model's own.
OWN_SHARES = 1e-12


def no_calibration() -> str:
    return "--no-calibrate" if on_command_line.get() else option("calibrate", False)


def by_score() -> str:
    """The way out for a model that cannot be copied."""
    return f"Any model can be served by its score: add that to the held-out rows, and import {option('score', 'COL')}"


@dataclass(frozen=True)
class Categories:
    """An input's categories as its users write them, and the number that stands for each inside the model.

    A model that is `coded` takes any number as a code. With `other`, the last value stands for all unseen ones.
    With `unanswered`, the library raises an error for an unseen one, so the version scores it as an average level.
    """

    values: Sequence[Any]
    numbers: Sequence[float]
    coded: bool = False
    other: bool = False
    unanswered: bool = False

    @classmethod
    def named(cls, values: Sequence[Any]) -> "Categories":
        return cls(values, range(len(values)))


class Foreign(ABC):
    """`names` is None for a model fitted on a bare array. `classes` is in the order of the model's probabilities."""

    library: str
    version: str
    kind: str
    width: int
    names: Sequence[str] | None
    classes: Sequence[Any]
    remarks: Sequence[str] = ()
    # The versions of any further libraries, by name.
    libraries: Mapping[str, str] = {}
    takes_missing = True
    # What becomes of a missing value here, where the model takes none.
    missing_as = "goes the way that most training rows went"
    stand_in: float | None = None
    tolerance = 1e-9
    # Whether a Pipeline hands it a sparse matrix.
    sparse = False

    @abstractmethod
    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """By input, for those that are categories. The held-out columns settle what the model leaves open."""

    @abstractmethod
    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
        """With outputs in the order of `classes`. `rows` are the encoded rows that calibrate."""

    @abstractmethod
    def probabilities(self, inputs: Floats) -> Any:
        """An array from the library itself: rows by classes, or with two classes only the second's probability."""

    def imputes(self, at: int) -> bool:
        """Whether it fills in the missing values of one input."""
        return False

    def imputed(self, at: int) -> tuple[float, ...]:
        """The numbers that stand for no value in one input."""
        return ()

    def answerable(self, rows: Floats) -> Floats:
        """Encoded rows like these, for all of which the library has an answer."""
        return rows if self.takes_missing else rows[~np.isnan(rows).any(axis=1)]

    def refusal(self, what: str, way_out: str) -> InputError:
        return InputError(f"cannot import this {self.library} model exactly: {what}. {way_out}. {by_score()}")
