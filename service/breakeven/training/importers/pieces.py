"""An additive scorer, from each feature's pieces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats
from breakeven.features.schema import Feature
from breakeven.scoring.additive import Additive


class Pieces(NamedTuple):
    """One feature's part of each array of an `Additive`. The first piece is for a missing value."""

    knots: Floats
    values: Floats
    slopes: Floats


def additive_of(base: Floats, features: Sequence[Feature], terms: Sequence[Pieces]) -> Additive:
    knots, values, slopes = (np.ascontiguousarray(np.concatenate(own), np.float64) for own in zip(*terms, strict=True))
    categorical = np.array([feature.kind == "category" for feature in features])
    return Additive(base, categorical, np.cumsum([0, *(len(term.knots) for term in terms)]), knots, values, slopes)
