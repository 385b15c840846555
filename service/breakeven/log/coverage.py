"""Label coverage: whether the cases that have an outcome are representative of those that do not."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.stats.rates import ratio
from breakeven.stats.stability import distributions_differ


@dataclass(frozen=True)
class Coverage:
    """Counts of mature cases by the policy's choice: those whose outcome is `due`, and those that are `labelled`.

    `sampled` counts the declines that exploration drew from. No outcome is due for those that it did not draw, but they
    need an explored case to represent them.
    """

    due: Ints
    labelled: Ints
    sampled: Ints

    @classmethod
    def of(cls, actions: Ints, choices: int, due: Bools, labelled: Bools, sampled: Bools) -> Self:
        return cls(*(np.bincount(actions[mask], minlength=choices) for mask in (due, labelled, sampled)))

    @property
    def shares(self) -> Floats:
        """The labelled share of each choice's due cases. It is 0 if a choice was sampled but none was drawn."""
        return ratio(self.labelled, np.maximum(self.due, self.sampled > 0))

    @property
    def uneven(self) -> bool:
        """Whether some choice has no outcomes at all, or the labelled shares differ by more than chance explains."""
        return bool((self.shares == 0).any()) or distributions_differ(self.labelled, self.due - self.labelled, 0.05)

    @property
    def selective(self) -> bool:
        """Whether coverage is uneven enough to cause selection bias in a model trained on the labelled cases."""
        return self.uneven and bool(np.nanmin(self.shares) <= 0.9 * np.nanmax(self.shares))
