"""Logged cases in the columns of a model's training table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from msgspec.json import decode

from breakeven.compiled import Bools
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes, as_number
from breakeven.model.model import Model
from breakeven.monitoring.decoded import logged_inputs
from breakeven.monitoring.replies import Inputs


def field_table(model: Model, rows: Sequence[Inputs]) -> tuple[pl.DataFrame, Bools]:
    """The model's fields, and which rows have them all, in values of the right kind."""
    fitting, columns, fields = np.ones(len(rows), bool), [], model.encoder.fields
    for name in sorted(fields, key=[*model.schema.names, *fields].index):
        read = _reader(model, name)
        cells = []
        for at, row in enumerate(rows):
            try:
                cells.append(read(row[name]))
            except (KeyError, ValueError):
                cells.append(None)
                fitting[at] = False
        column = pl.Series(name, cells, pl.String if fields[name] == "category" else pl.Float64)
        columns.append(_moments(column) if fields[name] == "date" else column)
    return pl.DataFrame(columns).fill_nan(None), fitting


def training_table(model: Model, page: pl.DataFrame, *, grouped: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The fields, the outcome and the columns that have a role, of the labelled cases that fit; and those cases."""
    spec, page = model.provenance.spec, page.filter(pl.col("label").is_not_null())
    rows = logged_inputs(page["inputs"].to_list())
    table, fitting = field_table(model, rows)
    finder = class_finder(model.classes, spec.negative, spec.positive)
    outcomes = {text: _outcome(decode(text), finder, model.classes) for text in page["label"].unique()}
    labels = pl.Series(spec.target, [outcomes[text] for text in page["label"]], type(model.classes[0]))
    columns = [labels]
    if model.schema.identifier:
        columns.append(page["caller_id"].alias(model.schema.identifier))
    for column in model.provenance.columns:
        if column.use == "time" and column.kind == "date":
            columns.append(_moments(page["time"]).alias(column.name))
        elif column.use == "group" and grouped:
            columns.append(page["group_value"].fill_null(page["decision_id"]).alias(column.name))
        elif column.use in ("time", "audit"):
            read: Callable[[Any], Any] = _number if column.kind == "number" else str
            cells = [None if (value := row.get(column.name)) is None else read(value) for row in rows]
            columns.append(pl.Series(column.name, cells, pl.Float64 if column.kind == "number" else pl.String))
    table = table.with_columns(column for column in columns if column.name not in table.columns)
    fitting &= labels.is_not_null().to_numpy()
    return table.fill_nan(None).filter(fitting), page.filter(fitting)


def _reader(model: Model, name: str) -> Callable[[Any], Any]:
    encoder = model.encoder
    if name in encoder.codes:
        levels = next((own.levels for own in model.schema.features if own.name == name), None)
        return partial(_level, encoder.codes[name], levels or model.schema.variable(name).levels)
    return encoder.number_readers.get(name) or encoder.lookups[name].__getitem__


def _moments(seconds: pl.Series) -> pl.Series:
    return (seconds.fill_nan(None) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _level(codes: Codes, levels: Sequence[str], value: Any) -> str | None:
    """A known category in training's spelling, and a new one as it was sent."""
    code = codes[value]
    return levels[int(code)] if code >= 0 else str(value) if code < 0 else None


def _number(value: Any) -> float | None:
    try:
        return as_number(value)
    except ValueError:
        return None


def _outcome(label: Label, finder: Codes, classes: Sequence[Label]) -> Label | None:
    """A known class in the model's spelling. Another version's class is kept if the column's type can hold it."""
    if (code := finder[label]) >= 0:
        return classes[int(code)]
    return label if type(label) is type(classes[0]) else None
