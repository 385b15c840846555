"""Read the target column: which labels form which class, and which rows have a usable label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Ints
from breakeven.datasets.levels import count_levels, level_codes, level_keys
from breakeven.errors import InputError, option
from breakeven.features.dates import iso_seconds
from breakeven.features.labels import Label, class_finder
from breakeven.options.exported import SELECTIVE
from breakeven.options.spec import Spec
from breakeven.phrases import abridged
from breakeven.policies.feedback import assumed_class
from breakeven.tables import Table

MOST_CLASSES = 100


@dataclass(frozen=True)
class Cases:
    """Selected `rows` of a `source` table, with their classes. `left_out` counts the other rows, by reason."""

    source: Table
    rows: Ints
    classes: Ints
    left_out: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def table(self) -> Table:
        return self.source if len(self.rows) == len(self.source.frame) else self.source.take(self.rows)

    def column(self, name: str, role: str) -> pl.Series:
        return self.table.frame[self.table.find(name, option(role))]

    def without(self, unwanted: Bools, reason: str) -> "Cases":
        """Drop the `unwanted` cases, and count them in `left_out` under this reason."""
        if not unwanted.any():
            return self
        left_out = {**self.left_out, reason: int(unwanted.sum())}
        return Cases(self.source, self.rows[~unwanted], self.classes[~unwanted], left_out)


def read_classes(table: Table, spec: Spec) -> tuple[Label, ...]:
    """Return the target's class labels in order. Of two, the positive is last, and each is named by its first label."""
    name = table.find(spec.target, option("target"))
    column = table.frame[name]
    if (distinct := column.n_unique()) > MOST_CLASSES:
        raise InputError(
            f"{option('target', name)} holds {distinct:,} different values; at most {MOST_CLASSES} classes work"
        )
    levels, counts, _, _ = count_levels(column)
    if (assumed := _assumed_level(levels, spec, column.dtype == pl.Boolean)) is not None:
        levels, counts = [*levels, assumed], [*counts, column.null_count()]
    elif not spec.negative and spec.assume is None and (spec.label_delay is None or len(levels) < 2):
        _refuse_empty(table, name, column.is_null().to_numpy())
    labels: list[Label] = list(levels)
    if column.dtype == pl.Boolean and set(levels) <= {"true", "false"}:
        labels = [level == "true" for level in levels]
    elif column.dtype.is_numeric() and all(level.lstrip("-").isdigit() for level in levels):
        labels = [int(level) for level in levels]
    held = ", ".join(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
    if len(labels) < 2:
        lines = f"{table.locate(0)} to {table.locate(len(column) - 1)}"
        raise InputError(f"column {name} holds a single class from {lines}: {held}. Two or more are needed")
    if not spec.positive:
        if len(labels) == 2 or spec.negative:
            raise InputError(f"give {option('positive')}, the label to flag. Column {name} holds: {held}")
        return tuple(labels)

    def find(role: str, label: Label) -> Label:
        if not (index := class_finder(labels).code(label)) >= 0:
            raise InputError(f'{option(role)} "{label}" is not in column {name}, which holds: {held}')
        return labels[int(index)]

    positives = [find("positive", label) for label in spec.positive]
    negatives = [find("negative", label) for label in spec.negative] or [x for x in labels if x not in positives]
    if both := set(positives) & set(negatives):
        raise InputError(f"the label {both.pop()} is both {option('positive')} and {option('negative')}")
    if not spec.negative and len(negatives) != 1:
        raise InputError(
            f"{option('positive')} is for two classes, but column {name} holds {len(labels)}: {held}. Name the other "
            f"class's labels with {option('negative')}, and the rest are left out. Or fix the stray labels, or leave "
            f"{option('positive')} out to predict them all"
        )
    return negatives[0], positives[0]


def _assumed_level(levels: list[str], spec: Spec, boolean: bool) -> str | None:
    """Return the assumed label if it is a class that the column never holds, as when only chargebacks are reported."""
    if spec.assume is None or not levels or class_finder(levels)[spec.assume] >= 0:
        return None
    if len(levels) > 1 and not all(class_finder(spec.positive)[level] >= 0 for level in levels):
        return None
    if boolean and (truth := class_finder([False, True])[spec.assume]) >= 0:
        return "true" if truth else "false"
    return str(spec.assume).strip()


def labelled_rows(table: Table, spec: Spec, classes: Sequence[Label], latest: Table | None = None) -> Cases:
    """Select the mature rows that have a class. Age counts back from `as_of`, or the last time in `latest`.

    An empty label is the assumed one. Rows of no class are refused, unless `negative` is given to leave them out.
    """
    name = table.find(spec.target, option("target"))
    levels, codes = level_codes(table.frame[name])
    finder = class_finder(classes, spec.negative, spec.positive)
    empty = -1 if (assumed := assumed_class(spec, classes)) is None else assumed
    level_classes = np.nan_to_num([*(finder[level] for level in levels), empty], nan=-1).astype(np.int64)
    row_classes = level_classes.take(codes)
    young, reason = _immature_rows(table, spec, latest or table)
    cases = Cases(table, np.arange(len(row_classes)), row_classes).without(young, reason)
    unknown = (row_classes < 0) & ~young
    if not spec.negative:
        _refuse_empty(table, name, unknown & (codes < 0))
        refuse_rows(table, unknown, f"the target {name} is none of {', '.join(map(str, classes))}")
    for code in np.unique(codes[unknown]).tolist():
        cases = cases.without(codes[cases.rows] == code, "with no label" if code < 0 else f"labelled {levels[code]}")
    if not len(cases.rows):
        raise InputError(f"no row's {name} is one of {', '.join(map(str, (*spec.negative, *spec.positive)))}")
    return cases


def _immature_rows(table: Table, spec: Spec, latest: Table) -> tuple[Bools, str]:
    """Mark the rows that are within the label delay of `as_of` or of the last time in `latest`, and say which."""
    if spec.label_delay is None or spec.time is None:
        return np.zeros(len(table.frame), bool), ""
    times, end = (source.times(source.find(spec.time, option("time"))) for source in (table, latest))
    if not (times.dtype.is_temporal() and end.dtype.is_temporal()):
        raise InputError(f"{option('label_delay')} needs dates, but {option('time', spec.time)} holds numbers")
    if spec.as_of is None:
        last, way_out = end.dt.epoch("us").sort()[-1], "--as-of says when the outcomes were read"
        reason = f"within {spec.label_delay} of the last row ({end.sort()[-1]:%Y-%m-%d}); {way_out}"
    else:
        last, reason = round(iso_seconds(spec.as_of.strip()) * 1e6), f"under {spec.label_delay} old on {spec.as_of}"
    young: Bools = (last - times.dt.epoch("us") < spec.delay.total_seconds() * 1e6).to_numpy()
    if young.all():
        raise InputError(
            f"every row is younger than {option('label_delay', spec.label_delay)}, being {reason}. Give older ones, or "
            f"{option('label_delay', '0d')} if every outcome is known"
        )
    return young, reason


def selective_rows(table: Table) -> Bools:
    """Flag the rows that `export` marked as selection-biased, because their version's declines have no outcomes."""
    if SELECTIVE not in table.kinds:
        return np.zeros(len(table.frame), bool)
    return np.asarray(level_keys(table.frame[SELECTIVE]).is_in(["true", "1"]).fill_null(False))


def refuse_rows(table: Table, faulty: Bools, fault: str, way_out: str = "") -> None:
    """Raise `InputError` if any row is `faulty`, naming the first three."""
    if len(rows := np.flatnonzero(faulty)):
        places = abridged([table.locate(int(row)) for row in rows[:3]], 3, total=len(rows))
        raise InputError(f"{fault} in {places}{way_out}")


def _refuse_empty(table: Table, name: str, empty: Bools) -> None:
    """Raise an InputError if any row is marked as having no label."""
    way_out = (
        f"; fill it in, say what it counts as with {option('assume')}, or name the classes with {option('positive')} "
        f"and {option('negative')} to leave it out"
    )
    refuse_rows(table, empty, f"the target {name} is missing", way_out)
