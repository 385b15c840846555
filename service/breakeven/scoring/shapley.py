"""Exact path-dependent Shapley values (TreeSHAP) of an ensemble, at a cost linear in its nodes.

On the way to a leaf, each feature `j` has a `cover` (the share of training weight that its splits let through) and
is `on` if the row passes them all. With `factor_j(t) = cover_j * (1 - t) + on_j * t`, the leaf gives feature `i`

    value * integral from 0 to 1 of (on_i - cover_i) / factor_i(t) * product over j of factor_j(t) dt.

The integrand is a polynomial, so a few Gauss-Legendre points give it exactly. For each point, one pass down the
tree builds the products, and one pass up sums them over the leaves below each split. A split on a feature already
met replaces the earlier factor. Many rows go through a split as one vector loop; a few rows go one by one, through
the same arithmetic in the same order.
"""

from typing import Any, NamedTuple

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.scoring.lanes import fill_lanes
from breakeven.scoring.trees import Trees

BLOCK = 256
FEW_ROWS = 4

# A branch that no training row took still needs a factor that can be divided by.
_LEAST_COVER = 1e-100

# The columns of `Paths.trees`, `Paths.splits` and `Paths.edges`.
_OUTPUT, _FIRST_SPLIT, _END_SPLIT, _POINTS = range(4)
_NODE, _EARLIER, _FEATURE, _LANE, _MASK, _CUT = range(6)
_EARLIER_COVER, _LEFT_COVER, _RIGHT_COVER, _LEFT_VALUE, _RIGHT_VALUE = range(5)


class Paths(NamedTuple):
    """Within a tree the root is node 0, and the children of its `n`th split are nodes `2n + 1` and `2n + 2`.

    A split's earlier node is where the last split on its feature led, or else the root. An inner child has the
    value 1. `rules[n]` holds the `n` points of a quadrature, each with its weight.
    """

    features: Ints
    thresholds: Floats
    tables: Bytes
    trees: Ints
    splits: Ints
    edges: Floats
    rules: Floats
    base: Floats

    def terms(self, matrix: Floats) -> Floats:
        """Rows by features by outputs. With `base`, the mean training margin, they add up to the margins."""
        return _terms(matrix, self)


def plan_paths(trees: Trees) -> Paths:
    lanes = trees.lanes
    nodes = np.column_stack((trees.feature, trees.left, trees.right, lanes.lane, lanes.mask, lanes.cut))
    layout, splits, edges, means = _lay_out(
        trees.roots.astype(np.int64), nodes.astype(np.int64), trees.value.astype(float), trees.weight.astype(float)
    )
    layout[:, _OUTPUT] = trees.outputs
    most = int(layout[:, _POINTS].max(initial=0))
    rules = np.zeros((most + 1, most, 2))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :count] = np.column_stack((points + 1, weights)) / 2
    base = trees.base + np.bincount(trees.outputs.astype(np.int64), means, len(trees.base))
    return Paths(lanes.features, lanes.thresholds, lanes.tables, layout, splits, edges, rules, base)


@kernel
def _lay_out(roots: Ints, nodes: Ints, value: Floats, weight: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    trees, means = np.zeros((len(roots), 4), np.uint32), np.zeros(len(roots))
    splits, edges = np.zeros((len(nodes) // 2, 6), np.uint32), np.zeros((len(nodes) // 2, 5))
    end = 0
    for tree, root in enumerate(roots):
        first = end
        waiting = [(root, 0, 0, 1.0)]
        while waiting:
            node, own, distinct, share = waiting.pop()
            feature, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2]
            if feature < 0:
                means[tree] += share * value[node]
                trees[tree, _POINTS] = max(trees[tree, _POINTS], (distinct + 1) // 2)
                continue
            earlier = own
            while earlier and splits[first + (earlier - 1) // 2, _FEATURE] != feature:
                earlier = splits[first + (earlier - 1) // 2, _NODE]
            cover = edges[first + (earlier - 1) // 2, _LEFT_COVER + (earlier - 1) % 2] if earlier else 1.0
            for column, entry in enumerate((own, earlier, feature, nodes[node, 3], nodes[node, 4], nodes[node, 5])):
                splits[end, column] = entry
            edges[end, _EARLIER_COVER] = cover
            both = weight[left] + weight[right]
            for side, child in enumerate((left, right)):
                part = weight[child] / both if both > 0 else 0.5
                edges[end, _LEFT_COVER + side] = max(cover * part, _LEAST_COVER)
                edges[end, _LEFT_VALUE + side] = value[child] if nodes[child, 0] < 0 else 1.0
                waiting.append((child, 2 * (end - first) + 1 + side, distinct + (earlier == 0), share * part))
            end += 1
        trees[tree, _FIRST_SPLIT], trees[tree, _END_SPLIT] = first, end
    return trees, splits[:end], edges[:end], means


@kernel
def _split(
    edges: Floats, split: int, t: float, weight: float, left_on: float, right_on: float
) -> tuple[float, float, float, float]:
    """What the product is multiplied by on the left and right, then what each side's sum gives the feature."""
    on = left_on + right_on
    earlier, left, right = edges[split, _EARLIER_COVER], edges[split, _LEFT_COVER], edges[split, _RIGHT_COVER]
    undo = 1 / (earlier * (1 - t) + on * t)
    left_factor, right_factor = left * (1 - t) + left_on * t, right * (1 - t) + right_on * t
    given = (on - earlier) * undo
    return (
        left_factor * undo * edges[split, _LEFT_VALUE],
        right_factor * undo * edges[split, _RIGHT_VALUE],
        on * weight * ((left_on - left) / left_factor - given),
        on * weight * ((right_on - right) / right_factor - given),
    )


@kernel
def _add_few(lanes: Bytes, trees: Ints, splits: Ints, edges: Floats, rules: Floats, nodes: int, sums: Floats) -> None:
    on, products, gifts = np.ones(nodes), np.empty(nodes), np.empty(nodes)
    for row in range(lanes.shape[1]):
        for tree in range(len(trees)):
            output, first, count = trees[tree, _OUTPUT], trees[tree, _FIRST_SPLIT], trees[tree, _POINTS]
            size = np.int64(trees[tree, _END_SPLIT]) - np.int64(first)
            for at in range(size):
                split, left, right = _places(first, at)
                goes_right = (lanes[splits[split, _LANE], row] & splits[split, _MASK]) > splits[split, _CUT]
                on[right] = on[splits[split, _EARLIER]] * goes_right
                on[left] = on[splits[split, _EARLIER]] - on[right]
            for point in range(count):
                t, weight = rules[count, point, 0], rules[count, point, 1]
                products[0] = 1.0
                for at in range(size):
                    split, left, right = _places(first, at)
                    to_left, to_right, gifts[left], gifts[right] = _split(edges, split, t, weight, on[left], on[right])
                    above = products[splits[split, _NODE]]
                    products[left], products[right] = above * to_left, above * to_right
                for at in range(size - 1, -1, -1):
                    split, left, right = _places(first, at)
                    products[splits[split, _NODE]] = products[left] + products[right]
                    gift = products[left] * gifts[left] + products[right] * gifts[right]
                    sums[output, splits[split, _FEATURE], row] += gift


@kernel
def _add_many(lanes: Bytes, trees: Ints, splits: Ints, edges: Floats, rules: Floats, nodes: int, sums: Floats) -> None:
    rows = lanes.shape[1]
    on, products, gifts = np.ones((nodes, rows), np.uint8), np.empty((nodes, rows)), np.empty((nodes, 2))
    for tree in range(len(trees)):
        output, first, count = trees[tree, _OUTPUT], trees[tree, _FIRST_SPLIT], trees[tree, _POINTS]
        size = np.int64(trees[tree, _END_SPLIT]) - np.int64(first)
        for at in range(size):
            split, left, right = _places(first, at)
            earlier, lane = splits[split, _EARLIER], splits[split, _LANE]
            mask, cut = np.uint8(splits[split, _MASK]), np.uint8(splits[split, _CUT])
            for row in range(rows):
                was, goes_right = on[earlier, row], np.uint8(lanes[lane, row] & mask) > cut
                on[left, row], on[right, row] = was * (not goes_right), was * goes_right
        for point in range(count):
            t, weight = rules[count, point, 0], rules[count, point, 1]
            products[0] = 1.0
            for at in range(size):
                split, left, right = _places(first, at)
                left_taken, right_passed, gifts[left, 0], gifts[right, 0] = _split(edges, split, t, weight, 1.0, 0.0)
                left_passed, right_taken, gifts[left, 1], gifts[right, 1] = _split(edges, split, t, weight, 0.0, 1.0)
                left_off, right_off, _, _ = _split(edges, split, t, weight, 0.0, 0.0)
                node = splits[split, _NODE]
                for row in range(rows):
                    above, left_on, right_on = products[node, row], on[left, row], on[right, row]
                    products[left, row] = above * _pick(left_on, right_on, left_taken, left_passed, left_off)
                    products[right, row] = above * _pick(left_on, right_on, right_passed, right_taken, right_off)
            for at in range(size - 1, -1, -1):
                split, left, right = _places(first, at)
                node, feature = splits[split, _NODE], splits[split, _FEATURE]
                left_taken, left_passed = gifts[left, 0], gifts[left, 1]
                right_passed, right_taken = gifts[right, 0], gifts[right, 1]
                for row in range(rows):
                    below_left, below_right = products[left, row], products[right, row]
                    left_on, right_on = on[left, row], on[right, row]
                    products[node, row] = below_left + below_right
                    gift = below_left * _pick(left_on, right_on, left_taken, left_passed, 0.0)
                    gift += below_right * _pick(left_on, right_on, right_passed, right_taken, 0.0)
                    sums[output, feature, row] += gift


@kernel
def _places(first: int, at: int) -> tuple[Any, Any, Any]:
    """A split and its children. Unsigned, which spares Numba's check for negative indices."""
    return np.uint64(first + at), np.uint64(2 * at + 1), np.uint64(2 * at + 2)


@kernel
def _pick(left_on: int, right_on: int, if_left: float, if_right: float, otherwise: float) -> float:
    unless_left = if_right if right_on else otherwise
    return if_left if left_on else unless_left


@kernel
def _terms(matrix: Floats, paths: Paths) -> Floats:
    features, thresholds, tables, trees, splits, edges, rules, base = paths
    terms = np.empty((len(matrix), matrix.shape[1], len(base)))
    nodes = 1
    for tree in range(len(trees)):
        nodes = max(nodes, 2 * int(np.int64(trees[tree, _END_SPLIT]) - np.int64(trees[tree, _FIRST_SPLIT])) + 1)
    # Fewer rows at a time for a large tree, so that its products stay near the processor.
    block = min(BLOCK, max(32, 2**17 // nodes // 32 * 32))
    for first in range(0, len(matrix), block):
        lanes = fill_lanes(matrix[first : first + block], features, thresholds, tables)
        sums = np.zeros((len(base), matrix.shape[1], lanes.shape[1]))
        if lanes.shape[1] < FEW_ROWS:
            _add_few(lanes, trees, splits, edges, rules, nodes, sums)
        else:
            _add_many(lanes, trees, splits, edges, rules, nodes, sums)
        for row, feature, output in np.ndindex(lanes.shape[1], matrix.shape[1], len(base)):
            terms[first + row, feature, output] = sums[output, feature, row]
    return terms
