"""The groups that a fairness audit compares: a column's values, or bands of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats
from breakeven.features.values import UNSEEN, Codes, number_or_nan

NO_VALUE, OTHER = "(missing)", "(other)"


@dataclass(frozen=True)
class Audited:
    """A column of the fairness audit, and how its values form groups."""

    column: str
    reference: str | None = None  # The group that the others are compared with; by default, the most favoured.
    edges: tuple[float, ...] = ()  # The lower bound of each band after the first.

    @cached_property
    def bands(self) -> list[str]:
        """The names of the numeric bands.

        >>> Audited("age", edges=(25, 62)).bands
        ['under 25', '25 to under 62', '62 and over']
        """
        if not (ends := [f"{edge:.12g}" for edge in self.edges]):
            return []
        return [f"under {ends[0]}", *(f"{low} to under {high}" for low, high in pairwise(ends)), f"{ends[-1]} and over"]

    def banded(self, numbers: Floats) -> NDArray[np.str_]:
        """The name of each number's band."""
        indices = np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers, side="right"))
        return np.array([*self.bands, NO_VALUE])[indices]

    def groups_of(self, values: Iterable[Any], known: Iterable[str]) -> NDArray[np.str_]:
        """The group of each value, as sent in a request. Any spelling of a `known` group counts as that group."""
        if self.edges:
            return self.banded(np.array(list(map(number_or_nan, values))))
        codes = Codes(names := list(known))
        coded = ((value, codes.code(value)) for value in values)
        groups = [str(raw) if code == UNSEEN else names[int(code)] if code >= 0 else NO_VALUE for raw, code in coded]
        return np.array(groups, str)
