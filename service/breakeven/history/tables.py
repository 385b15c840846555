"""Computing windows for a table, from its own rows and from those of earlier tables."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.program import evaluate
from breakeven.features.formulas.syntax import Window
from breakeven.features.repeats import dense_codes
from breakeven.features.rows import encode_any
from breakeven.features.schema import Kind, Schema, Variable
from breakeven.features.text import fold
from breakeven.history.kernel import arrange
from breakeven.history.spelling import Speller
from breakeven.history.windows import APPROVED, Key, KeyWindows, Windows
from breakeven.options.exported import WEIGHT, WINDOWS


@dataclass(frozen=True)
class History:
    """Cases as windows read them: their times, ids and encoded columns. The target's column holds their outcomes.

    `sampled` marks a table with a weight column, such as an export, which lacks cases that windows would count.
    `logged` holds the window values that an export carries, if it has all of them.
    """

    times: Floats
    ids: pl.Series
    columns: Mapping[str, Floats]
    sampled: bool = False
    logged: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence["History"]) -> "History":
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        logged = [part.logged for part in parts if part.logged is not None]
        return cls(
            np.concatenate([part.times for part in parts]),
            pl.concat(part.ids for part in parts),
            columns,
            any(part.sampled for part in parts),
            np.concatenate(logged) if len(logged) == len(parts) else None,
        )


class Computed(NamedTuple):
    """Window values (rows by windows), each row's time, and the history's first time (None for logged values)."""

    values: Floats
    times: Floats
    start: float | None

    def take(self, rows: slice | Ints) -> "Computed":
        return Computed(self.values[rows], self.times[rows], self.start)


def history_fields(windows: Windows) -> tuple[dict[str, Kind], dict[str, Kind]]:
    """The columns that a table must have for these windows, and those that are read if it has them."""
    request, identifier = _encoder(windows, exported=True).request, windows.spec.id
    others: dict[str, Kind] = {
        WEIGHT: "number",
        WINDOWS: "category",
        **({identifier: "category"} if identifier else {}),
    }
    return request.kinds, {
        name: kind for name, kind in (others | request.omissible).items() if name not in request.kinds
    }


def read_history(windows: Windows, rows: Any) -> History:
    """Encode rows, in any form that `Model.score` takes."""
    headers = {fold(str(name)) for name in getattr(rows, "column_names", getattr(rows, "columns", ()))}
    exported = WEIGHT in headers and headers.issuperset(map(fold, windows.by_name))
    spec, encoder = windows.spec, _encoder(windows, exported=exported)
    batch = encode_any(encoder, rows)
    columns = dict(zip((variable.name for variable in encoder.schema.variables), batch.values.T, strict=True))
    ids = pl.Series("id", batch.submitted(spec.id) if spec.id else [None] * len(batch), strict=False)
    if ids.dtype.is_float() and (ids % 1 == 0).all():
        ids = ids.cast(pl.Int64)

    def is_present(name: str) -> bool:
        return fold(name) in headers or not np.isnan(columns[name]).all()

    assumed = np.isnan(labels := columns[spec.target]) & is_present(spec.target)
    if windows.where and all(map(is_present, windows.where.columns)):
        assumed &= np.abs(evaluate(windows.where, columns)) > 0
    columns[spec.target] = np.where(assumed, APPROVED, windows.outcomes(labels))
    exported = exported and windows.were_exported(batch.submitted(WINDOWS))
    if isinstance(rows, pl.DataFrame):
        _refuse_rounded_keys(windows, rows)
    logged = np.column_stack([columns[name] for name in windows.by_name]) if exported and windows.by_name else None
    kept = {name: columns[name] for name in (*windows.columns, spec.target)}
    return History(columns[str(spec.time)], ids.cast(pl.String), kept, WEIGHT in headers, logged)


def compute_windows(windows: Windows, table: History, earlier: Sequence[History] = ()) -> Computed:
    """Compute the windows of a table's rows, which arrive in order of time. A row with no time has none."""
    if table.logged is not None:
        return Computed(table.logged, table.times, None)
    if table.sampled and all(part.sampled for part in earlier):
        raise InputError(
            f"windows need every case, but this table is a sample, as one with {option('prevalence')} or {WEIGHT} "
            f"is. Give all the cases with {option('earlier')}. An export holds only its version's windows, as "
            "that version defines them. For others, train a version with them on an earlier table, and export again "
            f"with its {option('version')}"
        )
    everything, target = History.joined([*earlier, table]), windows.spec.target
    if windows.reads_outcomes and len(table.times) and np.isnan(everything.columns[target]).all():
        raise InputError(
            f"a window reads earlier cases' outcomes, but the column {target} is absent or has none. Add it to the "
            f"table, or give {option('earlier')} a table that has it"
        )
    timed = np.flatnonzero(~np.isnan(everything.times))
    arrivals = timed[np.argsort(everything.times[timed], kind="stable")]
    values = np.full((len(everything.times), len(windows.by_name)), np.nan)
    values[arrivals] = in_order_of_arrival(
        windows, everything, _case_numbers(everything, len(table.times), target), arrivals
    )
    start = float(everything.times[timed].min(initial=np.inf))
    return Computed(values[len(values) - len(table.times) :], table.times, start)


def in_order_of_arrival(windows: Windows, history: History, cases: Ints, arrivals: Ints) -> Floats:
    """Return the windows of the rows `arrivals`, which arrive in that order. Rows of one case share a number."""
    times, cases, target = history.times[arrivals], cases[arrivals], windows.spec.target
    columns = {name: column[arrivals] for name, column in history.columns.items()}
    if windows.reads_outcomes and cases.max(initial=0) < len(cases) - 1:
        # A later row without a label does not take back the case's outcome.
        known = pl.lit(pl.Series(np.where(np.isfinite(columns[target]), columns[target], np.nan), nan_to_null=True))
        latest = (
            pl.DataFrame({"case": cases}).with_columns(label=known).select(pl.col("label").forward_fill().over("case"))
        )
        columns[target] = latest["label"].fill_null(pl.Series(columns[target])).to_numpy()
    values, position = np.empty((len(times), len(windows.by_name))), list(windows.by_name).index

    def fill_windows_of(key: Key, named: dict[str, Window]) -> None:
        read = list(dict.fromkeys(name for w in named.values() if w.value for name in w.value.columns))
        entries = np.column_stack((cases, times, np.arange(len(times)), *map(columns.__getitem__, read)))
        keys = row_numbers([evaluate(part, columns) for part in key], missing_is_none=True)
        arranged = arrange(entries, keys, int(keys.max(initial=-1)) + 1, 0)
        compiled = KeyWindows(windows, list(named.values()), read)
        values[:, list(map(position, named))] = compiled.read(entries, arranged, times)

    # The kernels release the GIL, so the keys run side by side.
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        list(threads.map(fill_windows_of, windows.by_key, windows.by_key.values()))
    return values


def as_columns(values: Floats, variables: Sequence[Variable], speller: Speller) -> list[pl.Series]:
    """Convert windows' values to a table's columns of numbers, times or text."""
    columns = []
    for variable, numbers in zip(variables, values.T, strict=True):
        column = pl.Series(variable.name, numbers, nan_to_null=True)
        if variable.kind == "date":
            column = (column * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        elif variable.kind == "category":
            distinct = column.drop_nulls().unique()
            texts = pl.Series(speller.spell(distinct.to_numpy(), "category"), dtype=pl.String)
            column = column.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
        columns.append(column)
    return columns


def repeat_numbers(rows: Ints) -> Ints:
    """Count, for each row, how many before it have the same number."""
    return pl.DataFrame({"row": rows}).select(pl.int_range(pl.len()).over("row")).to_series().to_numpy()


def _encoder(windows: Windows, *, exported: bool) -> Encoder:
    """An encoder of the columns that the windows and `where` read and, for an export, of the windows' own values."""
    spec, needed = windows.spec, (str(windows.spec.time), *windows.columns)
    others = (*(windows.where.columns if windows.where else ()), *(windows.by_name if exported else ()))
    variables = {name: replace(windows.schema.variable(name), formula=None, omissible=True) for name in others}
    variables |= {name: windows.schema.variable(name) for name in needed}
    for name in (spec.target, WINDOWS) if exported else (spec.target,):
        variables[name] = Variable(name, "category", omissible=True)
    return Encoder(Schema((), spec.id, windows.schema.missing_codes, tuple(variables.values())), list(variables))


def _refuse_rounded_keys(windows: Windows, frame: pl.DataFrame) -> None:
    """Refuse a key whose long numbers mostly have six digits and then zeros, which would merge different cards."""
    keys = {fold(name) for key in windows.by_key for part in key for name in part.columns}
    for column in (column for column in frame if fold(column.name) in keys and column.dtype in (pl.String, pl.Float64)):
        numbers = column.cast(pl.String).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        long = numbers.filter(numbers.is_between(1e11, 1e20)).unique().to_numpy()
        rounded = [number for number in long[:100].tolist() if float(f"{number:.5E}") == number]
        if len(rounded) > max(len(long[:100]) / 2, 1):
            raise InputError(
                f"column {column.name} holds numbers such as {min(rounded):.5E}, which a spreadsheet has rounded, so "
                "different keys would share a history. Save the column as text"
            )


def _case_numbers(history: History, table_rows: int, target: str) -> Ints:
    """Number the cases. The last `table_rows` rows are the table's, and the rest come from earlier tables.

    Rows that share an id are one case. A row with no id is a case by itself, unless the two parts overlap in time:
    then a row that is in both, with the same time and values, is one case.
    """
    unnamed: Ints = np.arange(len(history.times))
    split = len(unnamed) - table_rows
    before, after = np.split(history.times, [split])
    if history.ids.has_nulls() and np.nanmax(before, initial=-np.inf) > np.nanmin(after, initial=np.inf):
        rows = row_numbers([history.times, *(column for name, column in history.columns.items() if name != target)])
        unnamed = row_numbers([rows, np.concatenate([repeat_numbers(part) for part in np.split(rows, [split])])])
    named = dense_codes(history.ids.replace("", None))
    return row_numbers([np.where(named > 0, -named, unnamed)])


def row_numbers(columns: Sequence[Any], *, missing_is_none: bool = False) -> Ints:
    """Number the distinct rows of these columns from 0. With `missing_is_none`, a row that holds a NaN gets -1."""
    numbers: Ints = dense_codes(pl.Series(columns[0] + 0))
    for column in columns[1:]:
        numbers = dense_codes(pl.Series(numbers * (len(column) + 1) + dense_codes(pl.Series(column + 0))))
    return np.where(missing_is_none & np.isnan(columns).any(axis=0), -1, numbers - 1)
