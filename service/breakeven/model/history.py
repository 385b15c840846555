"""A version's windows and lists, whose values come from outside the request, and how they are added to a batch."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from breakeven.compiled import Floats
from breakeven.errors import InputError
from breakeven.features.batch import Batch
from breakeven.features.derivation import Derivation
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.syntax import Listed, Window
from breakeven.features.labels import Label
from breakeven.features.schema import ColumnKind, Schema, Variable
from breakeven.features.text import fold
from breakeven.history.definitions import Definitions, kind_by_use
from breakeven.history.spelling import Speller
from breakeven.history.windows import Windows
from breakeven.model.provenance import NOT_IN_THE_DATA, Provenance
from breakeven.model.refusals import Refusal
from breakeven.options.spec import Spec

EARLY = "whose windows reach back before the first row"

_EARLY = "is so early that its windows reach back before the first row. Give the cases before it with --earlier"
_UNTIMED = "is missing, so the row has no place in the history"


class Fetched:
    """A version's `windows` and `lists`, each by the name of its value. `names` has the windows first.

    `fields` is the encoder of what callers send, and `feature_reach` how many seconds back the features' windows go.
    """

    def __init__(self, encoder: Encoder, fields: Encoder, provenance: Provenance, labels: Iterable[Label]) -> None:
        schema, self._encoder = encoder.schema, encoder
        self.windows = windows_of(encoder, provenance)
        self.lists = {name: fetch for name, fetch in encoder.fetched.items() if isinstance(fetch, Listed)}
        self.names = [*self.windows.by_name, *self.lists]
        self.of_features = [w for w in Derivation(schema, ()).fetched.values() if isinstance(w, Window)]
        self.feature_reach = self.windows.reach(self.of_features)
        position = list(encoder.inputs).index
        self._order = np.argsort([*map(position, (*fields.inputs, *self.names))])
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._fields, self._all_numbers = fields.inputs, all(encoder.inputs[name] == "number" for name in self.names)
        has_text = any(encoder.inputs[name] == "category" for name in self.names)
        levels = (level for feature in schema.features for level in feature.known_levels)
        self.speller = Speller([*labels, *levels] if has_text else [])

    def complete(self, fields: Batch, values: Floats) -> Batch:
        """Finish a batch of a request's fields, given each row's values of `names`."""

        def submitted(name: str) -> list[object]:
            if (index := self._indices.get(name)) is None:
                return fields.submitted(name)
            return self.speller.spell(values[:, index], self._encoder.inputs[name])

        def by_row() -> Iterable[dict[str, object]]:
            fetched = values.tolist() if self._all_numbers else zip(*map(submitted, self.names), strict=True)
            for row, row_values in zip(fields.submitted_rows(self._fields), fetched, strict=True):
                row.update(zip(self.names, row_values, strict=True))
                yield row

        batch = self._encoder.assemble(np.concatenate((fields.matrix.T, values.T)).take(self._order, 0), submitted)
        batch.by_row = by_row
        return batch

    def refusals(self, times: Floats, start: float | None) -> list[Refusal]:
        """The refusals for a table's rows that have no time, or too little history since `start`."""
        if start is None:
            return []
        rows = {_UNTIMED: np.isnan(times), _EARLY: times - self.feature_reach < start}
        return [Refusal(str(self.windows.spec.time), text, marked) for text, marked in rows.items() if marked.any()]


def recorded_column(schema: Schema, provenance: Provenance, name: str, formulas: Iterable[str] = ()) -> Variable | None:
    """Describe a column of the training table from a version's record. `formulas` settle the kind of an absent one."""
    if (column := provenance.column(name)) is None:
        return None
    known = next((variable for variable in schema.variables if variable.name == column.name), None)
    if column.note == NOT_IN_THE_DATA and formulas:
        return Variable(column.name, kind_by_use(column.name, formulas), omissible=True)
    order = schema.date_order or provenance.spec.reading.date_order if column.kind == "date" else None
    return known or Variable(column.name, column.kind, date_order=order)  # type: ignore[arg-type]


def recorded_definitions(
    schema: Schema, provenance: Provenance, spec: Spec, formulas: Iterable[str] = ()
) -> Definitions:
    """Rebuild a version's definitions without its data. Those whose columns a retrained version lacks are left out."""
    derived = {fold(name) for name, _ in spec.definitions}

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        if fold(name) in derived or (variable := recorded_column(schema, provenance, name, formulas)) is None:
            known = ", ".join(provenance.column_names)
            raise InputError(
                f"{asker} uses {name}, which is not a column of this version's data: {known}. "
                "`breakeven policy --field COL` adds a field that the data lacks"
            )
        return variable.name, variable.kind

    definitions = Definitions(find, spec)
    for name, text in spec.definitions:
        with suppress(InputError):
            definitions.derive(name, text)
    return definitions


def windows_of(encoder: Encoder, provenance: Provenance) -> Windows:
    """A version's windows, which may be none, with the columns and options that history needs."""
    schema, spec, where = encoder.schema, provenance.spec, None
    time, target = (provenance.column(name or "") for name in (spec.time, spec.target))
    with suppress(InputError):
        where = recorded_definitions(schema, provenance, spec).population()
    spec = replace(
        spec, time=time.name if time else None, target=target.name if target else spec.target, id=schema.identifier
    )
    names = (spec.time or "", *(where.columns if where else ()))
    others = [recorded_column(schema, provenance, name) for name in names]
    schema = replace(schema, variables=(*schema.variables, *filter(None, others)))
    return Windows({name: w for name, w in encoder.fetched.items() if isinstance(w, Window)}, schema, spec, where)
