"""Reduce every split of an ensemble to one test on a byte.

A value first becomes a slot: a category's code, or the count of the feature's thresholds below a number, with a
last slot for missing. Tables then turn the slot into the bytes of the feature's lanes, which hold one byte per row.
A number's lane serves 255 thresholds and one direction for missing; a category's lane serves eight sets, a bit each.
Whatever its kind, a node sends a row right when `(byte & mask) > cut`.
"""

import math
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.scoring.ensemble import Ensemble

# Rows are read a column at a time, so only this many are taken at once, which stay in the processor's cache.
_STRIP = 128
# Fewer than twice this many thresholds are counted with vector comparisons, which beats searching them.
_COUNTED = 8

# The columns of `Lanes.features`.
_COLUMN, _FIRST_THRESHOLD, _SEARCH_STEP, _SLOTS, _FIRST_TABLE, _FIRST_LANE, _END_LANE = range(7)


class Lanes(NamedTuple):
    """The tables that turn feature values into bytes, and each node's `test`: `lane << 16 | mask << 8 | cut`."""

    features: Ints
    thresholds: Floats  # Each feature's are padded for a binary search.
    tables: Bytes
    test: Ints


def plan_lanes(trees: Ensemble) -> Lanes:
    """Build the tables that encode rows as bytes, so that each of the trees' splits is one test of a byte."""
    nodes = len(trees.feature)
    lane, mask, cut = np.zeros(nodes, np.uint32), np.zeros(nodes, np.uint8), np.zeros(nodes, np.uint8)
    features, all_thresholds, all_tables = [], [np.empty(0)], [np.empty(0, np.uint8)]
    first_threshold = first_table = first_lane = 0
    for column in np.unique(trees.feature[trees.feature >= 0]).tolist():
        splits = np.flatnonzero(trees.feature == column)
        missing_right = ~trees.missing_left[splits]
        if levels := int(trees.levels[column]):
            keys, bit = np.unique(trees.category_set[splits] * 2 + missing_right, return_inverse=True)
            right = np.column_stack((1 - np.unpackbits(trees.sets[keys // 2], axis=1, count=levels), keys % 2))
            tables = np.packbits(right.astype(np.uint8), axis=0, bitorder="little")
            offset, mask[splits], padded = bit // 8, 1 << bit % 8, np.empty(0)
        else:
            thresholds, rank = np.unique(trees.threshold[splits], return_inverse=True)
            keys, offset = np.unique(rank // 255 * 2 + missing_right, return_inverse=True)
            present = np.clip(np.arange(len(thresholds) + 1) - keys[:, None] // 2 * 255, 0, 255)
            tables = np.column_stack((present, keys % 2 * 255)).astype(np.uint8)
            mask[splits], cut[splits] = 255, rank % 255
            padded = np.full(2 ** len(thresholds).bit_length(), np.inf)
            padded[: len(thresholds)] = thresholds
        lane[splits] = first_lane + offset
        end_lane = first_lane + len(tables)
        features.append((column, first_threshold, len(padded) // 2, tables.shape[1], first_table, first_lane, end_lane))
        all_thresholds.append(padded)
        all_tables.append(tables.ravel())
        first_threshold, first_table = first_threshold + len(padded), first_table + tables.size
        first_lane = end_lane
    layout = np.array(features, dtype=np.uint64).reshape(-1, 7)
    test = lane << 16 | mask.astype(np.uint32) << 8 | cut
    return Lanes(layout, np.concatenate(all_thresholds), np.concatenate(all_tables), test)


@kernel
def goes_right(test: int, lanes: Bytes, row: int) -> bool:
    return bool(np.uint8(lanes[np.uint64(test >> 16), np.uint64(row)] & (test >> 8)) > np.uint8(test))


@kernel
def fill_lanes(rows: Floats, features: Ints, thresholds: Floats, tables: Bytes) -> Bytes:
    """Encode rows as bytes, lanes by rows. Indices are unsigned, which spares Numba's check for negative ones."""
    one = np.uint64(1)
    lanes = np.empty((features[-1, _END_LANE] if len(features) else one, np.uint64(len(rows))), np.uint8)
    values, slots = np.empty(_STRIP), np.empty(_STRIP, np.uint64)
    for first in range(np.uint64(0), np.uint64(len(rows)), np.uint64(_STRIP)):
        count = min(np.uint64(_STRIP), np.uint64(len(rows)) - first)
        for index in range(len(features)):
            column, step, width = features[index, _COLUMN], features[index, _SEARCH_STEP], features[index, _SLOTS]
            start = features[index, _FIRST_THRESHOLD]
            for row in range(count):
                values[row], slots[row] = rows[first + row, column], 0
            if not step:
                for row in range(count):
                    slots[row] = np.uint64(np.int64(values[row]))
            elif step <= _COUNTED and count > _COUNTED:
                for threshold in thresholds[start : start + width - np.uint64(2)]:
                    for row in range(count):
                        slots[row] += np.uint64(threshold < values[row])
            else:
                while step:
                    for row in range(count):
                        slots[row] += step * np.uint64(thresholds[start + step - one + slots[row]] < values[row])
                    step >>= one
            for row in range(count):
                slots[row] = width - one if math.isnan(values[row]) else slots[row]
            table = features[index, _FIRST_TABLE]
            for lane in range(features[index, _FIRST_LANE], features[index, _END_LANE]):
                for row in range(count):
                    lanes[lane, first + row] = tables[table + slots[row]]
                table += width
    return lanes
