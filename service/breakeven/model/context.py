"""The columns that a request may carry for the log alone: when its case arose, whose it is, and its audited groups."""

from typing import Literal, NamedTuple

from breakeven.features.dates import Dates
from breakeven.features.missing import MissingCodes, by_column
from breakeven.features.schema import Schema
from breakeven.model.provenance import Provenance

Role = Literal["time", "group", "audit"]


class Context(NamedTuple):
    """`dates` reads the time, unless training's column held numbers that only put the rows in order."""

    roles: dict[str, Role]
    time: str | None
    group: str | None
    dates: Dates | None


def context_of(provenance: Provenance, schema: Schema) -> Context:
    spec = provenance.spec
    time, group = (provenance.column(name) if name else None for name in (spec.time, spec.group))
    roles: dict[str, Role] = {}
    if time:
        roles[time.name] = "time"
    if group:
        roles.setdefault(group.name, "group")
    for audited in filter(None, map(provenance.column, spec.audit)):
        roles.setdefault(audited.name, "audit")
    dates = None
    if time and time.kind == "date":
        codes = by_column(schema.missing_codes, [time.name]).get(time.name, MissingCodes())
        variable = schema.variable(time.name)
        dates = Dates(variable.date_order or spec.reading.date_order, codes.keys, variable.last_year)
    return Context(roles, time.name if time else None, group.name if group else None, dates)
