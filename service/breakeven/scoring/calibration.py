"""Convert a scorer's margins to calibrated probabilities."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, kernel

MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Calibration:
    """Maps margins to probabilities by the logistic of `slope * margin + intercept`, or softmax for more outputs.

    With one output, `least_odds` is added to the odds, which puts a floor under the probability.

    >>> Calibration(1.0, (0.0,), least_odds=0.25).probabilities(np.array([[-50.0], [np.log(2.75)]])).round(9).tolist()
    [[0.2], [0.75]]
    """

    slope: float
    intercepts: tuple[float, ...]
    least_odds: float = 0.0

    @property
    def floor(self) -> float:
        return self.least_odds / (1 + self.least_odds)

    @cached_property
    def _intercepts(self) -> Floats:
        return np.array(self.intercepts, dtype=np.float64)

    def probabilities(self, margins: Floats) -> Floats:
        """Return probabilities, as rows by outputs like the margins, and strictly between 0 and 1."""
        return _probabilities(margins, self.slope, self._intercepts, self.least_odds)

    def linear(self, margins: Floats) -> Floats:
        """Return the calibrated log-odds, before any floor is applied."""
        return self.slope * margins + self._intercepts

    def floored(self, logits: Floats) -> Floats:
        """Raise log-odds by adding the floor's odds to them."""
        return np.logaddexp(logits, math.log(self.least_odds)) if self.least_odds else logits


def uncalibrated(outputs: int) -> Calibration:
    return Calibration(1.0, (0.0,) * outputs)


@kernel
def _probabilities(margins: Floats, slope: float, intercepts: Floats, least_odds: float) -> Floats:
    """Apply the calibration and then the logistic or softmax function, keeping results off 0 and 1."""
    rows, outputs = margins.shape
    result = np.empty((rows, outputs))
    for row in range(rows):
        top = 0.0 if outputs == 1 else -math.inf
        for output in range(outputs):
            result[row, output] = slope * margins[row, output] + intercepts[output]
            top = max(top, result[row, output])
        total = math.exp(-top) if outputs == 1 else 0.0
        floor = least_odds * total
        for output in range(outputs):
            result[row, output] = math.exp(result[row, output] - top) + floor
            total += result[row, output]
        for output in range(outputs):
            result[row, output] = min(max(result[row, output] / total, MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    return result
