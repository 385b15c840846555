"""The interface that each library's importer implements."""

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

# A smoothing so slight that a forest's vote shares stay as the original model gives them.
NO_SMOOTHING = 1e-12


def no_calibrate_option() -> str:
    return "--no-calibrate" if on_command_line.get() else option("calibrate", False)


def score_import_hint() -> str:
    return f"Any model can be served by its score: add that to the held-out rows, and import {option('score', 'COL')}"


@dataclass(frozen=True)
class Categories:
    """The levels of a categorical input (`values`), and the number that stands for each inside the model.

    If `coded`, the model takes any number as a code. If `other`, the last value stands for all unseen levels.
    If `rejects_unseen`, the library raises an error for an unseen level, so the version scores it as an average one.
    """

    values: Sequence[Any]
    numbers: Sequence[float]
    coded: bool = False
    other: bool = False
    rejects_unseen: bool = False

    @classmethod
    def named(cls, values: Sequence[Any]) -> "Categories":
        """Build categories that the model codes by their position in `values`."""
        return cls(values, range(len(values)))


class Foreign(ABC):
    """A fitted model from another library, which can be exported as a native scorer and checked against it."""

    library: str
    version: str
    kind: str
    width: int  # The number of inputs.
    names: Sequence[str] | None  # None for a model that was fitted on a bare array.
    classes: Sequence[Any]  # In the order of the model's probabilities.
    remarks: Sequence[str] = ()
    libraries: Mapping[str, str] = {}  # The versions of any further libraries, by name.
    takes_missing = True
    missing_as = "goes the way that most training rows went"  # How the copy scores one if the model takes none.
    stand_in: float | None = None  # A number that the model reads as missing: XGBoost's `missing=`.
    tolerance = 1e-9  # How far the copy's probabilities may be from the model's.
    sparse = False  # Whether a Pipeline hands it a sparse matrix.

    @abstractmethod
    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """Return the levels of each categorical input, by index. `held_out` settles what the model leaves open."""

    @abstractmethod
    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
        """Copy the model into a native scorer, with outputs in the order of `classes`. `rows` are calibration rows."""

    @abstractmethod
    def probabilities(self, inputs: Floats) -> Any:
        """Predict with the library itself: rows by classes, or with two classes only the second's probability."""

    def imputes(self, index: int) -> bool:
        """Whether the model fills in the missing values of this input."""
        return False

    def imputed_codes(self, index: int) -> tuple[float, ...]:
        """The numbers, such as -1, that the model's imputer treats as missing in this input."""
        return ()

    def predictable_rows(self, rows: Floats) -> Floats:
        """Drop or alter encoded rows so that the library can predict all that are returned."""
        return rows if self.takes_missing else rows[~np.isnan(rows).any(axis=1)]

    def refusal(self, what: str, way_out: str) -> InputError:
        """Make the error for a model that cannot be copied exactly."""
        return InputError(f"cannot import this {self.library} model exactly: {what}. {way_out}. {score_import_hint()}")
