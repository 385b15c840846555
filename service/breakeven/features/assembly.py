"""The last step of encoding: building the feature matrix from the fields' numbers, and flagging suspect cells."""

import math
from collections.abc import Sequence

import numpy as np

from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.features.notes import OUT_OF_RANGE, UNEXPECTED_MISSING, UNSEEN_CATEGORY
from breakeven.features.schema import Schema
from breakeven.features.values import UNSEEN

_LOW, _HIGH, _STAND_IN, _COMPLETE, _CATEGORY, _UNSEEN_AS, _REQUIRED, _CODES = range(8)


def build_checks(schema: Schema, codes: Sequence[Sequence[float]], required: Sequence[bool]) -> Floats:
    """Build the table of checks that `assemble` reads: a row for each column, the features first."""
    # The constants above index a row. From `_CODES` on, it holds the column's missing-value codes.
    checks = np.full((len(codes), _CODES + max(map(len, codes), default=0)), np.nan)
    checks[:, _REQUIRED] = required
    for check, column_codes in zip(checks, codes, strict=True):
        check[_CODES : _CODES + len(column_codes)] = column_codes
    for check, feature in zip(checks, schema.features, strict=False):
        span = (feature.high - feature.low) or max(abs(feature.high), 1.0)
        check[:_COMPLETE] = feature.low - span, feature.high + span, np.float32(feature.stand_in)
        unseen_as = len(feature.levels) - 1 if feature.other else math.nan
        warn_if_missing = feature.complete or not feature.missing_learned
        check[_COMPLETE:_REQUIRED] = warn_if_missing, feature.kind == "category", unseen_as
    return checks


@kernel
def assemble(
    values: Floats, rows: int, row_step: int, field_step: int, features: int, kept: int, fields: Ints, checks: Floats
) -> tuple[Floats, Floats, Bytes, int, int]:
    """Build the feature matrix, the policy's columns and the cells' notes. Count the notes and the forbidden nulls.

    `values` is flat, and runs row by row or field by field as the steps say. `fields` has each column's field index.
    Columns from `kept` on are only checked for nulls.
    """
    matrix = np.empty((rows, features))
    for_policy = np.empty((rows, kept - features))
    notes = np.zeros((rows, features), np.uint8)
    noted = nulls = 0
    for first in range(0, rows, 256):
        for column, field in enumerate(fields):
            for row in range(first, min(first + 256, rows)):
                value = values[np.uint64(row * row_step + field * field_step)]
                for code in range(_CODES, checks.shape[1]):
                    if value == checks[column, code]:
                        value = math.nan
                if missing := math.isnan(value) or np.float32(value) == checks[column, _STAND_IN]:
                    value = math.nan
                    nulls += checks[column, _REQUIRED] != 0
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
    return matrix, for_policy, notes, noted, nulls
