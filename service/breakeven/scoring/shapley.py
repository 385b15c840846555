"""Exact path-dependent Shapley values (TreeSHAP) of an ensemble, at a cost linear in its nodes.

On the way to a leaf, each feature `j` has a `cover` (the share of training weight that passes its splits) and
is `on` if the row passes them all. With `factor_j(t) = cover_j * (1 - t) + on_j * t`, the leaf gives feature `i`

    value * integral from 0 to 1 of (on_i - cover_i) / factor_i(t) * product over j of factor_j(t) dt.

The integrand is a polynomial, so a few Gauss-Legendre points give it exactly. A split on a feature already met replaces
the earlier factor. For each point, a pass down the trees gives the product `above` each split, and a pass up gives the
sum `below` each node, of its leaves' values times the factors on their way. The integrand then telescopes: a split at
which the row is still on gives its feature

    above / replaced factor * (below the child that the row takes - below the split) / (1 - t).

Trees are taken in small groups (groves), whose splits are ordered level by level. So even for one row the arithmetic is
a vector loop over a few hundred splits, and in the two passes no split waits for the one before it.
"""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.scoring.lanes import fill_lanes, goes_right
from breakeven.scoring.trees import Trees

BLOCK = 128
# What is worked out for this many splits stays in the processor's first cache.
GROVE_SPLITS = 256

# A branch that no training row took still needs a factor that can be divided by.
_LEAST_COVER = 1e-100

# The columns of `Paths.groves`, and the rows of `Paths.splits` and `Paths.edges`.
_FIRST, _END, _POINTS = range(3)
_NODE, _PARENT, _EARLIER, _TERM, _TEST = range(5)
_EARLIER_COVER, _LEFT_COVER, _RIGHT_COVER, _LEFT_VALUE, _RIGHT_VALUE = range(5)


class Paths(NamedTuple):
    """An ensemble laid out for TreeSHAP. `splits` and `edges` have a column for each split, grove after grove.

    In a grove of `n` splits, split `s` has the children `s` and `n + s`. A root is node `2n`, and its parent `n`. A
    split's earlier node is where the last split on its feature led, or else the root. Its term is the index of its
    feature and output in a row's result. `rules[n]` holds the `n` points of a quadrature, each with its weight.
    """

    features: Ints
    thresholds: Floats
    tables: Bytes
    groves: Ints
    splits: Ints
    edges: Floats
    rules: Floats
    base: Floats

    def terms(self, matrix: Floats) -> Floats:
        """Return Shapley values, rows by features by outputs. With `base`, the mean margin, they sum to the margins."""
        return _terms(matrix, *self)


def plan_paths(trees: Trees) -> Paths:
    """Lay out an ensemble's splits and quadrature rules for TreeSHAP."""
    lanes, outputs = trees.lanes, trees.outputs.astype(np.int64)
    nodes = np.column_stack((trees.feature, trees.left, trees.right, lanes.test)).astype(np.int64)
    roots, values, covers = trees.roots.astype(np.int64), trees.value.astype(float), trees.weight.astype(float)
    groves, splits, edges, means = _lay_out(roots, outputs, len(trees.base), nodes, values, covers)
    most = int(groves[:, _POINTS].max(initial=0))
    rules = np.zeros((most + 1, most, 2))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :count] = np.column_stack((points + 1, weights)) / 2
    base = trees.base + np.bincount(outputs, means, len(trees.base))
    return Paths(lanes.features, lanes.thresholds, lanes.tables, groves, splits, edges, rules, base)


@kernel
def _count_splits(root: int, nodes: Ints) -> int:
    count, waiting = 0, [root]
    while waiting:
        node = waiting.pop()
        if nodes[node, 0] >= 0:
            count += 1
            waiting.append(nodes[node, 1])
            waiting.append(nodes[node, 2])
    return count


@kernel
def _lay_out(
    roots: Ints, outputs: Ints, width: int, nodes: Ints, value: Floats, weight: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """Build the arrays of `Paths`, and each tree's mean value. A row of `nodes` is (feature, left, right, test)."""
    # Not NumPy's sum, for which Numba would import SciPy into the server.
    sizes, total = np.empty(len(roots), np.int64), 0
    for tree, root in enumerate(roots):
        sizes[tree] = _count_splits(root, nodes)
        total += sizes[tree]
    groves, means = np.zeros((len(roots), 3), np.int64), np.zeros(len(roots))
    splits, edges = np.zeros((5, total), np.uint32), np.zeros((5, total))
    grove = first = start = 0
    while start < len(roots):
        stop, size = start + 1, sizes[start]
        while stop < len(roots) and size + sizes[stop] <= GROVE_SPLITS:
            stop, size = stop + 1, size + sizes[stop]
        end, top = first, 2 * size
        # The loop goes on through what it appends, which makes the order breadth first.
        waiting = [(tree, roots[tree], top, 0, 1.0) for tree in range(start, stop)]
        for tree, node, slot, distinct, share in waiting:
            feature, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2]
            if feature < 0:
                means[tree] += share * value[node]
                groves[grove, _POINTS] = max(groves[grove, _POINTS], (distinct + 1) // 2)
                continue
            earlier, term = slot, feature * width + outputs[tree]
            while earlier != top and splits[_TERM, first + earlier % size] != term:
                earlier = splits[_NODE, first + earlier % size]
            cover = 1.0 if earlier == top else edges[_LEFT_COVER + earlier // size, first + earlier % size]
            parent = size if slot == top else slot % size
            for row, entry in enumerate((slot, parent, earlier, term, nodes[node, 3])):
                splits[row, end] = entry
            edges[_EARLIER_COVER, end] = cover
            both = weight[left] + weight[right]
            for side, child in enumerate((left, right)):
                part = weight[child] / both if both > 0 else 0.5
                edges[_LEFT_COVER + side, end] = max(cover * part, _LEAST_COVER)
                edges[_LEFT_VALUE + side, end] = value[child]
                waiting.append((tree, child, end - first + side * size, distinct + (earlier == top), share * part))
            end += 1
        groves[grove, _FIRST], groves[grove, _END] = first, end
        grove, first, start = grove + 1, end, stop
    return groves[:grove], splits, edges, means


@kernel
def _terms(
    matrix: Floats,
    features: Ints,
    thresholds: Floats,
    tables: Bytes,
    groves: Ints,
    splits: Ints,
    edges: Floats,
    rules: Floats,
    base: Floats,
) -> Floats:
    """Compute `Paths.terms`. Indices are unsigned, which spares Numba's sign check and lets the loops vectorise."""
    terms, most = np.zeros((len(matrix), matrix.shape[1] * len(base))), 0
    for grove in range(len(groves)):
        most = max(most, groves[grove, _END] - groves[grove, _FIRST])
    on, factors, below = np.empty(2 * most + 1), np.empty(2 * most + 1), np.empty(2 * most + 1)
    undo, above, credit = np.empty(most), np.empty(most + 1), np.empty(most)
    for start in range(0, len(matrix), BLOCK):
        lanes = fill_lanes(matrix[start : start + BLOCK], features, thresholds, tables)
        for grove in range(len(groves)):
            first, points = np.uint64(groves[grove, _FIRST]), groves[grove, _POINTS]
            size = np.uint64(groves[grove, _END]) - first
            on[size + size] = factors[size + size] = above[size] = 1.0
            for split in range(size):
                below[split] = edges[_LEFT_VALUE, first + split]
                below[size + split] = edges[_RIGHT_VALUE, first + split]
            for row in range(lanes.shape[1]):
                for split in range(size):
                    was = on[splits[_EARLIER, first + split]]
                    right = was * goes_right(splits[_TEST, first + split], lanes, row)
                    on[split], on[size + split], credit[split] = was - right, right, 0.0
                for t, weight in rules[points, :points]:
                    _fill_factors(edges, first, size, on, t, undo, factors)
                    _pass_down_and_up(splits, first, size, factors, above, below)
                    for split in range(size):
                        left, right = below[split], below[size + split]
                        both = factors[split] * left + factors[size + split] * right
                        gap = on[split] * (left - both) + on[size + split] * (right - both)
                        credit[split] += weight / (1 - t) * above[split] * undo[split] * gap
                for split in range(size):
                    terms[np.uint64(start + row), splits[_TERM, first + split]] += credit[split]
    return terms.reshape(len(matrix), matrix.shape[1], len(base))


@kernel
def _fill_factors(
    edges: Floats, first: np.uint64, size: np.uint64, on: Floats, t: float, undo: Floats, factors: Floats
) -> None:
    """Set `undo` to the reciprocal of the factor that each split replaces, and `factors` to each child's times that."""
    for split in range(size):
        undo[split] = 1 / (edges[_EARLIER_COVER, first + split] * (1 - t) + (on[split] + on[size + split]) * t)
    for cover, side in ((_LEFT_COVER, np.uint64(0)), (_RIGHT_COVER, size)):
        for split in range(size):
            factors[side + split] = (edges[cover, first + split] * (1 - t) + on[side + split] * t) * undo[split]


@kernel
def _pass_down_and_up(
    splits: Ints, first: np.uint64, size: np.uint64, factors: Floats, above: Floats, below: Floats
) -> None:
    """Fill `above`, the product of factors down to each split, and `below`, the weighted leaf sum under each node."""
    for down in range(size):
        above[down] = above[splits[_PARENT, first + down]] * factors[splits[_NODE, first + down]]
        up = size - down - np.uint64(1)
        below[splits[_NODE, first + up]] = factors[up] * below[up] + factors[size + up] * below[size + up]
