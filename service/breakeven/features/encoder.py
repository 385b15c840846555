"""Encoding rows or columns of input values as the float64 matrix that scorers read."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from functools import partial, reduce
from operator import attrgetter, iadd
from typing import Any

import numpy as np
from msgspec.structs import astuple

from breakeven.compiled import Bools, Floats
from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError
from breakeven.features.assembly import assemble, build_checks
from breakeven.features.batch import Batch, invalid_rows, refuse, with_key_hints
from breakeven.features.dates import Dates
from breakeven.features.derivation import Derivation
from breakeven.features.formulas.values import TextValues
from breakeven.features.missing import MissingCodes, by_column
from breakeven.features.names import ABSENT, CONFLICT, CONFLICTING, look_up, near_miss, parents_of
from breakeven.features.request import RequestFields
from breakeven.features.schema import Schema
from breakeven.features.values import Codes, Lookup, as_identifier, as_number

Identifier = str | int | None

_PLAIN_NUMBERS = {float, int, type(None)}
# Up to this many rows, going row by row is quicker than setting up each column.
_FEW_ROWS = 12
_code_of = dict.__getitem__


class Encoder:
    """Validates the rows of a `request`, and turns them into the numbers that a model reads, without imputing.

    `inputs` are the values that it reads before any formula is applied. They are what the log stores, and what a
    decision is replayed from. `lookups` encode the inputs that are not numbers, and `codes` the categories' levels.
    Unlike a server's callers, this encoder's rows must hold the values of the `fetched` windows.
    """

    _takes_fetched = True

    def __init__(self, schema: Schema, policy_columns: Sequence[str] = (), carried: Iterable[str] = ()) -> None:
        self.schema = schema
        derivation = Derivation(schema, policy_columns)
        features = {feature.name: feature for feature in schema.features if feature.name not in derivation.derived}
        self.request = request = RequestFields.of(schema, derivation, carried, fetched=self._takes_fetched)
        self.fetched = derivation.fetched
        self.inputs = dict(sorted((request.kinds | request.omissible).items(), key=lambda item: item[1] != "number"))
        missing = by_column(schema.missing_codes, self.inputs)
        self.codes: dict[str, Codes] = {}
        self.lookups: dict[str, Lookup] = {}
        self.number_readers: dict[str, Callable[[Any], float]] = {}
        for name, kind in self.inputs.items():
            codes, variable = missing.get(name, MissingCodes()), derivation.fields.get(name)
            if kind == "number":
                self.number_readers[name] = codes.as_number if name in missing else as_number
            elif variable and kind == "date":
                self.lookups[name] = Dates(variable.date_order, codes.keys, variable.last_year)
            else:
                levels = features[name].levels if name in features else derivation.fields[name].levels
                self.codes[name] = Codes(levels, codes.keys)
                self.lookups[name] = TextValues(levels, codes.keys, variable.kind) if variable else self.codes[name]

        # Typed rows carry each field as an attribute named by its index, since a column's name may be any text.
        names = dict.fromkeys((*self.inputs, *request.carried))
        self.attributes = {name: f"f{index}" for index, name in enumerate(names)}
        # They also carry the keys under which a dotted field may be nested, so that the parser does not skip them.
        self.dotted = [name for name in self.attributes if "." in name]
        for name in self.dotted:
            for parent in parents_of(name):
                self.attributes.setdefault(parent, f"f{len(self.attributes)}")
        self._lookups, self._numbers = tuple(self.lookups.values()), len(self.number_readers)
        self._prepare_assembly(derivation, policy_columns, missing)

    def _prepare_assembly(
        self, derivation: Derivation, policy_columns: Sequence[str], missing: Mapping[str, MissingCodes]
    ) -> None:
        """Compile the formulas, and lay out the checks that turn valid inputs into a batch."""
        schema = self.schema
        kept = (*schema.names, *policy_columns)
        # A required field that only formulas read gets a column too, so that one pass finds every null.
        formula_inputs = sorted(self.request.non_null.difference(kept))
        self._columns = columns = (*kept, *formula_inputs)
        numbers = {name: codes.numbers for name, codes in missing.items() if name in self.number_readers}
        numbers |= {name: dates.codes() for name, dates in self.lookups.items() if isinstance(dates, Dates)}
        self._program = derivation.program(list(self.inputs), numbers, formula_inputs)
        index_of = {name: index for index, name in enumerate(self.inputs)}
        sources = range(len(columns)) if self._program else [index_of[name] for name in columns]
        imputed = [*(feature.imputed for feature in schema.features), *[()] * (len(columns) - len(schema.features))]
        missing_codes = [(*numbers.get(name, ()), *filled) for name, filled in zip(columns, imputed, strict=True)]
        checks = build_checks(schema, missing_codes, [name in self.request.non_null for name in columns])
        self._layout = len(schema.features), len(kept), np.array(sources, np.int64), checks

    def encode_rows(self, rows: Sequence[Any]) -> Batch:
        """Validate and encode mappings of field to value."""
        if len(rows) <= _FEW_ROWS and not self.dotted and (batch := self._encode_plain(rows)) is not None:
            return batch
        non_mappings = [row for row, record in enumerate(rows) if not isinstance(record, Mapping)]
        if non_mappings:
            message = "must be an object of field names and values"
            raise RowError([Detail(row, None, message) for row in non_mappings[:DETAILS_SHOWN]], len(non_mappings))
        rows = list(map(self.flat_row, rows)) if self.dotted else rows
        columns = {name: [record.get(name, ABSENT) for record in rows] for name in self.inputs}
        columns |= {name: [record.get(name) for record in rows] for name in self.request.carried}
        try:
            return self.encode_columns(columns)
        except RowError as error:
            raise with_key_hints(error, rows.__getitem__) from None

    def _encode_plain(self, rows: Sequence[Any]) -> Batch | None:
        """Encode a few rows by a fast path. Return None unless all are valid dicts whose numbers need no conversion."""
        cells: list[Any] = []
        try:
            for row in rows:
                numbers = [*map(row.__getitem__, self.number_readers)] if type(row) is dict else None
                if numbers is None or not _are_finite_floats(numbers):
                    return None
                cells += numbers
                cells += map(_code_of, self._lookups, map(row.__getitem__, self.lookups))
        except (KeyError, TypeError, ValueError):
            return None
        return self._batch(_floats(cells), len(rows), len(self.inputs), 1, lambda name: [row.get(name) for row in rows])

    def flat_row(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Copy a row, adding each nested field under its dotted name."""
        return {**record, **{name: value for name in self.dotted if (value := look_up(record, name)) is not ABSENT}}

    def flat_columns(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Pick out the model's columns by their dotted names, from lists that may be nested in objects."""
        flat = self.flat_row(columns)
        for name in self.dotted:
            if flat.get(name) is CONFLICT:
                raise InputError(f"column {name} {CONFLICTING}", [Detail(None, name, CONFLICTING)])
        self.require(flat)
        return {name: flat[name] for name in (*self.inputs, *self.request.carried) if flat.get(name) is not None}

    def encode_columns(self, columns: Mapping[str, Sequence[Any]], *, typed: bool = False) -> Batch:
        """Validate and encode lists by field. With `typed`, numbers are known to be finite floats or None."""
        rows = self.count_rows(columns)
        columns = {name: [None] * rows for name in self.request.omissible} | dict(columns)
        values = np.empty((len(self.inputs), rows))
        faults: list[tuple[str, list[tuple[int, str]]]] = []
        for target, name in zip(values, self.inputs, strict=True):
            if errors := self.fill(target, name, columns[name], typed=typed):
                faults.append((name, errors))
        refuse(faults)
        return self.assemble(values, lambda name: list(columns.get(name) or [None] * rows))

    def encode_typed(self, rows: Sequence[Any]) -> Batch:
        """Encode msgspec Structs with `attributes`, whose numbers a parser has found to be finite or None."""
        try:
            cells, width = self._cells(rows)
        except ValueError:
            return self.encode_columns({name: self._typed_column(rows, name) for name in self.attributes})
        batch = self._batch(_floats(cells), len(rows), width, 1, partial(self._typed_column, rows))
        batch.by_row = partial(self._typed_inputs, rows)
        return batch

    def _typed_inputs(self, rows: Sequence[Any]) -> Iterable[dict[str, Any]]:
        return (dict(zip(self.inputs, astuple(row), strict=False)) for row in rows)

    def _typed_column(self, rows: Sequence[Any], name: str) -> list[Any]:
        return list(map(attrgetter(self.attributes[name]), rows))

    def _cells(self, rows: Sequence[Any]) -> tuple[list[Any], int]:
        """Flatten typed rows into one row-major list of numbers and codes. Also return the width of a row."""
        numbers, width = self._numbers, len(self.attributes)
        cells: list[Any] = []
        if len(rows) <= _FEW_ROWS:
            width = len(self.inputs)
            for row in map(astuple, rows):
                cells += row[:numbers]
                cells += map(_code_of, self._lookups, row[numbers:])
        else:
            reduce(iadd, map(astuple, rows), cells)
            for index, codes in enumerate(self._lookups, numbers):
                cells[index::width] = map(codes.__getitem__, cells[index::width])
            for index in range(len(self.inputs), width):
                cells[index::width] = [0.0] * len(rows)
        return cells, width

    def count_rows(self, columns: Mapping[str, Sized]) -> int:
        """Return the columns' common length. Raise if a required column is absent or the lengths differ."""
        self.require(columns)
        rows = next((len(columns[name]) for name in self.attributes if name in columns), 0)
        for name in self.attributes:
            if name in columns and len(columns[name]) != rows:
                message = f"has {len(columns[name]):,} values where the others have {rows:,}"
                raise InputError(f"column {name} {message}", [Detail(None, name, message)])
        return rows

    def require(self, present: Collection[str]) -> None:
        """Raise an InputError if any field that the model needs is not among `present`."""
        if absent := [name for name in self.request.kinds if name not in present]:
            misses = {name: near_miss(name, present) for name in absent[:DETAILS_SHOWN]}
            shown = ", ".join(misses) + (", ..." if len(absent) > DETAILS_SHOWN else "")
            shown += next((f". Column {name} {miss}" for name, miss in misses.items() if miss), "")
            if not self.fetched.keys().isdisjoint(absent):
                shown += ". There is no history here to compute windows from: give their values, or use `score`"
            details = [Detail(None, name, miss or "is required") for name, miss in misses.items()]
            raise InputError(f"the model needs {len(absent)} column(s) that are not there: {shown}", details)

    def fill(self, target: Floats, name: str, values: Sequence[Any], *, typed: bool = False) -> list[tuple[int, str]]:
        """Write one field's numbers or codes into `target`, and return its faults by row."""
        if name in self.request.omissible:
            values = [None if value is ABSENT else value for value in values]
        lookup = self.lookups.get(name)
        read = lookup.code if lookup else self.number_readers[name]
        try:
            plain = not lookup and (typed or _are_finite_floats(values))
            target[:] = _floats(values if plain else [*map(lookup.__getitem__ if lookup else read, values)])
        except (ValueError, TypeError):
            return invalid_rows(values, read)
        return []

    def assemble(self, values: Floats, submitted: Callable[[str], list[Any]]) -> Batch:
        """Build the batch from valid values, one row of `values` for each of `inputs`."""
        rows = values.shape[1]
        return self._batch(values.ravel(), rows, 1, rows, submitted)

    def _batch(
        self, cells: Floats, rows: int, row_step: int, field_step: int, submitted: Callable[[str], list[Any]]
    ) -> Batch:
        """Build a batch from a flat array of valid inputs: run the formulas, then apply the per-column checks."""
        if self._program:
            columns = self._program.run_flat(cells, rows, row_step, field_step)
            cells, row_step, field_step = columns.ravel(), columns.shape[1], 1
        matrix, values, notes, noted, any_nulls = assemble(cells, rows, row_step, field_step, *self._layout)
        if not any_nulls:
            return Batch(matrix, values, notes, noted, submitted)
        # Once more, keeping every column, to see where the nulls are.
        every_column = assemble(cells, rows, row_step, field_step, 0, len(self._columns), *self._layout[2:])[1]
        gaps: dict[str, Bools] = {}
        for name, missing in zip(self._columns, np.isnan(every_column).T, strict=True):
            if name in self.request.non_null and missing.any():
                gaps.setdefault(name, missing)
        return Batch(matrix, values, notes, noted, submitted, gaps)

    def identifiers(self, batch: Batch, read: Callable[[Any], Identifier] = as_identifier) -> list[Identifier]:
        """Return the caller's own id for each row, validated by `read`."""
        usual, *others = self.request.id_fields
        ids = batch.read(usual, read)
        for field in others if None in ids else ():
            ids = [other if given is None else given for given, other in zip(ids, batch.read(field, read), strict=True)]
        return ids


class FieldEncoder(Encoder):
    """Validates a request to a model that has windows or lists, and stops before they are needed.

    A batch's `matrix` holds only the `inputs`. The model's own encoder finishes it once the rest have been fetched.
    """

    _takes_fetched = False

    def _prepare_assembly(self, *_: Any) -> None:
        pass

    def _batch(
        self, cells: Floats, rows: int, row_step: int, field_step: int, submitted: Callable[[str], list[Any]]
    ) -> Batch:
        width = len(self.inputs)
        by_row = field_step == 1 and row_step >= width
        matrix = cells.reshape(rows, row_step)[:, :width] if by_row else cells.reshape(width, rows).T
        return Batch(matrix, np.empty((rows, 0)), np.empty((rows, 0), np.uint8), 0, submitted)


def _are_finite_floats(values: Sequence[Any]) -> bool:
    """Whether all values are plain finite numbers or None, and so can skip the validator."""
    try:
        return set(map(type, values)) <= _PLAIN_NUMBERS and math.isfinite(sum(filter(None, values), 0.0))
    except OverflowError:
        return False


def _floats(values: Sequence[float | None]) -> Floats:
    """Convert values to a float64 array, with NaN for None."""
    return np.fromiter(values, np.float64, len(values))
