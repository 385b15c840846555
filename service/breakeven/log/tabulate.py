"""Convert logged cases to the columns of a model's training table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.json import decode

from breakeven.compiled import Bools, Floats
from breakeven.features.labels import Label, class_finder
from breakeven.features.missing import by_column
from breakeven.features.names import ABSENT
from breakeven.features.values import Codes, number_or_nan
from breakeven.log.cases import CaseLog
from breakeven.log.decoded import indices_of
from breakeven.log.history.recompute import inputs_for
from breakeven.model.model import Model


def field_table(model: Model, sent: Mapping[str, list[Any]]) -> tuple[pl.DataFrame, Bools]:
    """Build a table of the model's fields from `inputs_for`, and a mask of the rows whose fields are all valid."""
    encoder, columns = model.encoder, []
    valid = np.ones(encoder.count_rows(sent), bool)
    missing = by_column(model.schema.missing_codes, encoder.inputs)
    for name in sorted(encoder.inputs, key=[*model.schema.names, *encoder.inputs].index):
        values, cells = sent[name], np.empty(len(valid))
        if name in encoder.request.omissible:
            values = [None if value is ABSENT else value for value in values]
        if faults := {row for row, _ in encoder.fill(cells, name, values)}:
            valid[list(faults)] = False
            encoder.fill(cells, name, values := [None if row in faults else value for row, value in enumerate(values)])
        if encoder.inputs[name] == "category":
            columns.append(_category_column(model, name, values, cells))
        elif encoder.inputs[name] == "date":
            columns.append(_as_datetimes(pl.Series(name, cells)))
        else:
            cells[np.isin(cells, missing[name].numbers if name in missing else ())] = np.nan
            columns.append(pl.Series(name, cells, nan_to_null=True))
    return pl.DataFrame(columns), valid


def training_table(log: CaseLog, page: pl.DataFrame, *, grouped: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a training table of a page's valid labelled cases (fields, outcome, role columns), and those cases."""
    model, spec, page = log.model, log.model.provenance.spec, page.filter(pl.col("label").is_not_null())
    sent = inputs_for(log, model, page, model.context.roles)
    table, valid = field_table(model, sent)
    finder = class_finder(model.classes, spec.negative, spec.positive)
    outcomes = {text: _respell_label(decode(text), finder, model.classes) for text in page["label"].unique()}
    labels = pl.Series(spec.target, outcomes.values(), pl.Series(model.classes).dtype)
    columns = [labels := labels.gather(indices_of(page["label"], {text: i for i, text in enumerate(outcomes)}))]
    if model.schema.identifier:
        columns.append(page["caller_id"].alias(model.schema.identifier))
    numbers = {column.name for column in model.provenance.columns if column.kind == "number"}
    for name, role in model.context.roles.items():
        if role == "time" and model.context.dates is not None:
            columns.append(_as_datetimes(page["time"]).alias(name))
        elif role != "group":
            read, kind = (number_or_nan, pl.Float64) if name in numbers else (str, pl.String)
            columns.append(pl.Series(name, [None if v is None or v is ABSENT else read(v) for v in sent[name]], kind))
        elif grouped:
            columns.append(page["group_value"].fill_null(page["decision_id"]).alias(name))
    # A time that only a rule reads may have been left out, and the case's own is never missing.
    replaced = {model.context.time} & set(model.request.omissible)
    table = table.with_columns(
        column for column in columns if column.name not in table.columns or column.name in replaced
    )
    valid &= labels.is_not_null().to_numpy()
    return table.fill_nan(None).filter(valid), page.filter(valid)


def _as_datetimes(seconds: pl.Series) -> pl.Series:
    return (seconds.fill_nan(None) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _category_column(model: Model, name: str, values: Sequence[Any], cells: Floats) -> pl.Series:
    """Build a category column, with known levels in training's spelling and unseen ones as they were sent."""
    levels = next((feature.levels for feature in model.schema.features if feature.name == name), None)
    if (codes := model.encoder.codes[name]) is not model.encoder.lookups[name]:
        # Formulas read this field, so the cells hold codes for its text and not the indices of its levels.
        cells = np.array([codes[value] for value in values], np.float64)
    indices = pl.Series(np.where(cells >= 0, cells, np.nan), nan_to_null=True).cast(pl.Int64)
    known, new = pl.Series(name, levels or model.schema.variable(name).levels, pl.String), np.flatnonzero(cells < 0)
    return known.gather(indices).scatter(new, pl.Series([str(values[row]) for row in new.tolist()], dtype=pl.String))


def _respell_label(label: Label, finder: Codes, classes: Sequence[Label]) -> Label | None:
    """Return a label in the model's spelling. Another version's class is kept if the column's type can hold it."""
    if (code := finder[label]) >= 0:
        return classes[int(code)]
    return label if type(label) is type(classes[0]) else None
