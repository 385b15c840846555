"""A fast descending argsort for many scores."""

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel


def descending(scores: Floats) -> Ints:
    """The indices that order scores from the highest. It sorts packed keys, several times faster than `argsort`.

    Each key holds a score's leading bits and its row. Rows whose leading bits tie are then sorted exactly.
    """
    row_mask = np.uint64((1 << len(scores).bit_length()) - 1)
    keys = _packed_sort_keys(scores.view(np.uint64), row_mask)
    keys.sort()
    order = (keys & row_mask).view(np.int64)
    unsettled = _false_ties(keys, row_mask, scores)
    order[unsettled] = order[unsettled][np.argsort(-scores[order[unsettled]], kind="stable")]
    return order


@kernel
def _packed_sort_keys(bits: Ints, row_mask: np.uint64) -> Ints:
    """Pack each float's bits and its row number into one integer, so that sorting puts the highest float first."""
    keys = np.empty(len(bits), np.uint64)
    sign = np.uint64(1 << 63)
    for row in range(len(bits)):
        # As unsigned numbers, negative floats already descend; the others are flipped. -0.0 counts as 0.0.
        falling = bits[row] if bits[row] > sign else ~(bits[row] | sign)
        keys[row] = falling & ~row_mask | np.uint64(row)
    return keys


@kernel
def _false_ties(keys: Ints, row_mask: np.uint64, scores: Floats) -> Bools:
    """Mark the runs of sorted keys that share their leading bits but not their score."""
    unsettled = np.zeros(len(keys), np.bool_)
    start, mixed = 0, False
    for end in range(1, len(keys) + 1):
        if end < len(keys) and keys[end] | row_mask == keys[start] | row_mask:
            mixed |= scores[keys[end] & row_mask] != scores[keys[start] & row_mask]
        else:
            if mixed:
                unsettled[start:end] = True
            start, mixed = end, False
    return unsettled
