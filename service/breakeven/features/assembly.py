"""The last step of encoding: from each field's number to the matrix, with notes on its doubtful cells."""

import math
from collections.abc import Sequence

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.features.notes import OUT_OF_RANGE, UNEXPECTED_MISSING, UNSEEN_CATEGORY
from breakeven.features.schema import Schema
from breakeven.features.values import UNSEEN

_LOW, _HIGH, _STAND_IN, _COMPLETE, _CATEGORY, _UNSEEN_AS, _REQUIRED, _CODES = range(8)


def checks_of(schema: Schema, codes: Sequence[Sequence[float]], required: Sequence[bool]) -> Floats:
    """A row of checks for each column, the features first. From `_CODES` on come the column's codes for no value."""
    checks = np.full((len(codes), _CODES + max(map(len, codes), default=0)), np.nan)
    checks[:, _REQUIRED] = required
    for check, column_codes in zip(checks, codes, strict=True):
        check[_CODES : _CODES + len(column_codes)] = column_codes
    for check, feature in zip(checks, schema.features, strict=False):
        span = (feature.high - feature.low) or max(abs(feature.high), 1.0)
        check[:_COMPLETE] = feature.low - span, feature.high + span, np.float32(feature.stand_in)
        unseen_as = len(feature.levels) - 1 if feature.other else math.nan
        check[_COMPLETE:_REQUIRED] = (
            feature.complete or not feature.missing_learned,
            feature.kind == "category",
            unseen_as,
        )
    return checks


@kernel
def assemble(
    values: Floats, rows: int, row_step: int, field_step: int, features: int, kept: int, places: Ints, checks: Floats
) -> tuple[Floats, Floats, Bytes, int, int]:
    """The features' matrix, the other columns, the notes, their count, and the count of nulls in required columns.

    `values` is flat, and runs row by row or field by field as the steps say. `places` holds each column's field.
    Columns from `kept` on are only checked for nulls.
    """
    matrix = np.empty((rows, features))
    for_policy = np.empty((rows, kept - features))
    notes = np.zeros((rows, features), np.uint8)
    noted = gaps = 0
    for first in range(0, rows, 256):
        for column, place in enumerate(places):
            for row in range(first, min(first + 256, rows)):
                value = values[np.uint64(row * row_step + place * field_step)]
                for code in range(_CODES, checks.shape[1]):
                    if value == checks[column, code]:
                        value = math.nan
                if missing := math.isnan(value) or np.float32(value) == checks[column, _STAND_IN]:
                    value = math.nan
                    gaps += checks[column, _REQUIRED] != 0
                if column >= features:
                    if column < kept:
                        for_policy[row, column - features] = value
                    continue
                if missing:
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
    return matrix, for_policy, notes, noted, gaps
