"""Which columns may be features, and the schema of those that are."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.sweep import sweep
from breakeven.errors import InputError
from breakeven.features.schema import Feature, Schema
from breakeven.model.provenance import ColumnUse
from breakeven.training.data.dataset import Dataset
from breakeven.training.data.roles import column_uses, count_levels

GIVEAWAY_AUC = 0.995

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|ref)$|^id[\W_]|^unnamed|^$)|[a-z](ID|Id)$")
_SERIAL_NAME = re.compile(r"(number|num|nbr|no\.?|nr|#)$", re.IGNORECASE)


def choose_features(dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
    """The schema, as yet without histograms, and for every column how it was read and what became of it."""
    table, rows, spec = dataset.train.table, dataset.train.rows, dataset.spec
    kept = {table.find(column, "--keep") for column in spec.keep}
    uses = column_uses(table, spec)
    features, columns = [], []
    for column in table.frame.iter_columns():
        kind, use = table.kinds[column.name], uses.get(column.name)
        if use is None:
            reason = "a date" if kind == "date" else reason_to_leave_out(column, rows, column.name in kept)
            use = f"left out: {reason}" if reason else "feature"
        if use == "feature":
            levels = () if kind == "number" else tuple(count_levels(table.strictly(column.name).gather(rows)).names)
            features.append(Feature(column.name, "category" if levels else "number", levels))
        columns.append(ColumnUse(column.name, kind, use, table.notes.get(column.name)))
    if not features:
        raise InputError("no column is left to learn from: " + "; ".join(f"{c.name} ({c.use})" for c in columns))
    identifier = None if spec.id is None else table.find(spec.id, "--id")
    return Schema(tuple(features), identifier), columns


def reason_to_leave_out(column: pl.Series, rows: Ints, kept: bool) -> str | None:
    """Judged on the training `rows`. A column that the user keeps is spared only the guess at identifiers."""
    values = column.gather(rows)
    present = values.drop_nulls()
    if not len(present):
        return "empty"
    distinct = present.n_unique()
    if distinct == 1 and len(present) == len(values):
        return "constant"
    if kept or len(present) < 20:
        return None
    share = distinct / len(present)
    named = _IDENTIFIER_NAME.search(column.name) is not None
    if column.dtype == pl.String:
        return "an identifier" if share > (0.5 if named else 0.9) else None
    if not column.dtype.is_numeric() or (present.cast(pl.Float64) % 1 != 0).any():
        return None
    numbers = present.cast(pl.Float64).to_numpy()
    counts_rows = np.ptp(numbers) < 2 * len(column)
    serial = share == 1 and (counts_rows or _SERIAL_NAME.search(column.name) is not None)
    return "an identifier" if serial or (named and share > 0.5) else None


def refuse_giveaways(schema: Schema, matrix: Floats, classes: Ints, kept: Collection[str]) -> None:
    """Stop at a column that alone tells every class from the rest almost without error."""
    counts = np.bincount(classes)
    if counts.min() < 10:
        return
    rows = np.random.default_rng(0).permutation(len(classes))
    rows = np.concatenate([rows[classes[rows] == label][:5000] for label in range(len(counts))])
    labels = [1] if len(counts) == 2 else range(len(counts))
    found = [
        feature.name
        for at, feature in enumerate(schema.features)
        if feature.name not in kept
        and all(_lone_auc(feature, matrix[rows, at], classes[rows] == label) >= GIVEAWAY_AUC for label in labels)
    ]
    if found:
        raise InputError(
            f"column {_listed(found)} gives the target away: alone it separates the classes almost perfectly, so it "
            f"was probably recorded after the outcome. Leave it out with {_options('--ignore', found)}, or, if it "
            f"really is known when the decision is made, keep it with {_options('--keep', found)}"
        )


def _lone_auc(feature: Feature, values: Floats, positive: Bools) -> float:
    """The better of the values' own order and of each bin's rate, learned on the other half of the rows."""
    weights = np.ones(len(values))
    missing = np.isnan(values)
    best = 0.0
    if feature.kind == "number" and not missing.all():
        if not missing.any():
            best = abs(sweep(values, positive, weights).auc - 0.5) + 0.5
        sides = [side for side in (values[~missing & positive], values[~missing & ~positive]) if len(side)]
        steps = np.linspace(0, 1, min(33, len(values) // 40 + 2))
        values = np.searchsorted(np.unique([np.quantile(side, steps) for side in sides]), values).astype(np.float64)
    bins = np.where(missing, 0, values + 1).astype(np.int64)
    half = np.arange(len(bins)) % 2
    hits, seen = (np.bincount(2 * bins + half, w, 2 * bins.max() + 2) for w in (positive, weights))
    other = 2 * bins + 1 - half
    rates = (hits[other] + positive.mean()) / (seen[other] + 1)
    return max(best, sweep(rates, positive, weights).auc)


def _listed(names: Sequence[str]) -> str:
    return " and column ".join(names)


def _options(option: str, names: Sequence[str]) -> str:
    return " ".join(f'{option} "{name}"' if re.search(r"[^\w.-]", name) else f"{option} {name}" for name in names)
