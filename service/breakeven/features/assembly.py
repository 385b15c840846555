"""The last step of encoding: from each field's number to the matrix, with notes on its doubtful cells."""

import math
from collections.abc import Sequence

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.features.notes import OUT_OF_RANGE, UNEXPECTED_MISSING, UNSEEN_CATEGORY
from breakeven.features.schema import Schema
from breakeven.features.values import UNSEEN

_LOW, _HIGH, _STAND_IN, _COMPLETE, _CATEGORY, _UNSEEN_AS, _CODES = range(7)


def checks_of(schema: Schema, codes: Sequence[Sequence[float]]) -> Floats:
    """A row for each feature, then each of the policy's columns. From `_CODES` on come the codes for no value."""
    checks = np.full((len(codes), _CODES + max(map(len, codes), default=0)), np.nan)
    for check, own in zip(checks, codes, strict=True):
        check[_CODES : _CODES + len(own)] = own
    for check, feature in zip(checks, schema.features, strict=False):
        span = (feature.high - feature.low) or max(abs(feature.high), 1.0)
        check[:_COMPLETE] = feature.low - span, feature.high + span, np.float32(feature.stand_in)
        unseen_as = len(feature.levels) - 1 if feature.other else math.nan
        check[_COMPLETE:_CODES] = feature.complete, feature.kind == "category", unseen_as
    return checks


@kernel
def assemble(
    values: Floats, rows: int, row_step: int, field_step: int, features: int, places: Ints, checks: Floats
) -> tuple[Floats, Floats, Bytes, int]:
    """`values` is flat, and runs row by row or field by field as the steps say."""
    matrix = np.empty((rows, features))
    for_policy = np.empty((rows, len(places) - features))
    notes = np.zeros((rows, features), np.uint8)
    noted = 0
    for first in range(0, rows, 256):
        for column, place in enumerate(places):
            for row in range(first, min(first + 256, rows)):
                value = values[np.uint64(row * row_step + place * field_step)]
                for code in range(_CODES, checks.shape[1]):
                    if value == checks[column, code]:
                        value = math.nan
                if column >= features:
                    for_policy[row, column - features] = value
                    continue
                if math.isnan(value) or np.float32(value) == checks[column, _STAND_IN]:
                    value = math.nan
                    if checks[column, _COMPLETE]:
                        notes[row, column] = UNEXPECTED_MISSING
                        noted += 1
                elif checks[column, _CATEGORY]:
                    if value == UNSEEN:
                        value = checks[column, _UNSEEN_AS]
                        notes[row, column] = UNSEEN_CATEGORY
                        noted += 1
                elif value < checks[column, _LOW] or value > checks[column, _HIGH]:
                    notes[row, column] = OUT_OF_RANGE
                    noted += 1
                matrix[row, column] = value
    return matrix, for_policy, notes, noted
