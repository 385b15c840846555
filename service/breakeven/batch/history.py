"""A first pass over the files to score, which computes their windows and looks their values up in lists."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.history.tables import Computed, History, compute_windows
from breakeven.model.model import Model
from breakeven.options.reading import ReadOptions
from breakeven.tables.history import read_earlier, read_history_of
from breakeven.tables.precedent import Precedent
from breakeven.tables.streaming import read_in_chunks

# Takes a list's name and some values, and gives 1 for each that is in the list and else 0.
ListReader = Callable[[str, list[Any]], Floats]


def fetch_for_files(
    model: Model, sources: Sequence[Any], reading: ReadOptions, earlier: Any = None, listed: ListReader | None = None
) -> list[Computed | None]:
    """Compute the windows of files that together are one table, and return each file's part, for `FrameScorer`."""
    reading = replace(reading, date_order=reading.date_order or model.schema.date_order)
    precedent, results = Precedent.of_model(model), list[Computed | None]([None] * len(sources))
    if windows := model.windows:
        parts = [read_history_of(source, windows, reading, precedent) for source in sources]
        if not any(parts):
            return results
        before = [] if earlier is None else read_earlier(earlier, windows, reading, precedent)
        computed = compute_windows(windows, History.joined([chunk for part in parts for chunk in part]), before)
        ends = np.cumsum([0, *(sum(len(chunk.times) for chunk in part) for part in parts)]).tolist()
        results = [computed.take(slice(*ends[index : index + 2])) for index in range(len(parts))]
    if listed is None or model.fetched is None or not (tests := list(model.fetched.lists.values())):
        return results

    def list_hits(frame: pl.DataFrame) -> Floats:
        columns = (frame[t.column].to_list() if t.column in frame else [None] * len(frame) for t in tests)
        return np.column_stack([listed(test.name, values) for test, values in zip(tests, columns, strict=True)])

    request, codes = model.request, model.schema.missing_codes
    for index, (source, windowed) in enumerate(zip(sources, results, strict=True)):
        chunks = read_in_chunks(source, list_hits, request.kinds, reading, codes, precedent, request.omissible)
        hits = np.concatenate([np.empty((0, len(tests))), *chunks])
        if windowed:
            results[index] = windowed._replace(values=np.hstack((windowed.values, hits)))
        else:
            results[index] = Computed(hits, hits[:, 0], None)
    return results
