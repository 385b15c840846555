"""An audited column's groups: its values, or bands of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats
from breakeven.features.values import UNSEEN, Codes, as_number

NO_VALUE, OTHER = "(missing)", "(other)"


@dataclass(frozen=True)
class Audited:
    """Each of `edges` starts a band. Without a `reference`, groups are compared with the one most favoured."""

    column: str
    reference: str | None = None
    edges: tuple[float, ...] = ()

    @cached_property
    def bands(self) -> list[str]:
        """
        >>> Audited("age", edges=(25, 62)).bands
        ['under 25', '25 to under 62', '62 and over']
        """
        if not (ends := [f"{edge:.12g}" for edge in self.edges]):
            return []
        return [f"under {ends[0]}", *(f"{low} to under {high}" for low, high in pairwise(ends)), f"{ends[-1]} and over"]

    def banded(self, numbers: Floats) -> NDArray[np.str_]:
        places = np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers, side="right"))
        return np.array([*self.bands, NO_VALUE])[places]

    def groups_of(self, values: Iterable[Any], known: Iterable[str]) -> NDArray[np.str_]:
        """Of values as requests carry them. Any spelling of a `known` group is that group."""
        if self.edges:
            return self.banded(np.array(list(map(_number_or_nan, values))))
        codes = Codes(names := list(known))
        coded = ((value, codes.code(value)) for value in values)
        return np.array([str(v) if at == UNSEEN else names[int(at)] if at >= 0 else NO_VALUE for v, at in coded], str)


def _number_or_nan(value: Any) -> float:
    try:
        return as_number(value)
    except ValueError:
        return np.nan
