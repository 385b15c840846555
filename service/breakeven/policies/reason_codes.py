"""A lender's reason codes: `[reasons.CODE]` tables, each with its `text`, its `features` and any `when`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.batch import Batch
from breakeven.features.derivation import Derivation
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.checking import read_condition
from breakeven.features.formulas.program import compile_formulas
from breakeven.features.formulas.syntax import parse
from breakeven.features.schema import ColumnKind, Schema, Variable
from breakeven.features.text import fold
from breakeven.options.toml import Document, read_document
from breakeven.policies.policy import ReasonCode

NO_CODE = -1


def read_reason_codes(source: Document, schema: Schema, columns: Iterable[str]) -> tuple[ReasonCode, ...]:
    """One of the table's `columns` that is not a feature is passed over."""
    document = read_document(source, "reason_codes")
    tables = document.get("reasons")
    if set(document) != {"reasons"} or not isinstance(tables, Mapping):
        raise InputError(f"{option('reason_codes')} must hold [reasons.CODE] tables, and nothing else")
    known = {fold(name): name for name in (*columns, *schema.names)}
    readable = _readable(schema)

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        if (column := name if name in readable else known.get(fold(name), name)) not in readable:
            raise InputError(f"{asker} reads {name}, but may read only the model's inputs: {', '.join(readable)}")
        return column, readable[column].kind

    owners: dict[str, str] = {}
    codes = []
    for code, table in tables.items():
        place = f"{option('reason_codes')} [reasons.{code}]"
        match table:
            case {"text": str(text), "features": [*typed], **rest} if _only_when(rest) and text.strip() and typed:
                when = table.get("when")
            case _:
                raise InputError(
                    f'{place} must hold text = "WORDING" and features = ["COLUMN", ...], and may hold when = "FORMULA"'
                )
        features = []
        for name in map(str, typed):
            column = name if name in schema.names else known.get(fold(name))
            if column is None:
                raise InputError(f"{place} names the column {name}, but the features are: {', '.join(schema.names)}")
            if when is None and owners.setdefault(column, code) != code:
                raise InputError(
                    f"{place} names {column}, as [reasons.{owners[column]}] does; a feature has one code without `when`"
                )
            features += [column] if column in schema.names and column not in features else []
        if features:
            condition = None if when is None else read_condition(when, f"{place} when", find).text
            codes.append(ReasonCode(str(code), text, tuple(features), condition))
    return tuple(codes)


def _only_when(rest: Mapping[object, object]) -> bool:
    return set(rest) <= {"when"} and isinstance(rest.get("when", ""), str)


def _readable(schema: Schema) -> dict[str, Variable]:
    """What a `when` may read: the features, and all that they are derived from. Every request holds those."""
    derivation, variables = Derivation(schema, ()), {variable.name: variable for variable in schema.variables}
    found = {name: own for name, own in variables.items() if name in derivation.fields or name in derivation.derived}
    for feature in schema.features:
        is_boolean = {*map(fold, feature.known_levels)} == {"true", "false"}
        own = Variable(feature.name, "boolean" if is_boolean else feature.kind, levels=feature.levels)
        found.setdefault(feature.name, own)
    return found


class Coder:
    """In each row a feature takes the first of its codes whose `when` is true, or else the one without a `when`."""

    def __init__(self, schema: Schema, codes: Sequence[ReasonCode]) -> None:
        places = {name: place for place, name in enumerate(schema.names)}
        self._members = [np.array([places[name] for name in code.features]) for code in codes]
        self._conditional = [at for at, code in enumerate(codes) if code.when]
        self._usual = np.full(len(places), NO_CODE)
        for at, code in enumerate(codes):
            if not code.when:
                self._usual[self._members[at]] = at
        fixed = self._usual.copy()
        for at in self._conditional:
            fixed[self._members[at]] = NO_CODE
        self.most_reasons = int((fixed == NO_CODE).sum()) + len(set(fixed.tolist()) - {NO_CODE})
        formulas = [parse(code.when) for code in codes if code.when]
        columns = list(dict.fromkeys(name for formula in formulas for name in formula.columns))
        # A batch has only the categories' codes, so the few fields that the conditions need are read again. As plain
        # text, a boolean takes whatever the model took.
        variables = (replace(v, kind="category") if v.kind == "boolean" else v for v in _readable(schema).values())
        self._encoder = Encoder(replace(schema, features=(), variables=tuple(variables)), columns)
        # The matrix also knows the number that an imported model takes for none.
        numbers = {feature.name for feature in schema.features if feature.kind == "number"}
        self._numbers = [(at, places[name]) for at, name in enumerate(columns) if name in numbers]
        self._program = compile_formulas(formulas, columns)

    def conditions(self, batch: Batch) -> Bools:
        """Rows by the codes that have a `when`."""
        if not (fields := self._encoder.inputs):
            values = np.empty((len(batch), 0))
        else:
            values = self._encoder.encode_columns({name: batch.submitted(name) for name in fields}).values
        for at, place in self._numbers:
            values[:, at] = batch.matrix[:, place]
        return np.abs(self._program.run(values)) > 0

    def merge(self, terms: Floats, missing: Bools, holds: Bools) -> Ints:
        """Each reason's code, rows by features. Features that share one become one reason, in `terms` itself.

        Their sum goes to the one that contributed most, and the others get minus infinity.
        """
        codes = np.repeat(self._usual[None], len(terms), axis=0)
        for at, rows in zip(self._conditional[::-1], holds.T[::-1], strict=True):
            codes[np.ix_(rows, self._members[at])] = at
        # "Income too low" is untrue where it was the lack of an income that counted, or where nothing did.
        untrue = missing & (terms > 0) & (codes == self._usual)
        for at, own in enumerate(self._members):
            if len(own) > 1:
                inside, together = codes[:, own] == at, terms[:, own]
                rows = np.flatnonzero(inside.any(axis=1))
                lead = own[np.where(inside, together, -np.inf).argmax(axis=1)[rows]]
                terms[:, own] = np.where(inside, -np.inf, together)
                terms[rows, lead] = np.where(inside, together, 0).cumsum(axis=1)[rows, -1]
                untrue[rows, lead] = (untrue[:, own] & inside).any(axis=1)[rows]
        return np.where(untrue | (terms <= 0), NO_CODE, codes)
