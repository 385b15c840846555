"""What an import asks of each library's model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.scorers import Votes
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column

Exported = Additive | Trees | Votes


@dataclass(frozen=True)
class Categories:
    """An input's categories as its users write them, and the number that stands for each inside the model."""

    values: Sequence[Any]
    numbers: Sequence[int]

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
    takes_missing = True
    stand_in: float | None = None
    tolerance = 1e-9

    @abstractmethod
    def categories(self, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
        """By input, for those that are categories. The held-out columns settle what the model leaves open."""

    @abstractmethod
    def export(self, schema: Schema, columns: Sequence[Column], rows: Floats) -> Exported:
        """With outputs in the order of `classes`. `rows` are the encoded rows that calibrate."""

    @abstractmethod
    def probabilities(self, inputs: Floats) -> Any:
        """An array from the library itself: rows by classes, or with two classes only the second's probability."""

    def refusal(self, what: str, way_out: str) -> InputError:
        return InputError(f"cannot import this {self.library} model exactly: {what}. {way_out}")
