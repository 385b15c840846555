"""All that is learned: from features to probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

from breakeven.compiled import Floats
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Points
from breakeven.scoring.averaging import Averaging
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.contributions import Explainer, calibrated_explainer
from breakeven.scoring.scorers import Scorer


class Value:
    """A dataclass that is pickled without what it has cached."""

    def __getstate__(self: Any) -> object:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Predictor(Value):
    """With two classes, `classes` is (negative, positive)."""

    classes: tuple[Label, ...]
    schema: Schema
    scorer: Scorer
    calibration: Calibration

    @property
    def is_scorecard(self) -> bool:
        return isinstance(self.scorer, Points)

    def probabilities(self, matrix: Floats) -> Floats:
        """A column for each class, or with two classes only the positive one's."""
        return self.calibration.probabilities(self.margins(matrix))

    @cached_property
    def margins(self) -> Callable[[Floats], Floats]:
        """The scorer's margins of a matrix, with unlearned values scored as average ones."""
        return self._averaged(self.scorer.margins)

    @cached_property
    def explainer(self) -> Explainer:
        return calibrated_explainer(self.scorer, self.calibration, self._averaged)

    def _averaged(self, score: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        """A scorecard has its averages printed on it, in whole points."""
        if self.is_scorecard or not any(feature.typical for feature in self.schema.features):
            return score
        return partial(Averaging(self.schema).apply, score)
