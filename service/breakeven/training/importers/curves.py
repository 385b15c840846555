"""A Pipeline's scaling of a number, as a non-decreasing function that can be inverted to the last bit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.training.export import Column

_MAGNITUDE = np.iinfo(np.int64).max
_LARGEST = np.finfo(np.float64).max


class Scaling(NamedTuple):
    """One scaler as `((x - less) / over * times + plus).clip(low, high)`, which rounds just as scikit-learn does."""

    less: float = 0
    over: float = 1
    times: float = 1
    plus: float = 0
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class InputCurve(Column):
    """A model input that is a raw numeric column after its `scalings`. A missing number becomes `fill`.

    The model reads a scaled value as missing if it is in one of the `absent` intervals, each open on the left.
    """

    scalings: tuple[Scaling, ...] = ()
    fill: float = math.nan
    absent: tuple[tuple[float, float], ...] = ()

    def scaled(self, numbers: Floats) -> Floats:
        """Apply the Pipeline's scalers to raw values, in order."""
        with np.errstate(over="ignore"):
            for less, over, times, plus, low, high in self.scalings:
                numbers = ((numbers - less) / over * times + plus).clip(low, high)
        return numbers

    def model_input(self, numbers: Floats) -> Floats:
        """Scale the numbers, then apply `fill` and `absent`, to give the values that the model reads."""
        inputs = self.scaled(numbers)
        for low, high in self.absent:
            inputs = np.where((low < inputs) & (inputs <= high), np.nan, inputs)
        return np.where(np.isnan(numbers), self.fill, inputs)

    def read(self, matrix: Floats) -> Floats:
        return self.model_input(matrix[:, self.feature])

    def last_up_to(self, limits: Floats) -> Floats:
        """Invert the scaling: find the largest number that scales to at most each limit (-inf if none, inf if all).

        Algebra would be a few bits off, and send a value on a split the wrong way. So this bisects the floats.

        >>> curve = InputCurve(0, scalings=(Scaling(less=0.1, over=3),))
        >>> last = curve.last_up_to(np.array([0.7]))
        >>> (curve.scaled(np.append(last, np.nextafter(last, 9))) <= 0.7).tolist()
        [True, False]
        """
        limits, inverse = np.unique(limits, return_inverse=True)
        ends = np.array([-_LARGEST, _LARGEST])
        low, high = (np.full(len(limits), end) for end in _sortable_bits(ends.view(np.int64)))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            within = self.scaled(_sortable_bits(middle).view(np.float64)) <= limits
            low, high = np.where(within, middle, low), np.where(within, high, middle)
        least, most = self.scaled(ends)
        largest = _sortable_bits(low).view(np.float64)
        return np.select([most <= limits, least > limits], [np.inf, -np.inf], largest)[inverse]

    def linear_part(self) -> tuple[float, float, float]:
        """Return (start, end, slope) of the range of numbers in which the curve rises. Outside it, it is clipped."""
        least, most = self.scaled(np.array([-_LARGEST, _LARGEST]))
        slope = math.prod(scaling.times / scaling.over for scaling in self.scalings)
        if least == most or all(scaling.high == math.inf for scaling in self.scalings):
            return -math.inf, math.inf, 0 if least == most else slope
        start, end = np.nextafter(self.last_up_to(np.array([least, np.nextafter(most, least)])), np.inf)
        return start, end, slope


def _sortable_bits(bits: Ints) -> Ints:
    """Map a float's bits to an integer that sorts as the float does. The mapping is its own inverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)
