"""Whether the cases that have an outcome can speak for those that do not."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.stats.rates import ratio
from breakeven.stats.stability import differ


@dataclass(frozen=True)
class Coverage:
    """By the policy's choice, among the cases old enough: how many `owe` an outcome, and how many are `labelled`.

    The cases that exploration passed over owe none, but are `waiting` for one that it drew to stand for them.
    """

    owe: Ints
    labelled: Ints
    waiting: Ints

    @classmethod
    def of(cls, actions: Ints, choices: int, owe: Bools, labelled: Bools, waiting: Bools) -> Self:
        return cls(*(np.bincount(actions[mask], minlength=choices) for mask in (owe, labelled, waiting)))

    @property
    def shares(self) -> Floats:
        return ratio(self.labelled, np.maximum(self.owe, self.waiting > 0))

    @property
    def uneven(self) -> bool:
        """Whether some choice's cases have no outcome at all, or have one less often than chance explains."""
        return bool((self.shares == 0).any()) or differ(self.labelled, self.owe - self.labelled, 0.05)

    @property
    def selective(self) -> bool:
        """Whether it is uneven by enough to mislead a model that learns from the labelled cases."""
        return self.uneven and bool(np.nanmin(self.shares) <= 0.9 * np.nanmax(self.shares))
