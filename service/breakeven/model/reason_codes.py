"""A lender's reason codes: `[reasons.CODE]` tables, each with its `text` and the `features` that it covers."""

from collections.abc import Iterable, Mapping

from breakeven.decisions.policy import ReasonCode
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.options.toml import Document, read_document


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
