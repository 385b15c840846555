"""How a policy learns the outcomes of its decisions: the label delay, the assumed outcome and exploration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TypedDict

import numpy as np

from breakeven.compiled import Floats
from breakeven.errors import InputError, option
from breakeven.features.durations import parse_duration
from breakeven.features.formulas.checking import Finder
from breakeven.features.formulas.program import Program, compile_formulas
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.labels import Label, class_finder
from breakeven.options.spec import Spec
from breakeven.policies.costs import read_cost
from breakeven.policies.rules import or_probability


@dataclass(frozen=True)
class Feedback:
    """How a policy gets its outcomes: the label delay, the assumed label and the share of declines explored."""

    label_delay: str | None = None  # The age at which a case is mature.
    assume: int | None = None  # The class index of an approved, mature case that has no outcome.
    explore: float | str | None = None  # The share of declines that a server approves, or a formula for it.

    @property
    def delay(self) -> timedelta:
        return parse_duration(self.label_delay or "") or timedelta()

    @cached_property
    def formula(self) -> Formula | None:
        return parse(self.explore) if isinstance(self.explore, str) else None

    def shares(self, columns: Mapping[str, Floats]) -> Floats | float:
        """Each row's probability of being explored, clipped to [0, 1]. It is 0 where the formula gives no value."""
        if self.formula is None or self._program is None:
            return float(self.explore or 0)
        results = self._program.run(np.column_stack([columns[name] for name in self.formula.columns]))
        return np.minimum(np.fmax(results[:, 0], 0), 1)

    @cached_property
    def _program(self) -> Program | None:
        return compile_formulas([self.formula], self.formula.columns) if self.formula else None


class FeedbackOptions(TypedDict):
    """The label delay, the assumed label and the exploration share, as a user gives them."""

    label_delay: str | None
    assume: Label | None
    explore: float | str | None


def read_feedback(spec: Spec, classes: Sequence[Label], find: Finder) -> Feedback:
    """Build and validate the label delay, the assumed class and the exploration share from the options."""
    for name in ("assume", "explore"):
        if getattr(spec, name) is not None and len(classes) > 2:
            raise InputError(f"{option(name)} needs two classes, but there are {len(classes)}")
    return Feedback(spec.label_delay, assumed_class(spec, classes), _read_explore_share(spec.explore, find))


def assumed_class(spec: Spec, classes: Sequence[Label]) -> int | None:
    if spec.assume is None:
        return None
    if not (code := class_finder(classes, spec.negative, spec.positive)[spec.assume]) >= 0:
        raise InputError(f"{option('assume', spec.assume)} is not a class; give one of: {', '.join(map(str, classes))}")
    return int(code)


def feedback_options(feedback: Feedback, classes: Sequence[Label]) -> FeedbackOptions:
    assumed = None if feedback.assume is None else classes[feedback.assume]
    return {"label_delay": feedback.label_delay, "assume": assumed, "explore": feedback.explore}


def _read_explore_share(value: float | str | None, find: Finder) -> float | str | None:
    """Validate the exploration share, a number from 0 to 1 or a formula. Zero becomes None."""
    if value is None:
        return None
    share = read_cost(value, option("explore"), or_probability(find))
    if not (isinstance(share, str) or 0 <= share <= 1):
        raise InputError(f"{option('explore')} must be a share from 0 to 1, such as 0.02 for 2%, or a formula for one")
    return share or None
