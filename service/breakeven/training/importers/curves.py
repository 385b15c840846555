"""What a Pipeline makes of a number: a curve that never falls, and so can be inverted to the last bit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.training.export import Column

_MAGNITUDE = np.iinfo(np.int64).max
_LARGEST = np.finfo(np.float64).max


class Scaling(NamedTuple):
    """The operations of any of the scalers, in their order, so that each rounds just as it does there."""

    less: float = 0
    over: float = 1
    times: float = 1
    plus: float = 0
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class InputCurve(Column):
    """An input that is a scaled number. `gap` is what a missing number becomes.

    The model reads an input as missing where it is in one of the `absent` intervals, each open on the left.
    """

    scalings: tuple[Scaling, ...] = ()
    gap: float = math.nan
    absent: tuple[tuple[float, float], ...] = ()

    def scaled(self, numbers: Floats) -> Floats:
        with np.errstate(over="ignore"):
            for less, over, times, plus, low, high in self.scalings:
                numbers = ((numbers - less) / over * times + plus).clip(low, high)
        return numbers

    def at(self, numbers: Floats) -> Floats:
        """The input as the model reads it."""
        inputs = self.scaled(numbers)
        for low, high in self.absent:
            inputs = np.where((low < inputs) & (inputs <= high), np.nan, inputs)
        return np.where(np.isnan(numbers), self.gap, inputs)

    def read(self, matrix: Floats) -> Floats:
        return self.at(matrix[:, self.feature])

    def last_up_to(self, limits: Floats) -> Floats:
        """The largest number that is scaled to at most each limit: -inf if none is, and inf if all are.

        Algebra would be a few bits off, and send a value that is on a split the wrong way. So this halves the floats.

        >>> curve = InputCurve(0, scalings=(Scaling(less=0.1, over=3),))
        >>> last = curve.last_up_to(np.array([0.7]))
        >>> (curve.scaled(np.append(last, np.nextafter(last, 9))) <= 0.7).tolist()
        [True, False]
        """
        limits, places = np.unique(limits, return_inverse=True)
        ends = np.array([-_LARGEST, _LARGEST])
        low, high = (np.full(len(limits), end) for end in _ranks(ends.view(np.int64)))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            within = self.scaled(_ranks(middle).view(np.float64)) <= limits
            low, high = np.where(within, middle, low), np.where(within, high, middle)
        least, most = self.scaled(ends)
        return np.select([most <= limits, least > limits], [np.inf, -np.inf], _ranks(low).view(np.float64))[places]

    def straight(self) -> tuple[float, float, float]:
        """The first number at which it rises, the first at which it no longer does, and its slope between them."""
        least, most = self.scaled(np.array([-_LARGEST, _LARGEST]))
        slope = math.prod(scaling.times / scaling.over for scaling in self.scalings)
        if least == most or all(scaling.high == math.inf for scaling in self.scalings):
            return -math.inf, math.inf, 0 if least == most else slope
        start, end = np.nextafter(self.last_up_to(np.array([least, np.nextafter(most, least)])), np.inf)
        return start, end, slope


def _ranks(bits: Ints) -> Ints:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)
