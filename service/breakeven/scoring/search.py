"""Exact nearest-neighbour search.

Stored rows are split at medians into cells of `CELL` rows, each laid out feature by feature so that one query
against a cell is a vector loop. A cell is skipped when its bounding box is farther than the k-th best so far.
Queries go in blocks, a cell at a time, so that the cell stays in the processor's nearest cache.
Cells are in float32, which only filters: a row that could be near, given the rounding, is measured again in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints, kernel

CELL = 128
QUERIES = 64

_ROUNDING = 2.0**-22


class Index(NamedTuple):
    """A nearest-neighbour index. `cells` is cells by features (padded to a multiple of four) by rows (NaN-padded).

    `rows` maps cells' rows to `points`, and `lows` and `highs`, features by cells, are the bounding boxes. `reach` is
    the distance of the farthest point from the origin.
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
    """Divide the points into small cells by k-d splits, for a nearest-neighbour search."""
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
    row_indices = np.zeros((len(members), CELL), dtype=np.int64)
    for cell, indices, rows in zip(cells, row_indices, members, strict=True):
        cell[:, : len(rows)], indices[: len(rows)] = 0.0, rows
        cell[: points.shape[1], : len(rows)] = points[rows].T
    lows, highs = (np.ascontiguousarray(extreme(cells, axis=2).T) for extreme in (np.nanmin, np.nanmax))
    reach = float(np.linalg.norm(points, axis=1).max())
    padded_caps = np.pad(caps, (0, padding))
    return Index(np.ascontiguousarray(points), reach, cells.astype(np.float32), row_indices, lows, highs, padded_caps)


@kernel
def _square(gap: float, cap: float) -> float:
    """Return one feature's share of a squared distance: the square of `gap`, but at most `cap`."""
    square = gap * gap
    return cap if cap < square else square


@kernel
def _replace_worst(distances: Floats, rows: Ints, size: int, distance: float, row: int) -> None:
    """Replace the root of a max-heap of (distance, row) pairs, and sift the new pair down."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and (distances[child + 1], rows[child + 1]) > (distances[child], rows[child]):
            child += 1
        if (distances[child], rows[child]) <= (distance, row):
            break
        distances[node], rows[node] = distances[child], rows[child]
        node = child
    distances[node], rows[node] = distance, row


@kernel
def _rough_distances(queries: Any, q: int, cells: Any, cell: int, caps: Any, sums: Any, limit: Any) -> int:
    """Write the float32 squared distances from query `q` to a cell's rows in `sums`, and count those within `limit`."""
    for row in range(len(sums)):
        sums[row] = 0
    for f in range(0, len(caps), 4):
        q0, q1, q2, q3 = queries[q, f], queries[q, f + 1], queries[q, f + 2], queries[q, f + 3]
        c0, c1, c2, c3 = caps[f], caps[f + 1], caps[f + 2], caps[f + 3]
        f0, f1, f2, f3 = np.uint64(f), np.uint64(f + 1), np.uint64(f + 2), np.uint64(f + 3)
        for row in range(len(sums)):
            first = _square(cells[cell, f0, row] - q0, c0) + _square(cells[cell, f1, row] - q1, c1)
            sums[row] += first + (_square(cells[cell, f2, row] - q2, c2) + _square(cells[cell, f3, row] - q3, c3))
    near = 0
    for row in range(len(sums)):
        near += sums[row] <= limit
    return near


@kernel
def _rough_limit(distance: float, slack: float, features: int) -> Any:
    """Bound the float32 squared distance, rounding included, of a row whose true one is at most `distance`."""
    return np.float32((math.sqrt(distance) + slack) ** 2 * (1 + (features + 4) * _ROUNDING) + 1e-30)


@kernel
def _nearest(queries: Floats, k: int, index: Index) -> Ints:
    """Return each query's `k` nearest rows, nearest first. While searching, each query's row of results is a heap."""
    points, reach, cells, rows, lows, highs, caps = index
    count, features = queries.shape
    nearest, distances = np.zeros((count, k), np.int64), np.full((count, k), math.inf)
    rough, slacks = np.zeros((count, len(caps)), np.float32), np.zeros(count)
    sums, rough_caps, bounds = np.empty(CELL, np.float32), caps.astype(np.float32), np.zeros((count, len(cells)))

    def visit(q: int, cell: int) -> None:
        limit = _rough_limit(distances[q, 0], slacks[q], features)
        for slot in range(CELL if _rough_distances(rough, q, cells, cell, rough_caps, sums, limit) else 0):
            if sums[slot] <= limit:
                row, distance = rows[cell, slot], 0.0
                for f in range(features):
                    distance += _square(points[row, f] - queries[q, f], caps[f])
                if (distance, row) < (distances[q, 0], nearest[q, 0]):
                    _replace_worst(distances[q], nearest[q], k, distance, row)
                    limit = _rough_limit(distances[q, 0], slacks[q], features)

    for q in range(count):
        for f in range(features):
            x = rough[q, f] = queries[q, f]
            slacks[q] += x * x
            for cell in range(len(cells)):
                bounds[q, cell] += _square(max(lows[f, cell] - x, x - highs[f, cell], 0.0), caps[f])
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
        heap, result = distances[q], nearest[q]
        for size in range(k - 1, 0, -1):
            farthest = result[0]
            _replace_worst(heap, result, size, heap[size], result[size])
            result[size] = farthest
    return nearest
