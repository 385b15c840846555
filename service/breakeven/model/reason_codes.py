"""A lender's reason codes: `[reasons.CODE]` tables, each with its `text` and the `features` that it covers."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.policy import ReasonCode
from breakeven.errors import InputError, option
from breakeven.features.encoder import Batch
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.options.toml import Document, read_document

NO_CODE = -1


def read_reason_codes(source: Document, schema: Schema, columns: Iterable[str]) -> tuple[ReasonCode, ...]:
    """One of the table's `columns` that is not a feature is passed over."""
    document = read_document(source, "reason_codes")
    tables = document.get("reasons")
    if set(document) != {"reasons"} or not isinstance(tables, Mapping):
        raise InputError(f"{option('reason_codes')} must hold [reasons.CODE] tables, and nothing else")
    known = {fold(name): name for name in (*columns, *schema.names)}
    owners: dict[str, str] = {}
    codes = []
    for code, table in tables.items():
        place = f"{option('reason_codes')} [reasons.{code}]"
        match table:
            case {"text": str(text), "features": [*typed], **rest} if not rest and text.strip() and typed:
                pass
            case _:
                raise InputError(f'{place} must hold text = "WORDING" and features = ["COLUMN", ...], and nothing else')
        features = []
        for name in map(str, typed):
            column = name if name in schema.names else known.get(fold(name))
            if column is None:
                raise InputError(f"{place} names the column {name}, but the features are: {', '.join(schema.names)}")
            if column in owners:
                raise InputError(f"{place} names {column}, as [reasons.{owners[column]}] does; a feature has one code")
            owners[column] = code
            features += [column] if column in schema.names else []
        if features:
            codes.append(ReasonCode(str(code), text, tuple(features)))
    return tuple(codes)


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

    def conditions(self, batch: Batch) -> Bools:
        """Rows by the codes that have a `when`."""
        return np.empty((len(batch), 0), bool)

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
