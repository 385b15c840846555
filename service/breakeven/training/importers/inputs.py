"""Match a model's inputs to the held-out table's columns, and describe them as a schema."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.known import stratified
from breakeven.datasets.roles import column_uses, note_on
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import OTHER, Feature, Schema
from breakeven.features.text import category_key, fold, level_key
from breakeven.features.values import UNSEEN, Codes
from breakeven.model.provenance import ColumnUse
from breakeven.tables import Table
from breakeven.tables.nesting import Nesting
from breakeven.tables.source import Source, listing
from breakeven.training.export import Column
from breakeven.training.importers.contract import Categories, Foreign

_BOOLEAN = Categories.named((False, True))


def find_inputs(foreign: Foreign, table: Table, target: str, others: Collection[str]) -> list[str]:
    """Name the table's column for each input. Unnamed inputs take, in order, all but the target and `others`."""
    headers = [name for name in table.frame.columns if name != target]
    if foreign.names is None:
        if len(names := [name for name in headers if name not in others]) != foreign.width:
            raise InputError(
                f"the model has no names for its {foreign.width} inputs, so {option('held_out')} must hold just "
                f"those, in its order. It has {len(names)}: {listing(names)}. "
                f"Leave out any others with {option('ignore')}"
            )
        return names
    # LightGBM stores a name's spaces as underscores.
    spelled = {fold(name).replace(" ", "_"): name for name in headers} | {fold(name): name for name in headers}
    if absent := [name for name in foreign.names if fold(name) not in spelled]:
        raise InputError(
            f"the model needs {listing(absent)}, but beside the target {option('held_out')} has: {listing(headers)}. "
            "Give the columns as the model was fitted on them"
        )
    return [spelled[fold(name)] for name in foreign.names]


def find_categories(foreign: Foreign, held_out: Sequence[pl.Series]) -> dict[int, Categories]:
    """Find the levels of each categorical input, by index. Booleans count, so that a request may say `true`."""
    booleans = {i: _BOOLEAN for i, column in enumerate(held_out) if column.dtype == pl.Boolean}
    categories = {i: known for i, known in foreign.categories(held_out).items() if len(known.values)}
    for i, known in categories.items():
        if known.rejects_unseen:
            categories[i] = replace(known, values=[*known.values, OTHER], numbers=[*known.numbers, np.nan], other=True)
    return booleans | categories


def with_typical_levels(rows: Rows, categories: Mapping[int, Categories], margins: Floats) -> Rows:
    """Record the typical levels of each category that `rejects_unseen`. An unseen level scores as their average."""
    features = list(rows.schema.features)
    for i, feature in enumerate(features):
        if i in categories and categories[i].rejects_unseen and len(codes := np.flatnonzero(feature.shares[:-1])):
            mean_margins = np.bincount(rows.slots(i), margins[:, 0])[codes] / np.bincount(rows.slots(i))[codes]
            chosen, shares = stratified(mean_margins, np.take(feature.shares, codes))
            typical, typical_shares = codes[chosen].astype(np.float64).tolist(), (shares / shares.sum()).tolist()
            features[i] = replace(feature, typical=tuple(typical), typical_shares=tuple(typical_shares))
    return replace(rows, schema=replace(rows.schema, features=tuple(features)))


def with_raw_categories(table: Table, cells: Source, categories: Mapping[str, Categories]) -> Table:
    """Restore the model's text categories to their spelling in the source, which is how requests will send them.

    The table reader takes `?` as missing and `10%` as a number, but the model may know either as a category.
    """
    textual = (name for name, c in categories.items() if any(isinstance(v, str) and v != OTHER for v in c.values))
    if not (names := [name for name in textual if name not in table.derived]):
        return table
    frames = (Nesting.reaching(names).frame(chunk.frame, cells.origin) for chunk in cells.chunks)
    raw = pl.concat(frame.rename(str.strip).select(names) for frame in frames)
    return replace(table, frame=table.frame.with_columns(raw))


def check_inputs(foreign: Foreign, held_out: Sequence[pl.Series], categories: Mapping[int, Categories]) -> None:
    """Raise if a held-out column does not suit its input: unknown levels, text for a number, or missing values."""
    for index, column in enumerate(held_out):
        if index in categories:
            _check_levels(foreign, categories[index], column)
        elif not column.dtype.is_numeric():
            raise InputError(
                f"the model takes {column.name} as a number, which it is not in {option('held_out')}. "
                "Encode it as it was encoded for fitting"
            )
        if not foreign.takes_missing and column.has_nulls():
            raise InputError(
                f"a {foreign.kind} takes no missing values, but {option('held_out')} has some in {column.name}. "
                "Fill them in as they were filled for fitting"
            )


def bare_features(
    foreign: Foreign, names: Sequence[str], categories: Mapping[int, Categories], stand_in: float | None
) -> list[Feature]:
    """Describe each input as a feature with just enough to encode rows, and no statistics yet."""
    return [
        Feature(name, "category", _level_names(categories[index]), other=categories[index].other)
        if index in categories
        else Feature(name, "number", stand_in=stand_in, imputed=foreign.imputed_codes(index))
        for index, name in enumerate(names)
    ]


def schema_and_uses(dataset: Dataset, features: Sequence[Feature]) -> tuple[Schema, list[ColumnUse]]:
    """Return the schema of these features, and a record of how each column of the table is used."""
    table, id = dataset.train.table, dataset.spec.id
    kinds = table.kinds | {f.name: f.kind for f in features if table.kinds[f.name] != "boolean"}
    uses = column_uses(table, dataset.spec) | {feature.name: "feature" for feature in features}
    columns = [
        ColumnUse(name, kind, uses.get(name, "not an input"), note_on(table, name)) for name, kind in kinds.items()
    ]
    return Schema(tuple(features), None if id is None else table.find(id, option("id"))), columns


def model_columns(width: int, categories: Mapping[int, Categories], stand_in: float | None) -> list[Column]:
    """Map each feature to its model input. A category's code becomes the model's number for that level."""
    numbers = {i: [np.nan if n == stand_in else n for n in known.numbers] for i, known in categories.items()}
    return [Column(i, np.append(numbers[i], np.nan) if i in numbers else None) for i in range(width)]


def _level_names(categories: Categories) -> tuple[str, ...]:
    return tuple(value if isinstance(value, str) else category_key(value) for value in categories.values)


def _check_levels(foreign: Foreign, categories: Categories, column: pl.Series) -> None:
    """Raise if two levels differ only in case or spaces, or if the column holds none of the model's levels."""
    levels = _level_names(categories)
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(level_key(level), level)) != level:
            raise foreign.refusal(
                f'it tells "{other}" from "{level}" in {column.name}, while here letter case and spaces do not count',
                "Merge the two and refit it",
            )
    codes = Codes(levels)
    values = column.drop_nulls().unique()
    if len(values) and not any(codes[value] != UNSEEN for value in values.cast(pl.String)):
        raise InputError(
            f"no value of {column.name} in {option('held_out')} is among the model's categories: {listing(levels)}. "
            "Write them as the model was fitted on them"
        )
