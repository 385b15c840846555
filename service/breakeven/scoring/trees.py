"""An ensemble of decision trees, in the one form that every source is converted to."""

from dataclasses import dataclass
from functools import cached_property

from breakeven.compiled import Bools, Bytes, Floats, Ints
from breakeven.scoring.lanes import Lanes, plan_lanes
from breakeven.scoring.walks import Walks, plan_walks


@dataclass(frozen=True, eq=False)
class Trees:
    """Tree `t` starts at node `roots[t]` and adds its leaf's `value` to output `outputs[t]` of `base`.

    A leaf has `feature == -1`. At any other node a row goes `left` when its number is `<= threshold`, or, where
    `category_set >= 0`, when bit `code` of `sets[category_set]` is set (as packed by `numpy.packbits`).
    A missing value follows `missing_left`. `weight` is the training weight that reached the node.
    `levels` holds each feature's number of categories, and 0 for a number.
    """

    base: Floats
    levels: Ints
    roots: Ints
    outputs: Ints
    feature: Ints
    threshold: Floats
    category_set: Ints
    missing_left: Bools
    left: Ints
    right: Ints
    value: Floats
    weight: Floats
    sets: Bytes

    @cached_property
    def lanes(self) -> Lanes:
        return plan_lanes(self)

    @cached_property
    def walks(self) -> Walks:
        return plan_walks(self)

    def margins(self, matrix: Floats) -> Floats:
        return self.walks.margins(matrix)
