"""Recompute each tree node's cover (the training weight that reaches it), which defines the baseline for reasons.

scikit-learn counts rows and ignores their weights, so after sampling its average case is far riskier than the table's.
"""

from dataclasses import replace

import numpy as np

from breakeven.compiled import Bools, Bytes, Floats, Ints, kernel
from breakeven.datasets.rows import Rows
from breakeven.scoring.scorers import Blend, Scorer
from breakeven.scoring.trees import Trees

# A node that none of the rows reach keeps this fraction of its old count, so that no share is 0 / 0.
_OLD_COUNT_SHARE = 1e-6


def with_weighted_covers(scorer: Scorer, rows: Rows) -> Scorer:
    """Recompute the training weight at each node of a scorer's trees. Other scorers are unchanged."""
    if isinstance(scorer, Blend):
        return replace(scorer, trees=_with_covers(scorer.trees, rows))
    return _with_covers(scorer, rows) if isinstance(scorer, Trees) else scorer


def _with_covers(trees: Trees, rows: Rows) -> Trees:
    tests = trees.feature, trees.threshold, trees.category_set, trees.sets, trees.missing_left
    reached = _weight_by_node(rows.matrix, rows.weights, trees.roots, trees.left, trees.right, *tests)
    return replace(trees, weight=reached + _OLD_COUNT_SHARE * trees.weight)


@kernel
def _weight_by_node(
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
    """Sum the weights of the rows that reach each node. The node arrays are laid out as in `Ensemble`."""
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
