"""A lender's reason codes: `[reasons.CODE]` tables, each with its `text`, its `features` and any `when`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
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
from breakeven.policies.rules import only_text

NO_CODE = -1


def read_reason_codes(source: Document, schema: Schema, columns: Iterable[str]) -> tuple[ReasonCode, ...]:
    """Read and check a reason codes file. It may name any of the data's `columns`; non-features are ignored."""
    document = read_document(source, "reason_codes")
    tables = document.get("reasons")
    if set(document) != {"reasons"} or not isinstance(tables, Mapping):
        raise InputError(f"{option('reason_codes')} must hold [reasons.CODE] tables, and nothing else")
    known = {fold(name): name for name in (*columns, *schema.names)}
    readable = _when_inputs(schema)

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        if (column := name if name in readable else known.get(fold(name), name)) not in readable:
            raise InputError(f"{asker} reads {name}, but may read only the model's inputs: {', '.join(readable)}")
        return column, readable[column].kind

    owners: dict[str, str] = {}
    codes = []
    for code, table in tables.items():
        where = f"{option('reason_codes')} [reasons.{code}]"
        match table:
            case {"text": str(text), "features": [*cols], **rest} if only_text(rest, "when") and text.strip() and cols:
                when = table.get("when")
            case _:
                raise InputError(
                    f'{where} must hold text = "WORDING" and features = ["COLUMN", ...], and may hold when = "FORMULA"'
                )
        features = []
        for name in map(str, cols):
            column = name if name in schema.names else known.get(fold(name))
            if column is None:
                raise InputError(f"{where} names the column {name}, but the features are: {', '.join(schema.names)}")
            if when is None and owners.setdefault(column, code) != code:
                raise InputError(
                    f"{where} names {column}, as [reasons.{owners[column]}] does; a feature has one code without `when`"
                )
            if column in schema.names and column not in features:
                features.append(column)
        if features:
            condition = None if when is None else read_condition(when, f"{where} when", find).text
            codes.append(ReasonCode(str(code), text, tuple(features), condition))
    return tuple(codes)


def with_codes_for(document: Document | None, present: Collection[str]) -> Document | None:
    """Narrow a version's stored reason codes to the columns whose folded names are `present`."""
    if not isinstance(document, dict):
        return document
    kept = {}
    for code, table in document["reasons"].items():
        if features := [name for name in table["features"] if fold(str(name)) in present]:
            kept[code] = table | {"features": features}
    return {"reasons": kept}


def _when_inputs(schema: Schema) -> dict[str, Variable]:
    """The variables that a `when` may read: the features and their source fields, which every request holds."""
    derivation, variables = Derivation(schema, ()), {variable.name: variable for variable in schema.variables}
    readable = {name: v for name, v in variables.items() if name in derivation.fields or name in derivation.derived}
    for feature in schema.features:
        is_boolean = {*map(fold, feature.known_levels)} == {"true", "false"}
        variable = Variable(feature.name, "boolean" if is_boolean else feature.kind, levels=feature.levels)
        readable.setdefault(feature.name, variable)
    return readable


class Coder:
    """Assigns reason codes. A feature gets its first code whose `when` is true, or else its code without a `when`."""

    def __init__(self, schema: Schema, codes: Sequence[ReasonCode]) -> None:
        index_of = {name: index for index, name in enumerate(schema.names)}
        self._members = [np.array([index_of[name] for name in code.features]) for code in codes]
        self._conditional = [i for i, code in enumerate(codes) if code.when]
        self._default_codes = np.full(len(index_of), NO_CODE)
        for i, code in enumerate(codes):
            if not code.when:
                self._default_codes[self._members[i]] = i
        fixed = self._default_codes.copy()
        for i in self._conditional:
            fixed[self._members[i]] = NO_CODE
        self.most_reasons = int((fixed == NO_CODE).sum()) + len(set(fixed.tolist()) - {NO_CODE})
        formulas = [parse(code.when) for code in codes if code.when]
        columns = list(dict.fromkeys(name for formula in formulas for name in formula.columns))
        # A batch has only the categories' codes, so the few fields that the conditions need are encoded again.
        # Booleans are read as categories, so that this never rejects a value that the model accepted.
        variables = (replace(v, kind="category") if v.kind == "boolean" else v for v in _when_inputs(schema).values())
        self._encoder = Encoder(replace(schema, features=(), variables=tuple(variables)), columns)
        # Numbers come from the matrix, which also reflects the value that an imported model treats as missing.
        numbers = {feature.name for feature in schema.features if feature.kind == "number"}
        self._numbers = [(i, index_of[name]) for i, name in enumerate(columns) if name in numbers]
        self._program = compile_formulas(formulas, columns)

    def conditions(self, batch: Batch) -> Bools:
        """Whether each `when` is true, as rows by the codes that have one."""
        if not (fields := self._encoder.inputs):
            values = np.empty((len(batch), 0))
        else:
            values = self._encoder.encode_columns({name: batch.submitted(name) for name in fields}).values
        for column, feature in self._numbers:
            values[:, column] = batch.matrix[:, feature]
        return np.abs(self._program.run(values)) > 0

    def merge(self, terms: Floats, missing: Bools, holds: Bools) -> Ints:
        """Return each reason's code, as rows by features, and merge features that share a code in `terms`, in place.

        The sum of their contributions goes to the largest contributor, and the others get minus infinity.
        """
        codes = np.repeat(self._default_codes[None], len(terms), axis=0)
        for code, rows in zip(self._conditional[::-1], holds.T[::-1], strict=True):
            codes[np.ix_(rows, self._members[code])] = code
        # "Income too low" would be untrue where a missing income raised the risk, or where income did not raise it.
        untrue = missing & (terms > 0) & (codes == self._default_codes)
        for code, members in enumerate(self._members):
            if len(members) > 1:
                inside, together = codes[:, members] == code, terms[:, members]
                rows = np.flatnonzero(inside.any(axis=1))
                lead = members[np.where(inside, together, -np.inf).argmax(axis=1)[rows]]
                terms[:, members] = np.where(inside, -np.inf, together)
                terms[rows, lead] = np.where(inside, together, 0).cumsum(axis=1)[rows, -1]
                untrue[rows, lead] = (untrue[:, members] & inside).any(axis=1)[rows]
        return np.where(untrue | (terms <= 0), NO_CODE, codes)
