"""Keep customers' identifiers out of an imported version, or at least out of what it shows.

An exact copy must store every level that its model knows, however few cases had it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import OTHER
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.tables.source import listing


def refuse_identifiers(dataset: Dataset, inputs: Sequence[str]) -> None:
    """Refuse a model that reads a column which looks like an identifier, or is named as one, unless it is kept."""
    table, spec = dataset.train.table, dataset.spec
    named = {table.find(column, option(role)) for column, role in spec.roles() if role in ("id", "group")}
    kept = {table.find(column, option("keep")) for column in spec.keep}
    if exposed := [name for name in inputs if name in (dataset.identifiers.columns | named) - kept]:
        raise InputError(
            f"the model reads {listing(exposed)}, whose values seem to identify cases or customers. The version would "
            "store some of them, where purge cannot erase them. Refit the model without such columns, "
            f"or if they may be stored, give {' '.join(option('keep', name) for name in exposed)}"
        )


def with_rare_levels_hidden(rows: Rows) -> Rows:
    """Mark the levels that few of the calibration cases have, so that no route lists one or gives it as an example."""
    cases = np.arange(len(rows)) if rows.groups is None else rows.groups
    features = list(rows.schema.features)
    for index, feature in enumerate(features):
        if feature.kind == "category":
            # A customer's rows count once.
            levels = np.unique(np.column_stack((rows.slots(index), cases)), axis=0)[:, 0]
            is_rare = np.bincount(levels, minlength=len(feature.levels))[: len(feature.levels)] < FEWEST_IN_BIN
            example = OTHER if is_rare.all() else feature.levels[np.where(is_rare, -1, feature.shares).argmax()]
            features[index] = replace(feature, rare=tuple(np.flatnonzero(is_rare).tolist()), example=example)
    return replace(rows, schema=replace(rows.schema, features=tuple(features)))
