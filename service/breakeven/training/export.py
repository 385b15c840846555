"""Trees from any library, through Treelite's public accessors, into the one form that is served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from breakeven.compiled import Floats
from breakeven.features.schema import Schema
from breakeven.scoring.trees import Trees

_LEAF, _CATEGORY_TEST = 0, 2


@dataclass(frozen=True)
class Column:
    """One input of an estimator: a feature as it is, or a category as `numbers[code]`, with missing last."""

    feature: int
    numbers: Floats | None = None

    def read(self, matrix: Floats) -> Floats:
        values = matrix[:, self.feature]
        return values if self.numbers is None else self.numbers[np.nan_to_num(values, nan=-1).astype(np.int64)]


def read_columns(columns: Sequence[Column], matrix: Floats) -> Floats:
    return np.column_stack([column.read(matrix) for column in columns])


def from_treelite(
    model: Any,
    schema: Schema,
    columns: Sequence[Column],
    cut: Callable[[Floats], Floats] = np.asarray,
    *,
    takes_missing: bool = True,
) -> Trees:
    """`cut` gives, for each of the model's thresholds, the largest float64 that its library sends left.

    Unless the model `takes_missing`, a missing value goes the way that most training rows went.
    Leaves that hold a share for each class become a tree for each, or with two classes for the second.
    A softmax over two classes becomes the second's log-odds.
    """
    header = model.get_header_accessor()
    trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]
    sizes = [len(tree.get_field("node_type")) for tree in trees]

    def joined(name: str) -> Any:
        return np.concatenate([tree.get_field(name) for tree in trees])

    def places(name: str, side: str) -> Any:
        offsets = np.cumsum([0, *(len(tree.get_field(name)) for tree in trees[:-1])])
        return joined(f"{name}_{side}").astype(np.int64) + np.repeat(offsets, sizes)

    roots = np.cumsum([0, *sizes[:-1]])
    kind, column, threshold = joined("node_type"), joined("split_index"), cut(joined("threshold").astype(np.float64))
    left, right = (np.where(kind == _LEAF, -1, joined(side) + np.repeat(roots, sizes)) for side in ("cleft", "cright"))
    weight = np.concatenate([*map(_weights, trees, sizes)])
    missing_left = joined("default_left").astype(bool) if takes_missing else weight[left] >= weight[right]
    feature = np.where(kind == _LEAF, -1, np.array([source.feature for source in columns])[column])
    levels = np.array([len(source.levels) for source in schema.features])

    listed, listed_go_right = joined("category_list"), joined("category_list_right_child")
    begins, ends = places("category_list", "begin"), places("category_list", "end")
    sets: dict[bytes, int] = {}
    category_set = np.full(len(kind), -1)
    for node in np.flatnonzero((feature >= 0) & (levels[feature] > 0)):
        count, numbers = levels[feature[node]], columns[column[node]].numbers
        numbers = np.append(np.arange(count), np.nan) if numbers is None else numbers
        if kind[node] == _CATEGORY_TEST:
            goes_left = np.isin(numbers, listed[begins[node] : ends[node]]) != listed_go_right[node]
        else:
            goes_left = numbers <= threshold[node]
        goes_left[np.isnan(numbers)] = missing_left[node]
        members = np.zeros(levels.max(), dtype=bool)
        members[:count], missing_left[node] = goes_left[:-1], goes_left[-1]
        category_set[node] = sets.setdefault(np.packbits(members).tobytes(), len(sets))

    exported = Trees(
        base=header.get_field("base_scores").astype(np.float64),
        levels=levels,
        roots=roots,
        outputs=header.get_field("class_id").astype(np.int64),
        feature=feature,
        threshold=threshold,
        category_set=category_set,
        missing_left=missing_left,
        left=left,
        right=right,
        value=joined("leaf_value").astype(np.float64),
        weight=weight,
        sets=np.frombuffer(b"".join(sets), dtype=np.uint8).reshape(len(sets), (levels.max() + 7) // 8).copy(),
    )
    if (width := header.get_field("leaf_vector_shape")[1]) > 1:
        values = np.zeros((width, len(kind)))
        starts = places("leaf_vector", "begin")[kind == _LEAF]
        values[:, kind == _LEAF] = joined("leaf_vector")[starts + np.arange(width)[:, None]]
        exported = _tree_per_output(exported, values[1:] if width == 2 else values)
    if header.get_field("average_tree_output").item():
        exported = replace(exported, value=exported.value / (exported.outputs == 0).sum())
    return _second_less_first(exported) if len(exported.base) == 2 else exported


def float32_cut(thresholds: Floats) -> Floats:
    """For a library that rounds a value to float32 and then tests `value <= threshold`.

    >>> cut = float32_cut(np.array([0.1]))[0]
    >>> [bool(np.float64(np.float32(x)) <= 0.1) for x in (cut, np.nextafter(cut, 1))]
    [True, False]
    """
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        return np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))


def _weights(tree: Any, size: int) -> Floats:
    # Libraries differ in which they record, and for a tree of one leaf may record neither.
    recorded = (tree.get_field(name) for name in ("sum_hess", "data_count"))
    return next((weights.astype(np.float64) for weights in recorded if weights.any()), np.ones(size))


def _second_less_first(trees: Trees) -> Trees:
    signs = np.repeat(2 * trees.outputs - 1, np.diff(trees.roots, append=len(trees.value)))
    return replace(trees, base=np.diff(trees.base), outputs=np.zeros_like(trees.outputs), value=signs * trees.value)


def _tree_per_output(trees: Trees, values: Floats) -> Trees:
    """`values` is outputs by nodes."""
    outputs, nodes = values.shape

    def moved(places: Any) -> Any:
        return np.where(places < 0, -1, places + nodes * np.arange(outputs)[:, None]).ravel()

    repeated = ("feature", "threshold", "category_set", "missing_left", "weight")
    copies: dict[str, Any] = {name: np.tile(getattr(trees, name), outputs) for name in repeated}
    return replace(
        trees,
        base=trees.base[-outputs:],
        roots=moved(trees.roots),
        outputs=np.repeat(np.arange(outputs), len(trees.roots)),
        left=moved(trees.left),
        right=moved(trees.right),
        value=values.ravel(),
        **copies,
    )
