"""Scores pandas partitions, as with Dask's `map_partitions`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from breakeven.batch.scorer import for_workers
from breakeven.errors import InputError
from breakeven.model.model import Model
from breakeven.tables import append_columns

if TYPE_CHECKING:
    import pandas as pd


def partition_scorer(
    model: Model, *, reasons: int = 0, adverse_only: bool = False
) -> Callable[["pd.DataFrame"], "pd.DataFrame"]:
    """Make a function that takes a pandas frame and returns it, index kept, with the columns that `score` adds."""
    if model.windows:
        raise InputError(
            "this model has windows, which need the earlier cases of other partitions too. Write the table as a "
            "folder of Parquet files, and use `score_folder`"
        )
    return partial(_score_partition, for_workers(model), reasons, adverse_only)


def _score_partition(model: Model, reasons: int, adverse_only: bool, frame: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    # Types that hold an undecided row's nulls, since every partition must have the same ones.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    decisions = model.score(frame, reasons=reasons, adverse_only=adverse_only)
    headers = pl.DataFrame(schema=[str(name) for name in frame.columns])
    _, renamed = append_columns(headers, decisions.clear())
    added = decisions.rename(renamed).to_arrow().to_pandas(types_mapper=nullable.get)
    return frame.assign(**{name: column.array for name, column in added.items()})
