"""Labelled decisions as a table to train or compare on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec.json import decode

from breakeven.errors import InputError, NotFoundError
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes
from breakeven.model.model import Model
from breakeven.monitoring.decoded import logged_inputs
from breakeven.monitoring.log import DecisionLog, Stored
from breakeven.monitoring.origins import Origin, stored_version
from breakeven.monitoring.periods import Period, written
from breakeven.registry.catalog import Registry
from breakeven.tables import append_columns, write_table


@dataclass(frozen=True)
class Exported:
    """`rows` were written. The other counts are of the decisions that were left out, by cause."""

    model: str
    rows: int
    target: str
    unlabelled: int
    without_the_fields: int
    of_removed_versions: int


def export(
    log: DecisionLog,
    registry: Registry,
    model: Model,
    period: Period,
    output: str,
    *,
    details: bool = False,
    include_removed: bool = False,
) -> Exported:
    """The model's fields and the outcome, from the decisions of every version that was sent those fields.

    What was decided is left out unless `details`, because `train` would take it for a feature. Versions that have
    left the registry are left out unless `include_removed`, because their outcomes may answer another question.
    """
    versions = log.versions(model.name)
    logged = [Origin(model.name, version) for version in versions]
    stored = filter(None, (stored_version(registry, model.name, version) for version in versions))
    origins = logged if include_removed else [version.origin for version in stored]

    def count(origins: Sequence[Origin]) -> int:
        return sum(sum(log.counts(origin, period).values()) for origin in origins)

    # In this order, a decision that a server logs in between cannot pass for a removed version's.
    everything, decisions = count(logged), count(origins)
    removed = max(everything - decisions, 0)
    lacking = 0

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal lacking
        found = False
        for origin in origins:
            for page in log.labelled(origin, period):
                frame = _frame(model, page, details)
                lacking += len(page) - len(frame)
                if len(frame):
                    found = True
                    yield frame
        if lacking and not found:
            raise InputError(f"no labelled decision has the fields of version {model.version}; give another --version")
        if removed and not found:
            raise NotFoundError(
                f"no decision of the registry's versions of {model.name} has an outcome; "
                f"--include-removed also takes the {removed:,} of versions that have left it"
            )
        if not found:
            raise NotFoundError(f"no decision of {model.name} has an outcome; add some with `breakeven outcomes`")

    rows = write_table(frames(), output)
    return Exported(
        model.name, rows, model.provenance.spec.target, max(decisions - rows - lacking, 0), lacking, removed
    )


def _frame(model: Model, decisions: Sequence[Stored], details: bool) -> pl.DataFrame:
    """Without the decisions whose fields or outcome do not fit the model's columns."""
    spec, numbers = model.provenance.spec, model.encoder.number_readers
    codes, finder = model.encoder.codes, class_finder(model.classes, spec.negative, spec.positive)
    levels = {feature.name: feature.levels for feature in model.schema.features}
    names = [*levels, *(name for name in model.encoder.fields if name not in levels)]
    page, rows = [], []
    for decision in decisions:
        inputs = logged_inputs(decision)
        with suppress(KeyError, ValueError):
            cells = [_level(inputs[n], codes[n], levels[n]) if n in codes else numbers[n](inputs[n]) for n in names]
            rows.append((*cells, _outcome(decode(decision.label), finder, model.classes)))
            page.append(decision)
    schema = {name: str if name in codes else float for name in names} | {spec.target: type(model.classes[0])}
    frame = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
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


def _outcome(label: Label, finder: Codes, classes: Sequence[Label]) -> Label:
    """A known class in the model's spelling. Another version's class is kept if the column's type can hold it."""
    if (code := finder[label]) >= 0:
        return classes[int(code)]
    if type(label) is not type(classes[0]):
        raise ValueError("the label is of another type")
    return label
