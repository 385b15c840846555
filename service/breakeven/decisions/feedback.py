"""How a policy comes to learn what its decisions cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.features.formulas.syntax import Formula, parse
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

    @cached_property
    def formula(self) -> Formula | None:
        return parse(self.explore) if isinstance(self.explore, str) else None

    def shares(self, columns: Mapping[str, Floats]) -> Floats | float:
        """Of the rows with these values in the formula's columns. From 0 to 1, and 0 where its result is missing."""
        if self.formula is None or self._program is None:
            return float(self.explore or 0)
        results = self._program.run(np.column_stack([columns[name] for name in self.formula.columns]))
        return np.minimum(np.fmax(results[:, 0], 0), 1)

    @cached_property
    def _program(self) -> Program | None:
        return compile_formulas([self.formula], self.formula.columns) if self.formula else None
