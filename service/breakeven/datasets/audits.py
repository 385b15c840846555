"""The audited columns of a table: each row's group, and the features that stand in for them."""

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
from breakeven.policies.favourable import by_column, read_favourable, with_references
from breakeven.tables import Table

MOST_GROUPS = 50
# A column of numbers with more values than this is a quantity, such as an age, and no list of codes.
MOST_CODES = 20
BANDS = 5
PROXIES_NAMED, WEAKEST_PROXY, CHANCE = 5, 0.1, 0.05


def with_groups(dataset: Dataset) -> tuple[Dataset, list[Audited]]:
    """The dataset with each row's groups. Faults in the audit's options are raised here, before anything is fitted."""
    spec, table = dataset.spec, dataset.train.table
    read_favourable(spec, dataset.classes, dataset.policy.costs)
    columns = dict.fromkeys(table.find(name, option("audit")) for name in spec.audit)
    given = by_column("audit_bands", spec.audit_bands, columns)
    audits = [Audited(name, edges=_edges(dataset.train, name, given.get(name))) for name in columns]
    unbanded = (audited.column for audited in audits if not audited.edges)
    named = {name: _common(dataset.train, name) | _common(dataset.test, name) for name in unbanded}

    def grouped(part: Part) -> Part:
        groups = {own.column: _groups(part.table, own, named.get(own.column, set())) for own in audits}
        return replace(part, labelled=replace(part.labelled, audits=groups))

    train, test = grouped(dataset.train), grouped(dataset.test)
    tested = {name: groups[test.rows] for name, groups in test.labelled.audits.items()}
    return replace(dataset, train=train, test=test), with_references(audits, spec.audit_reference, tested)


def proxies(dataset: Dataset, rows: Rows) -> dict[str, list[Proxy]]:
    """For each audited column, on the training rows, the strongest first."""
    return {
        column: sorted(_proxies(groups[dataset.train.rows], rows), key=lambda own: -own["cramers_v"])[:PROXIES_NAMED]
        for column, groups in dataset.train.labelled.audits.items()
    }


def _proxies(groups: NDArray[np.str_], rows: Rows) -> Iterator[Proxy]:
    """By Cramér's V with Bergsma's correction, without which a feature of many levels would lead by chance."""
    codes = np.unique(groups, return_inverse=True)[1]
    for feature, values in zip(rows.schema.features, rows.matrix.T, strict=True):
        table = crosstab(codes, feature.bins(values)).count
        test, freedom = chi2_contingency(table, correction=False), np.array(table.shape) - 1
        if test.pvalue < CHANCE / len(rows.schema.features):
            excess = test.statistic / len(rows) - freedom.prod() / (len(rows) - 1)
            if (strength := np.sqrt(excess / min(freedom - freedom**2 / (len(rows) - 1)))) >= WEAKEST_PROXY:
                yield {"feature": feature.name, "cramers_v": min(float(strength), 1.0)}


def _edges(train: Part, name: str, given: str | None) -> tuple[float, ...]:
    if given is not None:
        try:
            edges = np.array(given.split(","), np.float64)
        except ValueError:
            edges = np.array([np.nan])
        if len(edges) >= MOST_GROUPS or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            shown = option("audit_bands", f"{name}={given}")
            raise InputError(f"{shown} must list under {MOST_GROUPS} rising numbers, such as {name}=25,40,62")
        return tuple(edges.tolist())
    if not (column := train.table.frame[name]).dtype.is_numeric() or column.drop_nulls().n_unique() <= MOST_CODES:
        return ()
    numbers = _numbers(train.table, name)[train.rows]
    distinct = np.unique(numbers := numbers[~np.isnan(numbers)])
    if len(distinct) < 2:
        return ()
    # No band starts at the least value, so one that most rows share, such as 0, gets a band of its own.
    quantiles = np.maximum(np.quantile(numbers, np.arange(1, BANDS) / BANDS, method="higher"), distinct[1])
    return tuple(np.unique(quantiles).tolist())


def _common(part: Part, name: str) -> set[str]:
    """The `level_key` of each value that is too common in the part's table to be one person's data."""
    levels, codes = level_codes(part.table.frame[part.table.find(name, option("audit"))])
    units = np.arange(len(codes)) if part.labelled.groups is None else part.labelled.groups
    return {level_key(levels[code]) for code in common_levels(codes, units)}


def _groups(table: Table, audited: Audited, named: set[str]) -> NDArray[np.str_]:
    name = table.find(audited.column, option("audit"))
    if audited.edges:
        return audited.banded(_numbers(table, name))
    levels, codes = level_codes(table.frame[name])
    if len(levels) > MOST_GROUPS:
        raise InputError(
            f"{option('audit', name)} has {len(levels):,} different values; group them into at most {MOST_GROUPS}"
        )
    return np.array([*(level if level_key(level) in named else OTHER for level in levels), NO_VALUE])[codes]


def _numbers(table: Table, name: str) -> Floats:
    if not (column := table.strictly(name)).dtype.is_numeric():
        raise InputError(f"{option('audit', name)} has bands, which need numbers, but it is a {table.kinds[name]}")
    return column.cast(pl.Float64).to_numpy()
