"""The order of many scores, from the highest."""

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel


def descending(scores: Floats) -> Ints:
    """By sorting numbers, which is several times quicker than sorting by them.

    Each key holds a score's leading bits and its row. Rows whose leading bits tie are then put right.
    """
    row_mask = np.uint64((1 << len(scores).bit_length()) - 1)
    keys = _keys(scores.view(np.uint64), row_mask)
    keys.sort()
    order = (keys & row_mask).view(np.int64)
    unsettled = _unsettled(keys, row_mask, scores)
    order[unsettled] = order[unsettled][np.argsort(-scores[order[unsettled]], kind="stable")]
    return order


@kernel
def _keys(bits: Ints, row_mask: np.uint64) -> Ints:
    keys = np.empty(len(bits), np.uint64)
    sign = np.uint64(1 << 63)
    for row in range(len(bits)):
        # As unsigned numbers, negative floats already descend; the others are flipped. -0.0 counts as 0.0.
        falling = bits[row] if bits[row] > sign else ~(bits[row] | sign)
        keys[row] = falling & ~row_mask | np.uint64(row)
    return keys


@kernel
def _unsettled(keys: Ints, row_mask: np.uint64, scores: Floats) -> Bools:
    """The places in runs of keys that share their leading bits but not their score."""
    unsettled = np.zeros(len(keys), np.bool_)
    start, mixed = 0, False
    for at in range(1, len(keys) + 1):
        if at < len(keys) and keys[at] | row_mask == keys[start] | row_mask:
            mixed |= scores[keys[at] & row_mask] != scores[keys[start] & row_mask]
        else:
            if mixed:
                unsettled[start:at] = True
            start, mixed = at, False
    return unsettled
