"""Labelled decisions as a table to train or compare on."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from msgspec.json import decode

from breakeven.errors import InputError, NotFoundError
from breakeven.features.values import Codes, as_number
from breakeven.model.model import Model
from breakeven.monitoring.log import DecisionLog, Stored
from breakeven.monitoring.periods import Period, written
from breakeven.tables import append_columns, write_table


def export(log: DecisionLog, model: Model, period: Period, output: str, *, details: bool = False) -> dict[str, Any]:
    """The model's fields and the outcome, from the decisions of every version that was sent those fields.

    What was decided is left out unless `details`, because `train` would take it for a feature.
    """
    versions = log.versions(model.name)
    lacking = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal lacking
        found = False
        for version in versions:
            for page in log.labelled(model.name, version, period):
                if (frame := _frame(model, page, details)) is None:
                    lacking += len(page)
                else:
                    found = True
                    yield frame
        if lacking and not found:
            raise InputError(f"no labelled decision has the fields of version {model.version}; give another --version")
        if not found:
            raise NotFoundError(f"no decision of {model.name} has an outcome; add some with `breakeven outcomes`")

    rows = write_table(frames(), output)
    decisions = sum(sum(log.counts(model.name, version, period).values()) for version in versions)
    return {
        "model": model.name,
        "rows": rows,
        "target": _target(model),
        "unlabelled": max(decisions - rows - lacking, 0),
        "without_the_fields": lacking,
    }


def _frame(model: Model, page: Sequence[Stored], details: bool) -> pl.DataFrame | None:
    """None for the decisions of a version that had other fields."""
    inputs, codes = [decode(row.inputs) for row in page], model.encoder.codes
    levels = {feature.name: feature.levels for feature in model.schema.features}
    names = [*levels, *(name for name in model.encoder.fields if name not in levels)]
    try:
        columns = [
            pl.Series(name, [_level(row[name], codes[name], levels[name]) for row in inputs], pl.String)
            if name in codes
            else pl.Series(name, [as_number(row[name]) for row in inputs], pl.Float64).fill_nan(None)
            for name in names
        ]
    except (KeyError, ValueError):
        return None
    outcomes = pl.Series(_target(model), [decode(row.label) for row in page], strict=False)
    frame = pl.DataFrame([*columns, outcomes])
    own = pl.Series(model.encoder.identifier, [row.caller_id for row in page], pl.String)
    extra = [own] if model.schema.identifier or details else []
    if details:
        extra += [
            pl.Series("decision_id", [row.decision_id for row in page]),
            pl.Series("decided_at", [written(row.decided_at) for row in page]),
            pl.Series("version", [row.version for row in page]),
            pl.Series("probability", [decode(row.prediction).get("probability") for row in page], pl.Float64),
            pl.Series("decided", [row.choice for row in page]),
        ]
    return append_columns(frame, pl.DataFrame(extra))[0] if extra else frame


def _level(value: Any, codes: Codes, levels: Sequence[str]) -> str | None:
    """A known category in training's spelling, and a new one as it was sent."""
    code = codes[value]
    return levels[int(code)] if code >= 0 else str(value) if code < 0 else None


def _target(model: Model) -> str:
    return str(model.training["roles"]["target"])
