"""An ensemble of decision trees, in the one form that every source is converted to."""

from dataclasses import dataclass

from breakeven.compiled import Bools, Bytes, Floats, Ints


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Decision trees as flat node arrays. Tree `t` starts at `roots[t]` and adds to output `outputs[t]` of `base`.

    A leaf has `feature == -1` and adds its `value`. Elsewhere a row goes `left` if its number is `<= threshold`, or, if
    `category_set >= 0`, if bit `code` of `sets[category_set]` is set (as packed by `numpy.packbits`).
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
