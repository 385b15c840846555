"""Adapt a version's training options to a new table, which may lack some of the original columns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from breakeven.datasets.variables import with_training_formulas
from breakeven.features.labels import class_finder
from breakeven.features.text import fold
from breakeven.options.exported import WEIGHT
from breakeven.options.spec import Labels, Spec
from breakeven.policies.reason_codes import with_codes_for
from breakeven.tables import read_table


def adapted_to_table(spec: Spec, data: Any) -> Spec:
    """Read `data`, and drop the options and formulas of `spec` that name columns which it lacks."""
    table = read_table(data, replace(spec.reading, categorical=(), numeric=()), expect=[spec.target], unused=None)
    return adapted_to_columns(with_training_formulas(table, spec, spec), table.frame)


def adapted_to_columns(spec: Spec, frame: pl.DataFrame) -> Spec:
    """Drop the options that name absent columns or labels, and the audits of empty ones.

    If the frame has the log's `WEIGHT` column, `weight` and `prevalence` are cleared too: that column replaces them.
    """
    derived = [name for name, _ in spec.definitions]
    present = {*map(fold, (*frame.columns, *derived))}
    empty = {fold(column.name) for column in frame if not column.count()}

    def existing(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if fold(name) in present)

    def occurring(labels: Labels) -> Labels:
        # The first label names the class. The log and its exports spell every case of the class that way.
        values = [value for column in frame if fold(column.name) == fold(spec.target) for value in column.unique()]
        return labels[:1] + tuple(label for label in labels[1:] if 0 in map(class_finder([label]).code, values))

    if WEIGHT in frame.columns:
        spec = replace(spec, weight=None, prevalence=None, ignore=(*spec.ignore, *filter(None, [spec.weight])))
    audit = tuple(name for name in existing(spec.audit) if fold(name) not in empty)
    codes = zip(spec.missing, spec.missing_codes, strict=True)
    categorical, numeric = existing(spec.reading.categorical), existing(spec.reading.numeric)
    return replace(
        spec,
        positive=occurring(spec.positive),
        negative=occurring(spec.negative),
        ignore=existing(spec.ignore),
        keep=existing(spec.keep),
        optional=existing(spec.optional),
        missing=tuple(text for text, code in codes if not code.column or fold(code.column) in present),
        reading=replace(spec.reading, categorical=categorical, numeric=numeric),
        reason_codes=with_codes_for(spec.reason_codes, present),
        audit=audit,
        audit_bands=_settings_of(audit, spec.audit_bands),
        audit_reference=_settings_of(audit, spec.audit_reference),
    )


def _settings_of(columns: Iterable[str], settings: Iterable[str]) -> tuple[str, ...]:
    """Keep the COL=VALUE settings that are for one of these columns. A column's name may itself contain `=`."""
    names = set(map(fold, columns))
    return tuple(text for text in settings if any(fold(text[:i]) in names for i, c in enumerate(text) if c == "="))
