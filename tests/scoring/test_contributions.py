from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from breakeven.features.schema import Feature, Schema
from breakeven.scoring.calibration import Calibration, uncalibrated
from breakeven.scoring.contributions import calibrated_explainer
from breakeven.scoring.neighbours import Neighbours, Space
from breakeven.scoring.scorers import Votes
from breakeven.scoring.shapley import plan_paths
from breakeven.scoring.trees import Trees
from breakeven.training.export import Column
from breakeven.training.histogram_trees import read_histogram_trees

LEVELS = np.array([0, 5, 0, 3, 0])


def random_trees(seed, outputs=1, depth=6):
    """Features repeat along a path, some branches have no weight, and the first tree is a lone leaf."""
    random, nodes = np.random.default_rng(seed), []

    def grow(weight, room):
        at = len(nodes)
        nodes.append([-1, -1, -1, weight])
        if room and random.random() < 0.85:
            share = random.choice([0, *random.random(9)])
            children = grow(weight * share, room - 1), grow(weight * (1 - share), room - 1)
            nodes[at][:3] = random.integers(len(LEVELS)), *children
        return at

    roots = np.array([grow(100.0, room) for room in (0, *[depth] * 5)])
    feature, left, right = np.array([node[:3] for node in nodes]).T
    count = len(nodes)
    return Trees(
        base=random.normal(size=outputs),
        levels=LEVELS,
        roots=roots,
        outputs=np.arange(len(roots)) % outputs,
        feature=feature,
        threshold=random.normal(size=count).round(1),
        category_set=np.where((feature >= 0) & (LEVELS[feature] > 0), random.integers(16, size=count), -1),
        missing_left=random.random(count) < 0.5,
        left=left,
        right=right,
        value=random.normal(size=count),
        weight=np.array([node[3] for node in nodes]),
        sets=random.integers(256, size=(16, 1), dtype=np.uint8),
    )


def random_rows(count, seed=0):
    random = np.random.default_rng(seed)
    matrix = np.column_stack([random.integers(n, size=count) if n else random.normal(size=count) for n in LEVELS])
    return np.where(random.random(matrix.shape) < 0.2, np.nan, matrix.round(1))


def expected(trees, row, known):
    def below(node):
        feature, left, right = trees.feature[node], trees.left[node], trees.right[node]
        if feature < 0:
            return trees.value[node]
        if feature not in known:
            share = trees.weight[left] / trees.weight[node] if trees.weight[node] else 0.5
            return share * below(left) + (1 - share) * below(right)
        if np.isnan(x := row[feature]):
            return below(left if trees.missing_left[node] else right)
        if trees.category_set[node] >= 0:
            return below(left if np.unpackbits(trees.sets[trees.category_set[node]])[int(x)] else right)
        return below(left if x <= trees.threshold[node] else right)

    return trees.base + np.bincount(trees.outputs, [below(root) for root in trees.roots])


def shapley(worth, players):
    """By the definition, over every coalition."""
    worths = {frozenset(s): worth(s) for size in range(players + 1) for s in combinations(range(players), size)}
    return np.array(
        [
            sum((worths[s | {i}] - w) / players / comb(players - 1, len(s)) for s, w in worths.items() if i not in s)
            for i in range(players)
        ]
    )


@pytest.mark.parametrize(("seed", "outputs"), [(0, 1), (1, 1), (2, 3), (3, 2)])
def test_trees_match_brute_force(seed, outputs):
    trees, matrix = random_trees(seed, outputs), random_rows(12, seed)
    paths = plan_paths(trees)
    truth = [shapley(lambda known, row=row: expected(trees, row, known), len(LEVELS)) for row in matrix]
    np.testing.assert_allclose(paths.terms(matrix), truth, rtol=0, atol=1e-12)
    np.testing.assert_allclose(paths.base, expected(trees, None, ()), rtol=0, atol=1e-12)


def test_a_row_gets_the_same_bits_alone_and_in_any_batch():
    trees, matrix = random_trees(4, 2, depth=12), random_rows(290)
    paths = plan_paths(trees)
    together = paths.terms(matrix)
    assert np.array_equal(together, np.concatenate([paths.terms(row[None]) for row in matrix]))
    np.testing.assert_allclose(paths.base + together.sum(axis=1), trees.margins(matrix), rtol=0, atol=1e-11)


@pytest.mark.filterwarnings("ignore:::shap")
@pytest.mark.parametrize("classes", [2, 3])
def test_deep_boosted_trees_match_the_shap_package(classes):
    import shap

    random = np.random.default_rng(0)
    matrix = random.normal(size=(1500, 24))
    labels = np.digitize(matrix.sum(axis=1), [0, 3][: classes - 1])
    matrix[random.random(matrix.shape) < 0.1] = np.nan
    fitted = HistGradientBoostingClassifier(max_iter=3, max_leaf_nodes=150, min_samples_leaf=2).fit(matrix, labels)
    schema = Schema(tuple(Feature(f"x{at}", "number") for at in range(24)))
    paths = plan_paths(read_histogram_trees(fitted, schema, [*map(Column, range(24))]))
    theirs = shap.TreeExplainer(fitted).shap_values(matrix[:50])
    np.testing.assert_allclose(paths.terms(matrix[:50]), theirs.reshape(50, 24, -1), rtol=0, atol=1e-10)


def test_a_forest_of_shares_keeps_its_proportions_and_adds_up_to_the_log_odds():
    trees = random_trees(5)
    trees = replace(trees, base=np.zeros(1), value=np.abs(np.tanh(trees.value)) / len(trees.roots))
    votes, matrix, calibration = Votes(trees, 0.01), random_rows(40), Calibration(0.7, (-0.3,))
    explainer = calibrated_explainer(votes, calibration)
    terms, shares = explainer.terms(matrix), plan_paths(trees).terms(matrix)
    np.testing.assert_allclose(explainer.base + terms.sum(axis=1), 0.7 * votes.margins(matrix) - 0.3, atol=1e-10)
    directions = [own / np.abs(own).sum(axis=1, keepdims=True) for own in (terms, shares)]
    np.testing.assert_allclose(*directions, atol=1e-12)


def test_neighbours_share_out_the_vote_by_the_features_in_the_distance():
    random = np.random.default_rng(0)
    points, row = random.normal(size=(300, 4)), random.normal(size=4)
    votes = (points[:, :1] + points[:, 1:2] > 0).astype(float)
    stored = Neighbours(Space(np.zeros(4), np.ones(4), np.full(4, np.inf)), points, votes, np.ones(300), 15)

    def vote(known):
        distances = ((points - row)[:, list(known)] ** 2).sum(axis=1)
        return votes[np.argsort(distances)[:15]].mean() if known else votes.mean()

    truth = shapley(vote, 4)
    terms = calibrated_explainer(Votes(stored, 0.03), uncalibrated(1)).terms(row[None]).ravel()
    np.testing.assert_allclose(terms / np.abs(terms).sum(), truth / np.abs(truth).sum(), atol=1e-12)
