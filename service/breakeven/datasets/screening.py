"""Which columns may be features, and the schema of those that are."""

import polars as pl

from breakeven.datasets.card_file import card_features
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.known import KnownValues
from breakeven.datasets.roles import column_uses, note_on
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.model.provenance import NOT_ON_THE_CARD, ColumnUse


def choose_features(dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
    """Choose the feature columns. Returns their schema, without histograms, and how every column was read and used."""
    table, rows, spec = dataset.train.table, dataset.train.rows, dataset.spec
    uses, named = column_uses(table, spec), {table.find(column, option("feature")) for column in spec.feature}
    kept = named | {table.find(column, option("keep")) for column in spec.keep}
    features, columns, known = [], [], KnownValues(dataset)
    card = card_features(spec.card_rows)
    for column in table.frame.iter_columns():
        kind, use = table.kinds[column.name], uses.get(column.name)
        if use is None and card:
            use = "feature" if fold(column.name) in card else NOT_ON_THE_CARD
        elif use is None and named and column.name not in named and column.name not in table.derived:
            use = "not named"
        elif use is None and column.name in table.index - named:
            use = "left out: the pandas index"
        elif use is None:
            is_identifier = column.name in dataset.identifiers.columns
            reason = "an identifier" if is_identifier else _why_uninformative(column.gather(rows))
            use = "left out: a date" if kind == "date" else f"left out: {reason}" if reason else "feature"
        if use == "feature":
            values = (column if kind == "number" else table.strictly(column.name)).gather(rows)
            listed = card[fold(column.name)].levels if card else None
            feature = known.number(values) if kind == "number" else known.category(values, listed)
            if feature.typical or values.has_nulls() or column.name in kept:
                features.append(feature)
            else:
                use = "left out: each value is in too few cases"
        elif column.name in named:
            raise InputError(f"{option('feature', column.name)} cannot be one ({use})")
        columns.append(ColumnUse(column.name, kind, use, note_on(table, column.name)))
    if not features:
        raise InputError("no column is left to learn from: " + "; ".join(f"{c.name} ({c.use})" for c in columns))
    identifier = None if spec.id is None else table.find(spec.id, option("id"))
    return Schema(tuple(features), identifier), columns


def _why_uninformative(values: pl.Series) -> str | None:
    return "empty" if not values.count() else "constant" if values.n_unique() == 1 else None
