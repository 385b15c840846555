"""Prepare the fairness audit: each row's group in the audited columns, and the features that are proxies for them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.stats.contingency import chi2_contingency, crosstab

from breakeven.compiled import Floats
from breakeven.datasets.dataset import Dataset, Part
from breakeven.datasets.known import common_levels
from breakeven.datasets.levels import level_codes
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.evaluation.figures import Proxy
from breakeven.features.text import level_key
from breakeven.policies.audited import NO_VALUE, OTHER, Audited
from breakeven.policies.favourable import read_column_values, read_favourable, with_references
from breakeven.tables import Table

MOST_GROUPS = 50
# A numeric column with more values than this is a quantity, such as an age, and not a set of codes.
MOST_CODES = 20
BANDS = 5
PROXIES_NAMED, WEAKEST_PROXY, SIGNIFICANCE = 5, 0.1, 0.05


def with_audit_groups(dataset: Dataset) -> tuple[Dataset, list[Audited]]:
    """Assign each row its audit groups, and describe each audit. Bad audit options fail here, before any fitting."""
    spec, table = dataset.spec, dataset.train.table
    read_favourable(spec, dataset.classes, dataset.policy.costs)
    columns = dict.fromkeys(table.find(name, option("audit")) for name in spec.audit)
    bands = read_column_values("audit_bands", spec.audit_bands, columns)
    audits = [Audited(name, edges=_band_edges(dataset.train, name, bands.get(name))) for name in columns]
    unbanded = (audited.column for audited in audits if not audited.edges)
    common = {name: _common_keys(dataset.train, name) | _common_keys(dataset.test, name) for name in unbanded}

    def grouped(part: Part) -> Part:
        groups = {a.column: _row_groups(part.table, a, common.get(a.column, set())) for a in audits}
        return replace(part, labelled=replace(part.labelled, audits=groups))

    train, test = grouped(dataset.train), grouped(dataset.test)
    tested = {name: groups[test.rows] for name, groups in test.labelled.audits.items()}
    return replace(dataset, train=train, test=test), with_references(audits, spec.audit_reference, tested)


def proxies(dataset: Dataset, rows: Rows) -> dict[str, list[Proxy]]:
    """Find the features most associated with each audited column in the training rows, the strongest first."""
    return {
        column: sorted(_proxies(groups[dataset.train.rows], rows), key=lambda p: -p["cramers_v"])[:PROXIES_NAMED]
        for column, groups in dataset.train.labelled.audits.items()
    }


def _proxies(groups: NDArray[np.str_], rows: Rows) -> Iterator[Proxy]:
    """Yield the features associated with the groups, by Cramér's V with Bergsma's correction for many levels."""
    codes = np.unique(groups, return_inverse=True)[1]
    for feature, values in zip(rows.schema.features, rows.matrix.T, strict=True):
        table = crosstab(codes, feature.bins(values)).count
        test, freedom = chi2_contingency(table, correction=False), np.array(table.shape) - 1
        if test.pvalue < SIGNIFICANCE / len(rows.schema.features):
            excess = test.statistic / len(rows) - freedom.prod() / (len(rows) - 1)
            if (strength := np.sqrt(excess / min(freedom - freedom**2 / (len(rows) - 1)))) >= WEAKEST_PROXY:
                yield {"feature": feature.name, "cramers_v": min(float(strength), 1.0)}


def _band_edges(train: Part, name: str, setting: str | None) -> tuple[float, ...]:
    """Parse the user's band edges, or else use quintiles. A column that is not a quantity has none."""
    if setting is not None:
        try:
            edges = np.array(setting.split(","), np.float64)
        except ValueError:
            edges = np.array([np.nan])
        if len(edges) >= MOST_GROUPS or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            shown = option("audit_bands", f"{name}={setting}")
            raise InputError(f"{shown} must list under {MOST_GROUPS} rising numbers, such as {name}=25,40,62")
        return tuple(edges.tolist())
    if not (column := train.table.frame[name]).dtype.is_numeric() or column.drop_nulls().n_unique() <= MOST_CODES:
        return ()
    numbers = _numeric_audit_column(train.table, name)[train.rows]
    distinct = np.unique(numbers := numbers[~np.isnan(numbers)])
    if len(distinct) < 2:
        return ()
    # No band starts at the least value, so one that most rows share, such as 0, gets a band of its own.
    quantiles = np.maximum(np.quantile(numbers, np.arange(1, BANDS) / BANDS, method="higher"), distinct[1])
    return tuple(np.unique(quantiles).tolist())


def _common_keys(part: Part, name: str) -> set[str]:
    """Return the `level_key` of each value that is too common in the part's table to be one person's data."""
    levels, codes = level_codes(part.table.frame[part.table.find(name, option("audit"))])
    units = np.arange(len(codes)) if part.labelled.groups is None else part.labelled.groups
    return {level_key(levels[code]) for code in common_levels(codes, units)}


def _row_groups(table: Table, audited: Audited, common: set[str]) -> NDArray[np.str_]:
    """Name each row's audit group: its band, or else its level, with levels that are not `common` pooled."""
    name = table.find(audited.column, option("audit"))
    if audited.edges:
        return audited.banded(_numeric_audit_column(table, name))
    levels, codes = level_codes(table.frame[name])
    if len(levels) > MOST_GROUPS:
        raise InputError(
            f"{option('audit', name)} has {len(levels):,} different values; group them into at most {MOST_GROUPS}"
        )
    return np.array([*(level if level_key(level) in common else OTHER for level in levels), NO_VALUE])[codes]


def _numeric_audit_column(table: Table, name: str) -> Floats:
    if not (column := table.strictly(name)).dtype.is_numeric():
        raise InputError(f"{option('audit', name)} has bands, which need numbers, but it is a {table.kinds[name]}")
    return column.cast(pl.Float64).to_numpy()
