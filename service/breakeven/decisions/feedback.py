"""How a policy comes to learn what its decisions cost."""

from dataclasses import dataclass
from datetime import timedelta

from breakeven.options.ages import read_age


@dataclass(frozen=True)
class Feedback:
    """`assume` is the index of the class that a case counts as if it was let through and has no outcome after
    `label_delay`. `explore` is the share, or a formula for it, of the cases turned away that a server lets through.
    """

    label_delay: str | None = None
    assume: int | None = None
    explore: float | str | None = None

    @property
    def delay(self) -> timedelta:
        return read_age(self.label_delay or "") or timedelta()
