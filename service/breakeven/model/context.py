"""The columns that a request may carry for the log: a case's time, group, audited values and extra fields."""

from contextlib import suppress
from typing import Literal, NamedTuple

from breakeven.features.dates import Dates, iso_seconds
from breakeven.features.missing import MissingCodes, by_column
from breakeven.features.schema import Schema
from breakeven.model.provenance import Provenance

Role = Literal["time", "group", "audit", "field"]

# A day allows for a caller's clock that is wrong, or a local time that is sent without its zone.
MOST_SECONDS_AHEAD = 86_400
# The usual stand-ins for an unknown date are in the years 1, 1900 and 1970. So is a Unix time read in the wrong unit.
DEFAULT_EARLIEST = iso_seconds("1971-01-01")


class Context(NamedTuple):
    """A model's context columns, and how to read a case's time."""

    roles: dict[str, Role]
    time: str | None
    group: str | None
    dates: Dates | None  # The time's parser. None if training's times were only numbers that order the rows.
    earliest: float  # In Unix seconds. A case's own time is not used if it is before this.


def context_of(provenance: Provenance, schema: Schema) -> Context:
    """Work out which time, group and audit columns a request may carry, and how its dates are read."""
    spec = provenance.spec
    time, group = (provenance.column(name) if name else None for name in (spec.time, spec.group))
    roles: dict[str, Role] = {}
    if time:
        roles[time.name] = "time"
    if group:
        roles.setdefault(group.name, "group")
    for audited in filter(None, map(provenance.column, spec.audit)):
        roles.setdefault(audited.name, "audit")
    for extra in filter(None, map(provenance.column, spec.field)):
        roles.setdefault(extra.name, "field")
    dates = None
    if time and time.kind == "date":
        codes = by_column(schema.missing_codes, [time.name]).get(time.name, MissingCodes())
        variable = schema.variable(time.name)
        dates = Dates(variable.date_order or spec.reading.date_order, codes.keys, variable.last_year)
    return Context(roles, time.name if time else None, group.name if group else None, dates, earliest_time(provenance))


def earliest_time(provenance: Provenance) -> float:
    """The start of the training table's first day, or a default if the version does not record it."""
    if provenance.history_start is not None and provenance.history_start >= 0:
        return provenance.history_start - provenance.history_start % 86_400
    if provenance.timeline is not None:
        with suppress(ValueError):
            # A table's own stand-ins for an unknown date say nothing of when it starts.
            if (first := iso_seconds(provenance.timeline.training[0])) >= 0:
                return first
    return DEFAULT_EARLIEST
