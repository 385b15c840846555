"""Trees from any library, through Treelite's public accessors, into the one form that is served."""

from collections.abc import Sequence
from dataclasses import dataclass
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


def from_treelite(model: Any, schema: Schema, columns: Sequence[Column]) -> Trees:
    """For a model whose tests are `x <= t` in float64 and whose leaves each hold one value."""
    header = model.get_header_accessor()
    trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]

    def joined(name: str) -> Any:
        return np.concatenate([tree.get_field(name) for tree in trees])

    sizes = [len(tree.get_field("node_type")) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    kind, column, threshold = (joined("node_type"), joined("split_index"), joined("threshold").astype(np.float64))
    missing_left = joined("default_left").astype(bool)
    feature = np.where(kind == _LEAF, -1, np.array([source.feature for source in columns])[column])
    levels = np.array([len(source.levels) for source in schema.features])

    listed, listed_go_right = joined("category_list"), joined("category_list_right_child")
    offsets = np.repeat(np.cumsum([0, *(len(tree.get_field("category_list")) for tree in trees[:-1])]), sizes)
    begins, ends = (joined(f"category_list_{side}").astype(np.int64) + offsets for side in ("begin", "end"))
    sets: dict[bytes, int] = {}
    category_set = np.full(len(kind), -1)
    for node in np.flatnonzero((feature >= 0) & (levels[feature] > 0)):
        left = np.zeros(levels.max(), dtype=bool)
        count, numbers = levels[feature[node]], columns[column[node]].numbers
        if kind[node] == _CATEGORY_TEST:
            left[:count] = np.isin(np.arange(count), listed[begins[node] : ends[node]]) != listed_go_right[node]
        else:
            numbers = np.append(np.arange(count), np.nan) if numbers is None else numbers
            goes_left = np.where(np.isnan(numbers), missing_left[node], numbers <= threshold[node])
            left[:count], missing_left[node] = goes_left[:-1], goes_left[-1]
        category_set[node] = sets.setdefault(np.packbits(left).tobytes(), len(sets))

    first = np.repeat(roots, sizes)
    return Trees(
        base=header.get_field("base_scores").astype(np.float64),
        levels=levels,
        roots=roots,
        outputs=header.get_field("class_id").astype(np.int64),
        feature=feature,
        threshold=threshold,
        category_set=category_set,
        missing_left=missing_left,
        left=np.where(kind == _LEAF, -1, joined("cleft") + first),
        right=np.where(kind == _LEAF, -1, joined("cright") + first),
        value=joined("leaf_value").astype(np.float64),
        weight=joined("data_count").astype(np.float64),
        sets=np.frombuffer(b"".join(sets), dtype=np.uint8).reshape(len(sets), (levels.max() + 7) // 8).copy(),
    )
