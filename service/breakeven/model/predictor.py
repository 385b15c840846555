"""All that is learned: from features to probabilities."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from breakeven.compiled import Floats
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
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

    def probabilities(self, matrix: Floats) -> Floats:
        """A column for each class, or with two classes only the positive one's."""
        return self.calibration.probabilities(self.scorer.margins(matrix))

    @cached_property
    def explainer(self) -> Explainer:
        return calibrated_explainer(self.scorer, self.calibration)
