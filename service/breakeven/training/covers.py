"""The weight that reaches each node of a tree, from which reasons take their average case.

scikit-learn counts rows and not their weights, so after a sample its average case is far riskier than the table's.
"""

from dataclasses import replace

import numpy as np

from breakeven.compiled import Bools, Bytes, Floats, Ints, kernel
from breakeven.datasets.rows import Rows
from breakeven.scoring.scorers import Blend, Scorer
from breakeven.scoring.trees import Trees

# A node that none of the rows reach keeps this much of its count, so that no share is 0 / 0.
_TRACE = 1e-6


def reweighted(scorer: Scorer, rows: Rows) -> Scorer:
    if isinstance(scorer, Blend):
        return replace(scorer, trees=_reweighted(scorer.trees, rows))
    return _reweighted(scorer, rows) if isinstance(scorer, Trees) else scorer


def _reweighted(trees: Trees, rows: Rows) -> Trees:
    tests = trees.feature, trees.threshold, trees.category_set, trees.sets, trees.missing_left
    reached = _reached(rows.matrix, rows.weights, trees.roots, trees.left, trees.right, *tests)
    return replace(trees, weight=reached + _TRACE * trees.weight)


@kernel
def _reached(
    matrix: Floats,
    weights: Floats,
    roots: Ints,
    left: Ints,
    right: Ints,
    feature: Ints,
    threshold: Floats,
    category_set: Ints,
    sets: Bytes,
    missing_left: Bools,
) -> Floats:
    reached = np.zeros(len(feature))
    for row in range(len(matrix)):
        for node in roots:
            reached[node] += weights[row]
            while feature[node] >= 0:
                value = matrix[row, feature[node]]
                if np.isnan(value):
                    goes_left = missing_left[node]
                elif category_set[node] < 0:
                    goes_left = value <= threshold[node]
                else:
                    goes_left = sets[category_set[node], int(value) // 8] & (128 >> int(value) % 8) > 0
                node = left[node] if goes_left else right[node]
                reached[node] += weights[row]
    return reached
