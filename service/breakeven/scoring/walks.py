"""Score a tree ensemble: find each row's leaves and add them up, always in the order of the trees.

A few rows descend all trees a level at a time, so that the loads of different trees overlap. Many rows take a
tree at a time: each row carries, in a byte, the number of the leftmost leaf below it, and each split in turn is
one vector compare-and-select over the block. That costs by the split, so a large tree is descended instead.
"""

from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.scoring.ensemble import Ensemble
from breakeven.scoring.lanes import Lanes, fill_lanes, goes_right

BLOCK = 1024
FEW_ROWS = 32
MOST_SWEPT_LEAVES = 200

# The columns of `Walks.trees`, and of `Walks.nodes` and `Walks.splits`.
_ROOT, _OUTPUT, _DEPTH, _FIRST_SPLIT, _END_SPLIT, _FIRST_LEAF, _BY_DEPTH, _DEPTH_RANK = range(8)
_TEST, _LEFT, _RIGHT, _LEAF = range(4)


class Walks(NamedTuple):
    """An ensemble laid out for scoring. In `nodes` the children are node indices, and a leaf is its own child.

    `splits` lists the inner nodes in preorder, with each child's leftmost leaf, counted within the tree.
    """

    features: Ints
    thresholds: Floats
    tables: Bytes
    trees: Ints
    nodes: Ints
    splits: Ints
    leaves: Floats
    base: Floats

    def margins(self, matrix: Floats) -> Floats:
        # Numba takes a microsecond longer over a tuple than over its arrays, which is a fifth of a row's time.
        return _margins(matrix, *self)


def plan_walks(trees: Ensemble, lanes: Lanes) -> Walks:
    """Lay out an ensemble's nodes and leaves in the arrays that the scoring kernels read."""
    roots, feature, left, right = (a.astype(np.int64) for a in (trees.roots, trees.feature, trees.left, trees.right))
    layout, nodes, splits, leaf_nodes = _lay_out(roots, feature, left, right, lanes.test)
    layout[:, _OUTPUT] = trees.outputs
    layout[:, _BY_DEPTH] = np.argsort(-layout[:, _DEPTH].astype(np.int64), kind="stable")
    layout[:, _DEPTH_RANK] = np.argsort(layout[:, _BY_DEPTH])
    leaves = trees.value[leaf_nodes].astype(np.float64)
    return Walks(lanes.features, lanes.thresholds, lanes.tables, layout, nodes, splits, leaves, trees.base)


@kernel
def _lay_out(roots: Ints, feature: Ints, left: Ints, right: Ints, tests: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Build the `trees`, `nodes` and `splits` tables of `Walks`, and list each leaf's node."""
    trees = np.zeros((len(roots), 8), np.uint32)
    nodes, splits = np.zeros((len(feature), 4), np.uint32), np.zeros((len(feature), 4), np.uint32)
    leaf_nodes = np.zeros(len(feature), np.int64)
    split = leaf = 0
    for tree, root in enumerate(roots):
        trees[tree, _ROOT], trees[tree, _FIRST_SPLIT], trees[tree, _FIRST_LEAF] = root, split, leaf
        first_leaf = leaf
        waiting = [(root, 0, -1)]
        while waiting:
            node, depth, right_of = waiting.pop()
            if right_of >= 0:
                splits[right_of, _RIGHT] = leaf - first_leaf
            if feature[node] < 0:
                nodes[node, _LEFT], nodes[node, _RIGHT], nodes[node, _LEAF] = node, node, leaf
                trees[tree, _DEPTH] = max(trees[tree, _DEPTH], depth)
                leaf_nodes[leaf] = node
                leaf += 1
            else:
                nodes[node, _TEST], nodes[node, _LEFT], nodes[node, _RIGHT] = (tests[node], left[node], right[node])
                splits[split, _TEST], splits[split, _LEFT] = tests[node], leaf - first_leaf
                waiting.append((right[node], depth + 1, split))
                waiting.append((left[node], depth + 1, -1))
                split += 1
        trees[tree, _END_SPLIT] = split
    return trees, nodes, splits[:split].copy(), leaf_nodes[:leaf]


@kernel
def _child(nodes: Ints, node: int, lanes: Bytes, row: int) -> int:
    """Return the child of `node` that a row goes to. `lanes` holds the rows encoded as bytes."""
    child: int = nodes[node, _LEFT + goes_right(nodes[node, _TEST], lanes, row)]
    return child


@kernel
def _add_few(lanes: Bytes, trees: Ints, nodes: Ints, leaves: Floats, sums: Floats) -> None:
    """Add leaf values to `sums` (outputs by rows), taking each row down all the trees a level at a time."""
    current = np.empty(len(trees), np.uint32)
    for row in range(lanes.shape[1]):
        for rank in range(len(trees)):
            current[rank] = trees[trees[rank, _BY_DEPTH], _ROOT]
        moving, level = len(trees), 0
        while moving:
            if trees[trees[moving - 1, _BY_DEPTH], _DEPTH] <= level:
                moving -= 1
                continue
            for rank in range(moving):
                current[rank] = _child(nodes, current[rank], lanes, row)
            level += 1
        for tree in range(len(trees)):
            sums[trees[tree, _OUTPUT], row] += leaves[nodes[current[trees[tree, _DEPTH_RANK]], _LEAF]]


@kernel
def _add_many(lanes: Bytes, trees: Ints, nodes: Ints, splits: Ints, leaves: Floats, sums: Floats) -> None:
    """Add leaf values to `sums` (outputs by rows), taking all the rows through one tree at a time."""
    rows = lanes.shape[1]
    leaf, current = np.empty(rows, np.uint8), np.empty(rows, np.uint32)
    for tree in range(len(trees)):
        output, first, end = trees[tree, _OUTPUT], trees[tree, _FIRST_SPLIT], trees[tree, _END_SPLIT]
        if end - first >= MOST_SWEPT_LEAVES:
            current[:] = trees[tree, _ROOT]
            for _ in range(trees[tree, _DEPTH]):
                for row in range(rows):
                    current[row] = _child(nodes, current[row], lanes, row)
            for row in range(rows):
                sums[output, row] += leaves[nodes[current[row], _LEAF]]
            continue
        leaf[:] = 0
        for split in range(first, end):
            test = splits[split, _TEST]
            lane, mask, cut = np.uint64(test >> 16), np.uint8(test >> 8), np.uint8(test)
            here, right = np.uint8(splits[split, _LEFT]), np.uint8(splits[split, _RIGHT])
            for row in range(rows):
                now = leaf[row]
                moves = (now == here) & (np.uint8(lanes[lane, row] & mask) > cut)
                leaf[row] = max(now, np.uint8(right * moves))
        tree_leaves = leaves[trees[tree, _FIRST_LEAF] :]
        for row in range(rows):
            sums[output, row] += tree_leaves[leaf[row]]


@kernel
def _margins(
    matrix: Floats,
    features: Ints,
    thresholds: Floats,
    tables: Bytes,
    trees: Ints,
    nodes: Ints,
    splits: Ints,
    leaves: Floats,
    base: Floats,
) -> Floats:
    """Score rows a `BLOCK` at a time. A block's lanes and sums have rows last, so that loops over rows vectorise."""
    margins = np.empty((len(matrix), len(base)))
    for first in range(0, len(matrix), BLOCK):
        lanes = fill_lanes(matrix[first : first + BLOCK], features, thresholds, tables)
        rows = lanes.shape[1]
        sums = np.empty((len(base), rows))
        for output in range(len(base)):
            sums[output] = base[output]
        if rows < FEW_ROWS:
            _add_few(lanes, trees, nodes, leaves, sums)
        else:
            _add_many(lanes, trees, nodes, splits, leaves, sums)
        for row in range(rows):
            for output in range(len(base)):
                margins[first + row, output] = sums[output, row]
    return margins
