"""Convert decision trees from any library to the one form that is served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from breakeven.compiled import Floats, Ints
from breakeven.features.schema import Schema
from breakeven.scoring.trees import Trees


@dataclass(frozen=True)
class Column:
    """One input of an estimator: a feature as it is, or a category as `numbers[code]`, with missing last."""

    feature: int
    numbers: Floats | None = None

    def read(self, matrix: Floats) -> Floats:
        """Take this input's values from an encoded matrix, converting levels to their numbers."""
        values = matrix[:, self.feature]
        return values if self.numbers is None else self.numbers[np.nan_to_num(values, nan=-1).astype(np.int64)]

    def by_level(self, schema: Schema) -> Floats:
        """Return the input's value for each level of a category, followed by its value for a missing one."""
        codes = np.append(np.arange(len(schema.features[self.feature].levels)), np.nan)
        return codes if self.numbers is None else self.numbers


def read_columns(columns: Sequence[Column], matrix: Floats) -> Floats:
    return np.column_stack([column.read(matrix) for column in columns])


@dataclass(frozen=True)
class Tree:
    """One tree in terms of its estimator's inputs. Each array has an entry for each node, and node 0 is the root.

    A leaf has `left == -1`, and adds its `value` to the margin of class `output`. Any other node tests input `column`.
    A row goes left if that input is among the node's `left_categories`, or, for a node that has none, if it is
    `<= threshold` in float64. A missing input follows `missing_left`. `weight` is the training weight at the node.
    """

    output: int
    left: ArrayLike
    right: ArrayLike
    column: ArrayLike
    threshold: ArrayLike
    missing_left: ArrayLike
    value: ArrayLike
    weight: ArrayLike
    left_categories: Mapping[int, ArrayLike] = field(default_factory=dict)


def join_trees(trees: Sequence[Tree], base: Floats, schema: Schema, columns: Sequence[Column]) -> Trees:
    """Join trees into one scorer over the schema's features. `base` is each output's margin before any tree.

    A split on an input that comes from a category becomes a set of its levels.
    A softmax over two classes becomes the log-odds of the second class.
    """

    def joined(name: str, dtype: type) -> Any:
        return np.concatenate([np.asarray(getattr(tree, name), dtype) for tree in trees])

    sizes = [np.size(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    is_leaf = joined("left", np.int64) < 0
    left, right = (np.where(is_leaf, -1, joined(side, np.int64) + roots.repeat(sizes)) for side in ("left", "right"))
    column = np.where(is_leaf, -1, joined("column", np.int64))
    feature = np.array([*(source.feature for source in columns), -1])[column]
    threshold, missing_left = np.where(is_leaf, 0, joined("threshold", np.float64)), joined("missing_left", bool)
    levels = np.array([len(source.levels) for source in schema.features])

    left_categories = {
        root + node: codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree.left_categories.items()
    }
    sets: dict[bytes, int] = {}
    category_set = np.full(len(feature), -1)
    for node in np.flatnonzero(~is_leaf & (levels[feature] > 0)):
        inputs = columns[column[node]].by_level(schema)
        goes_left = np.isin(inputs, left_categories[node]) if node in left_categories else inputs <= threshold[node]
        goes_left[np.isnan(inputs)] = missing_left[node]
        members = np.zeros(levels.max(), dtype=bool)
        members[: len(inputs) - 1], missing_left[node] = goes_left[:-1], goes_left[-1]
        category_set[node] = sets.setdefault(np.packbits(members).tobytes(), len(sets))

    exported = Trees(
        base=np.array(base, np.float64),
        levels=levels,
        roots=roots,
        outputs=np.array([tree.output for tree in trees]),
        feature=feature,
        threshold=threshold,
        category_set=category_set,
        missing_left=missing_left,
        left=left,
        right=right,
        value=np.where(is_leaf, joined("value", np.float64), 0),
        weight=joined("weight", np.float64),
        sets=np.frombuffer(b"".join(sets), dtype=np.uint8).reshape(len(sets), (levels.max() + 7) // 8).copy(),
    )
    return _softmax_to_log_odds(exported) if len(base) == 2 else exported


def bitset_members(words: ArrayLike) -> Ints:
    """List the members of a bitset that is stored in 32-bit words, lowest bit first.

    >>> bitset_members([0b101, 0b10]).tolist()
    [0, 2, 33]
    """
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))


def float32_cut(thresholds: Floats) -> Floats:
    """Convert thresholds that a library tests on values rounded to float32 into equivalent float64 thresholds.

    >>> cut = float32_cut(np.array([0.1]))[0]
    >>> [bool(np.float64(np.float32(x)) <= 0.1) for x in (cut, np.nextafter(cut, 1))]
    [True, False]
    """
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        return np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))


def _softmax_to_log_odds(trees: Trees) -> Trees:
    signs = np.repeat(2 * trees.outputs - 1, np.diff(trees.roots, append=len(trees.value)))
    return replace(trees, base=np.diff(trees.base), outputs=np.zeros_like(trees.outputs), value=signs * trees.value)
