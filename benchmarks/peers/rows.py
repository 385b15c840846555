"""From a request to a matrix, as an expert would write it: pydantic's `validate_json`, and dictionaries of codes."""

from operator import itemgetter

import numpy as np
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from peers.served import FIELDS, TYPES

# Typed dictionaries validate faster than models do.
Row = TypedDict("Row", TYPES)


class Body(TypedDict):
    rows: list[Row]


validate = TypeAdapter(Body).validate_json
_codes = [(name, {level: float(at) for at, level in enumerate(levels)}) for name, levels in FIELDS.items() if levels]
_values = itemgetter(*FIELDS)


def matrix_of(rows, dtype=np.float32):
    """Writes the codes into the rows."""
    for row in rows:
        for name, code in _codes:
            row[name] = code.get(row[name])
    return np.array(list(map(_values, rows)), dtype=dtype)
