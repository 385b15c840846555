"""Exact nearest-neighbour search.

Stored rows are split at medians into cells of `CELL` rows, each laid out feature by feature so that one query
against a cell is a vector loop. A cell is skipped when its bounding box is farther than the k-th best so far.
Queries go in blocks, a cell at a time, so that the cell stays in the processor's nearest cache.
"""

import math
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel

CELL = 128
QUERIES = 64


class Index(NamedTuple):
    """`cells` is cells by features by rows, with features padded to a multiple of four and rows with NaN."""

    cells: Floats
    rows: Ints
    lows: Floats
    highs: Floats
    caps: Floats

    def nearest(self, points: Floats, k: int) -> Ints:
        return _nearest(points, k, *self)


def build_index(points: Floats, caps: Floats) -> Index:
    waiting, members = [np.arange(len(points))], []
    while waiting:
        rows = waiting.pop()
        if len(rows) <= CELL:
            members.append(rows)
            continue
        widest = np.minimum(2 * points[rows[:: len(rows) // CELL]].var(axis=0), caps / 2).argmax()
        half = (len(rows) + CELL - 1) // CELL // 2 * CELL
        rows = rows[np.argpartition(points[rows, widest], half)]
        waiting += [rows[half:], rows[:half]]
    padding = -points.shape[1] % 4
    cells = np.full((len(members), points.shape[1] + padding, CELL), np.nan)
    places = np.zeros((len(members), CELL), dtype=np.int64)
    for cell, place, rows in zip(cells, places, members, strict=True):
        cell[:, : len(rows)], place[: len(rows)] = 0.0, rows
        cell[: points.shape[1], : len(rows)] = points[rows].T
    lows, highs = (np.ascontiguousarray(extreme(cells, axis=2).T) for extreme in (np.nanmin, np.nanmax))
    return Index(cells, places, lows, highs, np.pad(caps, (0, padding)))


@kernel
def _term(gap: float, cap: float) -> float:
    square = gap * gap
    return cap if cap < square else square


@kernel
def _replace_worst(distances: Floats, rows: Ints, size: int, distance: float, row: int) -> None:
    """Sift down a heap whose root is the farthest row, and the latest among equals."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and (distances[child + 1], rows[child + 1]) > (distances[child], rows[child]):
            child += 1
        if (distances[child], rows[child]) <= (distance, row):
            break
        distances[at], rows[at] = distances[child], rows[child]
        at = child
    distances[at], rows[at] = distance, row


@kernel
def _scan(query: Floats, cell: Floats, rows: Ints, caps: Floats, sums: Floats, distances: Floats, found: Ints) -> None:
    sums[:] = 0.0
    for f in range(0, len(query), 4):
        q0, q1, q2, q3 = query[f], query[f + 1], query[f + 2], query[f + 3]
        c0, c1, c2, c3 = caps[f], caps[f + 1], caps[f + 2], caps[f + 3]
        x0, x1, x2, x3 = cell[f], cell[f + 1], cell[f + 2], cell[f + 3]
        for at in range(len(sums)):
            total = sums[at] + _term(x0[at] - q0, c0) + _term(x1[at] - q1, c1)
            sums[at] = total + _term(x2[at] - q2, c2) + _term(x3[at] - q3, c3)
    worst, near = distances[0], 0
    for at in range(len(sums)):
        near += sums[at] <= worst
    for at in range(len(sums) if near else 0):
        if sums[at] <= distances[0] and (sums[at], rows[at]) < (distances[0], found[0]):
            _replace_worst(distances, found, len(found), sums[at], rows[at])


@kernel
def _nearest(points: Floats, k: int, cells: Floats, rows: Ints, lows: Floats, highs: Floats, caps: Floats) -> Ints:
    found = np.zeros((len(points), k), np.int64)
    sums = np.empty(CELL)
    for first in range(0, len(points), QUERIES):
        count = min(QUERIES, len(points) - first)
        queries, distances = np.zeros((count, len(caps))), np.full((count, k), math.inf)
        bounds = np.zeros((count, len(cells)))
        for q in range(count):
            for f in range(points.shape[1]):
                x = queries[q, f] = points[first + q, f]
                for cell in range(len(cells)):
                    bounds[q, cell] += _term(max(lows[f, cell] - x, x - highs[f, cell], 0.0), caps[f])
            # The closest cells go first, so that the k-th distance is tight before the rest are judged.
            for _ in range(min(len(cells), 2 + 4 * k // CELL)):
                cell = int(bounds[q].argmin())
                _scan(queries[q], cells[cell], rows[cell], caps, sums, distances[q], found[first + q])
                bounds[q, cell] = math.inf
        for cell in range(len(cells)):
            for q in range(count):
                if bounds[q, cell] <= distances[q, 0]:
                    _scan(queries[q], cells[cell], rows[cell], caps, sums, distances[q], found[first + q])
        for q in range(count):
            heap, own = distances[q], found[first + q]
            for size in range(k - 1, 0, -1):
                farthest = own[0]
                _replace_worst(heap, own, size, heap[size], own[size])
                own[size] = farthest
    return found
