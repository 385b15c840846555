"""Exact nearest-neighbour search.

Stored rows are split at medians into cells of `CELL` rows, each laid out feature by feature so that one query
against a cell is a vector loop. A cell is skipped when its bounding box is farther than the k-th best so far.
Queries go in blocks, a cell at a time, so that the cell stays in the processor's nearest cache.
Cells are in float32, which only sifts: a row that could be near, given the rounding, is measured again in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel

CELL = 128
QUERIES = 64

_ROUNDING = 2.0**-22


class Index(NamedTuple):
    """`cells` is cells by features by rows, with features padded to a multiple of four and rows with NaN.

    `reach` is the distance of the farthest of `points` from the origin.
    """

    points: Floats
    reach: float
    cells: Any
    rows: Ints
    lows: Floats
    highs: Floats
    caps: Floats

    def nearest(self, points: Floats, k: int) -> Ints:
        firsts = range(0, max(len(points), 1), QUERIES)
        return np.concatenate([_nearest(points[first : first + QUERIES], k, self) for first in firsts])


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
    reach = float(np.linalg.norm(points, axis=1).max())
    return Index(
        np.ascontiguousarray(points), reach, cells.astype(np.float32), places, lows, highs, np.pad(caps, (0, padding))
    )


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
def _sift(queries: Any, q: int, cells: Any, cell: int, caps: Any, sums: Any, limit: Any) -> int:
    """Put the rough distances in `sums`, and count those within the limit."""
    for at in range(len(sums)):
        sums[at] = 0
    for f in range(0, len(caps), 4):
        q0, q1, q2, q3 = queries[q, f], queries[q, f + 1], queries[q, f + 2], queries[q, f + 3]
        c0, c1, c2, c3 = caps[f], caps[f + 1], caps[f + 2], caps[f + 3]
        f0, f1, f2, f3 = np.uint64(f), np.uint64(f + 1), np.uint64(f + 2), np.uint64(f + 3)
        for at in range(len(sums)):
            first = _term(cells[cell, f0, at] - q0, c0) + _term(cells[cell, f1, at] - q1, c1)
            sums[at] += first + (_term(cells[cell, f2, at] - q2, c2) + _term(cells[cell, f3, at] - q3, c3))
    near = 0
    for at in range(len(sums)):
        near += sums[at] <= limit
    return near


@kernel
def _limit(distance: float, slack: float, features: int) -> Any:
    """The most that a row within this squared distance can seem to be away in float32."""
    return np.float32((math.sqrt(distance) + slack) ** 2 * (1 + (features + 4) * _ROUNDING) + 1e-30)


@kernel
def _nearest(queries: Floats, k: int, index: Index) -> Ints:
    points, reach, cells, rows, lows, highs, caps = index
    count, features = queries.shape
    nearest, distances = np.zeros((count, k), np.int64), np.full((count, k), math.inf)
    rough, slacks = np.zeros((count, len(caps)), np.float32), np.zeros(count)
    sums, rough_caps, bounds = np.empty(CELL, np.float32), caps.astype(np.float32), np.zeros((count, len(cells)))

    def visit(q: int, cell: int) -> None:
        limit = _limit(distances[q, 0], slacks[q], features)
        for at in range(CELL if _sift(rough, q, cells, cell, rough_caps, sums, limit) else 0):
            if sums[at] <= limit:
                row, distance = rows[cell, at], 0.0
                for f in range(features):
                    distance += _term(points[row, f] - queries[q, f], caps[f])
                if (distance, row) < (distances[q, 0], nearest[q, 0]):
                    _replace_worst(distances[q], nearest[q], k, distance, row)
                    limit = _limit(distances[q, 0], slacks[q], features)

    for q in range(count):
        for f in range(features):
            x = rough[q, f] = queries[q, f]
            slacks[q] += x * x
            for cell in range(len(cells)):
                bounds[q, cell] += _term(max(lows[f, cell] - x, x - highs[f, cell], 0.0), caps[f])
        slacks[q] = (math.sqrt(slacks[q]) + reach) * _ROUNDING
        # The closest cells go first, so that the k-th distance is tight before the rest are judged.
        for _ in range(min(len(cells), 2 + 4 * k // CELL)):
            closest = int(bounds[q].argmin())
            visit(q, closest)
            bounds[q, closest] = math.inf
    for cell in range(len(cells)):
        for q in range(count):
            if bounds[q, cell] <= distances[q, 0]:
                visit(q, cell)
    for q in range(count):
        heap, own = distances[q], nearest[q]
        for size in range(k - 1, 0, -1):
            farthest = own[0]
            _replace_worst(heap, own, size, heap[size], own[size])
            own[size] = farthest
    return nearest
