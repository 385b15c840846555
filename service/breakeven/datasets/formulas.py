"""Add to a table the columns that its options define: extra fields, windows and derived columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from breakeven.compiled import Bools
from breakeven.datasets.variables import column_as_variable, texts_in, values_of, with_derived
from breakeven.errors import InputError, option
from breakeven.features.formulas.syntax import Listed, Window, parse
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.history.definitions import Definitions, columns_read, kind_by_use
from breakeven.history.spelling import Speller
from breakeven.history.tables import History, as_columns, compute_windows, read_history
from breakeven.history.windows import Windows
from breakeven.model.provenance import NOT_IN_THE_DATA
from breakeven.options.exported import WEIGHT, WINDOWS
from breakeven.options.spec import Spec
from breakeven.policies.rules import conditions_in, or_outputs
from breakeven.tables import Table
from breakeven.tables.history import read_earlier

_TYPES = {"number": pl.Float64(), "category": pl.String(), "boolean": pl.Boolean(), "date": pl.Datetime("us")}


def with_formulas(table: Table, spec: Spec, earlier: Sequence[Any] = ()) -> Table:
    """Add the derived columns, and the windows that they or the rules read. `earlier` tables serve only as history."""
    conditions = conditions_in(spec.rules)
    table = _with_fields(table, spec, [text for _, text in spec.definitions] + [text for text, _ in conditions])
    definitions, headers = Definitions(table.variable, spec), set(map(fold, table.frame.columns))
    for name, text in spec.definitions:
        is_logged = WEIGHT in table.kinds and parse(text, option("derive", name)).only_fetch
        if (fold(name) in headers and not is_logged) or fold(name) in map(fold, definitions.variables):
            raise InputError(f"{option('derive', name)}: there is already a column of that name; choose another")
        definitions.derive(name, text)
    for text, asker in conditions:
        find = or_outputs(definitions.find, [*table.frame.columns, *definitions.variables])
        definitions.read(text, asker, ["boolean"], find)
    if definitions.windows:
        table = _with_windows(table, spec, definitions, earlier)
    for name, variable in definitions.variables.items():
        if isinstance(definitions.fetched.get(name), Listed):
            table = table.with_derived(pl.zeros(len(table.frame), eager=True).alias(name), "number", name)
            table = replace(table, omissible=table.omissible | {name})
        elif name not in definitions.fetched:
            table = with_derived(table, variable)
    absent = {name for name in table.derived if table.absent and table.absent & columns_read([name], table.derived)}
    return replace(table, inline=frozenset(definitions.inline), absent=table.absent | absent)


def early_rows(table: Table, spec: Spec) -> Bools:
    """Mark the rows for which a window that the features read reaches back before the history's first case."""
    if table.history_start is None:
        return np.zeros(len(table.frame), bool)
    unused = {*table.inline, *(table.find(name, option("ignore")) for name in spec.ignore)}
    windows = windows_in(table, columns_read(table.derived.keys() - unused, table.derived))
    spec = _with_headers(spec, table)
    reach = Windows(windows, Schema(()), spec).reach(windows.values())
    return values_of(table, [str(spec.time)])[:, 0] - reach < table.history_start


def windows_in(table: Table, names: Any) -> dict[str, Window]:
    """The windows among these columns of a table."""
    fetches = ((name, parse(formula).only_fetch) for name, formula in table.derived.items() if name in names)
    return {name: fetch for name, fetch in fetches if isinstance(fetch, Window)}


def features_of_history(table: Table, features: Collection[str]) -> list[str]:
    """The features that read at least one window, and otherwise only features. They need no check for leaks.

    A window holds neither its own case nor an outcome that was not known yet.
    """
    windows = windows_in(table, table.derived).keys()
    formulas = {name: text for name, text in table.derived.items() if name not in windows}
    read = {name: columns_read([name], formulas) - formulas.keys() for name in features}
    return [name for name, columns in read.items() if columns & windows and columns <= {*windows, *features}]


def _with_fields(table: Table, spec: Spec, formulas: Sequence[str]) -> Table:
    """Mark the `field` columns, and add an empty one for each that the table lacks."""
    headers = {fold(name): name for name in table.frame.columns}
    names = [headers.setdefault(fold(name), name) for name in spec.field]
    kinds = {n: kind_by_use(n, formulas) for n in names if n not in table.kinds or not table.frame[n].count()}
    return replace(
        table,
        frame=table.frame.with_columns(pl.lit(None, _TYPES[kind]).alias(name) for name, kind in kinds.items()),
        kinds=table.kinds | kinds,
        notes=table.notes | dict.fromkeys(kinds, NOT_IN_THE_DATA),
        omissible=frozenset(names),
        absent=frozenset(kinds),
    )


def _with_windows(table: Table, spec: Spec, definitions: Definitions, earlier: Sequence[Any]) -> Table:
    """Add the windows' values as columns. An export's are the logged ones, which it already holds."""
    variables, start = [definitions.variables[name] for name in definitions.windows], None
    if _holds_logged_values(table, spec, definitions.windows):
        given = Schema((), variables=tuple(replace(variable, formula=None) for variable in variables))
        values = values_of(table, list(definitions.windows), given)
        texts = [
            str(text) for v in variables if v.kind == "category" for text in table.frame[v.name].drop_nulls().unique()
        ]
    else:
        spec, where = _with_headers(spec, table), definitions.population()
        read = {str(spec.time), *(n for part in (*definitions.windows.values(), where) if part for n in part.columns)}
        schema = Schema((), None, table.missing_codes, (*(column_as_variable(table, n) for n in read), *variables))
        windows = Windows(definitions.windows, schema, spec, where)
        with table.locating_errors():
            cases = read_history(windows, table.frame)
        cases = replace(cases, sampled=cases.sampled or spec.prevalence is not None)
        history = [part for source in earlier for part in _read_earlier(source, windows, table, cases.sampled)]
        values, _, start = compute_windows(windows, cases, history)
        textual = (w.value for v, w in zip(variables, windows.by_name.values(), strict=True) if v.kind == "category")
        texts = [text for formula in textual if formula for text in texts_in(table, formula)]
    speller = Speller([*filter(None, [spec.assume]), *texts])
    table = replace(table, frame=table.frame.drop(definitions.windows, strict=False), history_start=start)
    for variable, column in zip(variables, as_columns(values, variables, speller), strict=True):
        table = table.with_derived(column, variable.kind, str(variable.formula))
    return table


def _holds_logged_values(table: Table, spec: Spec, windows: dict[str, Window]) -> bool:
    """Whether the table is an export with a column for each of these windows, as they are defined now."""
    if not table.kinds.keys() >= {WEIGHT, *windows}:
        return False
    checksums = table.frame[WINDOWS].cast(pl.String).unique() if WINDOWS in table.kinds else ()
    return Windows(windows, Schema(()), _with_headers(spec, table)).were_exported(checksums)


def _read_earlier(source: Any, windows: Windows, table: Table, sampled: bool) -> list[History]:
    """Read a table that serves as history, in the same way as `table`. A `Table` is `sampled` if the main one is."""
    if isinstance(source, Table):
        return [replace(read_history(windows, source.frame), sampled=sampled)]
    date_order = windows.spec.reading.date_order or windows.schema.date_order
    return read_earlier(source, windows, replace(windows.spec.reading, date_order=date_order), table.precedent)


def _with_headers(spec: Spec, table: Table) -> Spec:
    """Spell the target, the time and the id as the table does."""
    headers: dict[str, Any] = {
        r: table.find(name, option(r)) for name, r in spec.roles() if r in ("target", "time", "id")
    }
    return replace(spec, **headers)
