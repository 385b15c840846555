"""The learned part of a model, which turns features into calibrated probabilities."""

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


class PickledByFields:
    """A base for dataclasses whose pickles leave out cached properties."""

    def __getstate__(self: Any) -> object:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Predictor(PickledByFields):
    """A fitted scorer with its schema and calibration. With two classes, `classes` is (negative, positive)."""

    classes: tuple[Label, ...]
    schema: Schema
    scorer: Scorer
    calibration: Calibration

    @property
    def is_scorecard(self) -> bool:
        return isinstance(self.scorer, Points)

    def probabilities(self, matrix: Floats) -> Floats:
        """Calibrated probabilities: a column for each class, or with two classes only the positive one's."""
        return self.calibration.probabilities(self.margins(matrix))

    @cached_property
    def margins(self) -> Callable[[Floats], Floats]:
        """The function from a matrix to uncalibrated log-odds. It scores unlearned values as average ones."""
        return self._averaged(self.scorer.margins)

    @cached_property
    def explainer(self) -> Explainer:
        return calibrated_explainer(self.scorer, self.calibration, self._averaged)

    def _averaged(self, score: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        """Wrap `score` to treat unlearned values as average. A scorecard already has that in its points."""
        if self.is_scorecard or not any(feature.typical for feature in self.schema.features):
            return score
        return partial(Averaging(self.schema).apply, score)
