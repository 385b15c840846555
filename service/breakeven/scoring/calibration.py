"""From margins to probabilities."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breakeven.compiled import Floats, kernel

LEAST = 1e-15


@dataclass(frozen=True)
class Calibration:
    """The logistic function of `slope * margin + intercept`; with more outputs than one, their softmax."""

    slope: float
    intercepts: tuple[float, ...]

    @cached_property
    def _intercepts(self) -> Floats:
        return np.array(self.intercepts, dtype=np.float64)

    def probabilities(self, margins: Floats) -> Floats:
        """Strictly between 0 and 1."""
        return _probabilities(margins, self.slope, self._intercepts)


def uncalibrated(outputs: int) -> Calibration:
    return Calibration(1.0, (0.0,) * outputs)


@kernel
def _probabilities(margins: Floats, slope: float, intercepts: Floats) -> Floats:
    rows, outputs = margins.shape
    result = np.empty((rows, outputs))
    for row in range(rows):
        top = 0.0 if outputs == 1 else -math.inf
        for output in range(outputs):
            result[row, output] = slope * margins[row, output] + intercepts[output]
            top = max(top, result[row, output])
        total = math.exp(-top) if outputs == 1 else 0.0
        for output in range(outputs):
            result[row, output] = math.exp(result[row, output] - top)
            total += result[row, output]
        for output in range(outputs):
            result[row, output] = min(max(result[row, output] / total, LEAST), 1 - LEAST)
    return result
