"""Detect special codes: numbers such as -9999999 for "no file", which would distort a column's scale."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows

MOST_CODES_AT_AN_END = 6

_MANY_VALUES = 8
# The least gap from a code to the ordinary values, in multiples of their range, by the `signs` of `_are_codes`.
_LEAST_GAP = (np.inf, 1000, 10, 1)
_NINES = re.compile(r"9[6-9]|99+\d(\.9+)?")


def special_codes(rows: Rows) -> dict[int, Floats]:
    """Find the special codes, keyed by feature index. The labels play no part, so every fold can share them."""
    numbers = (index for index, feature in enumerate(rows.schema.features) if feature.kind == "number")
    return {index: codes for index in numbers if len(codes := codes_among(rows.matrix[:, index]))}


def codes_among(x: Floats) -> Floats:
    """Find a column's special codes: the most values at either end that are too far from the rest to be its tail.

    >>> codes_among(np.array([*range(600, 700), 5000.0])).tolist()
    []
    >>> codes_among(np.array([*range(600, 700), -9999999.0, 9999.0])).tolist()
    [-9999999.0, 9999.0]
    """
    distinct, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    for below, above in sorted(product(range(MOST_CODES_AT_AN_END + 1), repeat=2), key=sum, reverse=True):
        ordinary = distinct[below : max(len(distinct) - above, 0)]
        ends = [*range(below), *range(-above, 0)]
        if len(ordinary) >= max(len(ends), 2) and _are_codes(distinct[ends], counts[ends], ordinary):
            return distinct[ends]
    return distinct[:0]


def _are_codes(values: Floats, counts: Ints, ordinary: Floats) -> bool:
    """Whether all these values lie far enough outside the ordinary range to be special codes."""
    low, high = ordinary[[0, -1]].tolist()
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        customary = bool(_NINES.fullmatch(format_code(abs(value)))) or value <= 0 <= low
        signs = customary + (count > 1) + (len(ordinary) >= _MANY_VALUES)
        if max(low - value, value - high) <= _LEAST_GAP[signs] * (high - low):
            return False
    return True


def format_code(number: float) -> str:
    return f"{number:.15g}"


def code_remarks(rows: Rows) -> Iterator[str]:
    """Yield a note for the user on each feature that has special codes."""
    for index, codes in rows.codes.items():
        name, x, ordinary = rows.schema.names[index], rows.matrix[:, index], rows.ordinary(index)
        yield (
            f"{name} is {' or '.join(map(format_code, codes))} in {np.isin(x, codes).sum():,} of the training rows, "
            f"far from its other values ({ordinary.min():g} to {ordinary.max():g}). Such a value is taken as a code, "
            "not a quantity, and has a term of its own in an additive model"
        )
