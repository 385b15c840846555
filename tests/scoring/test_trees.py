import numpy as np
import pytest

from breakeven.scoring.trees import Trees

LEVELS = np.array([0, 5, 0, 700])


def random_trees(random, sizes, outputs):
    nodes, roots = [], []

    def grow(leaves):
        nodes.append([-1, -1, -1])
        node = len(nodes) - 1
        if leaves > 1:
            share = random.integers(1, leaves)
            right = grow(leaves - share)
            nodes[node] = [random.integers(len(LEVELS)), grow(share), right]
        return node

    roots = [grow(size) for size in sizes]
    feature, left, right = np.array(nodes).T
    count = len(nodes)
    return Trees(
        base=random.normal(size=outputs),
        levels=LEVELS,
        roots=np.array(roots),
        outputs=random.integers(outputs, size=len(roots)),
        feature=feature,
        threshold=np.where(random.random(count) < 0.02, np.inf, random.normal(size=count).round(3)),
        category_set=np.where((feature >= 0) & (LEVELS[feature] > 0), random.integers(40, size=count), -1),
        missing_left=random.random(count) < 0.5,
        left=left,
        right=right,
        value=random.normal(size=count),
        weight=np.ones(count),
        sets=np.packbits(random.random((40, LEVELS.max())) < 0.5, axis=1),
    )


def walked(trees, row):
    margins, sets = trees.base.copy(), np.unpackbits(trees.sets, axis=1)
    for node, output in zip(trees.roots, trees.outputs, strict=True):
        while trees.feature[node] >= 0:
            x = row[trees.feature[node]]
            if np.isnan(x):
                left = trees.missing_left[node]
            else:
                left = (
                    x <= trees.threshold[node]
                    if trees.category_set[node] < 0
                    else sets[trees.category_set[node], int(x)]
                )
            node = trees.left[node] if left else trees.right[node]
        margins[output] += trees.value[node]
    return margins


@pytest.mark.parametrize(
    ("sizes", "outputs"), [([1], 1), ([1, 2, 8, 31, 1, 64, 5], 1), ([16] * 9, 3), ([7, 3000, 200, 256, 257, 9], 2)]
)
def test_every_kernel_gives_the_plain_walk_to_the_bit(sizes, outputs):
    random = np.random.default_rng(len(sizes))
    trees = random_trees(random, sizes, outputs)
    on_splits = np.append(trees.threshold[np.isfinite(trees.threshold)], [0, 1e308, -1e308])
    values = np.concatenate([on_splits, np.nextafter(on_splits, np.inf), np.nextafter(on_splits, -np.inf)])
    matrix = np.column_stack([random.integers(n, size=1100) if n else random.choice(values, 1100) for n in LEVELS])
    matrix[random.random(matrix.shape) < 0.15] = np.nan
    expected = np.array([walked(trees, row) for row in matrix])
    for rows in (0, 1, 7, 40, 1030, 1100):
        np.testing.assert_array_equal(trees.margins(matrix[:rows]), expected[:rows])
