"""Read a scorecard that a modeller wrote or edited, and check its bins against one another and against the data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from breakeven.datasets.levels import count_levels
from breakeven.datasets.roles import column_uses
from breakeven.errors import InputError, option
from breakeven.features.text import fold, level_key, read_formatted
from breakeven.features.values import Codes
from breakeven.model.card import Binning, format_exact, read_label
from breakeven.options.card import BASE, CardRow, card_error
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.tables import Table
from breakeven.tables.formats import open_source
from breakeven.tables.source import listing, quote

# A row's bin is held in one byte, and points are added up as floats, which must stay exact.
MOST_NUMERIC_BINS, MOST_POINTS = 250, 10**9

_COLUMNS = ("feature", "bin", "points")
# R and pandas write an empty cell in these ways. A spreadsheet's #N/A is a formula that failed, and is refused.
_EMPTY = ("", "na", "nan")


@dataclass(frozen=True)
class CardFeature:
    """One feature of a card file. `rows` has the file's row for each bin of `binning`, or None if there is none."""

    binning: Binning
    levels: tuple[str, ...]
    rows: tuple[CardRow | None, ...]

    @property
    def first_row(self) -> CardRow:
        return next(filter(None, self.rows))


def with_card(options: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the `card` among training's keywords with its rows, so that a version stores those and not a path."""
    return {**options} if options.get("card") is None else {**options, "card": _read_card(options["card"])}


def bound_to_card(spec: Spec, table: Table) -> Spec:
    """Check any card against the table, and set the options that it implies: its features, and the family."""
    if spec.card is None:
        return spec
    rows = _matched_to_table(spec.card_rows, table)
    features = {name: feature.first_row for name, feature in card_features(rows).items()}
    if set(spec.model) - {"scorecard"} or spec.unpenalised or spec.history:
        others = f"{option('model')}, {option('unpenalised')} and {option('history')}"
        raise InputError(f"{option('card')} gives the model and its features; leave out {others}")
    if absent := [name for name in spec.feature if fold(name) not in features]:
        raise InputError(f"{option('feature', absent[0])} is not on the card; add its rows, or leave the option out")
    for name, use in column_uses(table, spec).items():
        if row := features.get(fold(name)):
            raise card_error(row, f"{name} cannot be a feature ({use}). Delete its rows, or the option that names it")
    return replace(spec, card=rows, model=("scorecard",), feature=tuple(row["feature"] for row in features.values()))


def _read_card(source: Any) -> list[CardRow]:
    """Read a card's rows from a file, a frame or a list of dicts. Columns other than its three are skipped."""
    if isinstance(source, list | tuple) and all(isinstance(row, dict) for row in source):
        source = [{"points": None} | row for row in source]
    # As raw cells, since a feature may be named NA and a bin may list thousands of levels.
    try:
        chunks, rows = list(open_source(source, ReadOptions(), _COLUMNS).chunks), list[CardRow]()
    except InputError as error:
        fault, _, advice = error.message.rpartition(". ")
        # The options for reading apply only to the data.
        if any(option(name) in advice for name in ("sheet", "encoding")):
            raise InputError(f"{option('card')}: {fault}. Save the card's sheet alone, as CSV in UTF-8") from None
        raise
    for chunk in chunks:
        cells = chunk.frame[[chunk.origin.find(chunk.frame.columns, name, "the card's column") for name in _COLUMNS]]
        for position, values in zip(chunk.positions.tolist(), cells.iter_rows(), strict=True):
            feature, label, points = ("" if cell is None or cell != cell else str(cell).strip() for cell in values)
            row = CardRow(
                feature=BASE if fold(feature) == BASE else feature, bin=label, place=chunk.origin.at(position)
            )
            if feature and (label or row["feature"] == BASE):
                rows.append(row if fold(points) in _EMPTY else row | {"points": _whole_points(points, row)})
            elif feature or label or points:
                raise card_error(row, "each row needs a feature and a bin. Fill them in, or delete the row")
    if len(bases := [row for row in rows if row["feature"] == BASE]) > 1:
        raise card_error(bases[1], f"{bases[0]['place']} is already the {BASE} row; keep one")
    if len(rows) == len(bases):
        raise InputError(f"{option('card')} has no feature. `breakeven scorecard --output card.csv` writes a card")
    return rows


def _whole_points(text: str, row: CardRow) -> int:
    """Read a cell's points, allowing for the rounding error that a spreadsheet's arithmetic leaves."""
    parsed = read_formatted(text)
    readings = {parsed.point, parsed.comma} - {None} if parsed and not parsed.unit else set()
    if len(readings) != 1 or abs(points := readings.pop() or 0) > MOST_POINTS or round(points, 6) % 1:
        raise card_error(row, f"the points {quote(text)} must be a plain whole number, or empty to be fitted")
    return round(points)


def card_features(rows: Sequence[CardRow]) -> dict[str, CardFeature]:
    """Gather a card's rows by feature, keyed by its folded name. Raise for a bin that overlaps or leaves a gap."""
    by_name: dict[str, list[CardRow]] = {}
    for row in rows:
        if row["feature"] != BASE:
            by_name.setdefault(fold(row["feature"]), []).append(row)
    return {name: _feature_of(feature_rows) for name, feature_rows in by_name.items()}


def _feature_of(rows: Sequence[CardRow]) -> CardFeature:
    """Build one feature's bins from its rows, which may be in any order."""
    ranges, groups, codes = list[tuple[float, float, CardRow]](), list[tuple[Sequence[str], CardRow]](), list[float]()
    # The row that holds each level, each special code, and missing and unseen values.
    holders: dict[str, CardRow] = {}
    for row in rows:
        try:
            label = read_label(row["bin"])
        except ValueError as error:
            raise card_error(row, f"{quote(row['bin'])} {error}") from None
        ranges += [(*label.span, row)] if label.span else []
        groups += [(label.levels, row)] if label.levels else []
        codes += label.codes
        levels = {f'the level "{level_key(level)}"' for level in label.levels}
        for held in (*sorted(levels), *(f"the code {format_exact(code)}" for code in label.codes), *label.words):
            if (holder := holders.setdefault(held, row)) is not row:
                raise card_error(row, f"{held} of {row['feature']} is on {holder['place']} too. Keep it in one bin")
    missing, unseen = holders.get("missing"), holders.get("unseen")
    if groups or (unseen and not ranges):
        if ranges or codes:
            raise card_error(rows[0], f"{rows[0]['feature']} has bins of numbers and bins of levels. Keep one kind")
        return _category(groups, unseen, missing)
    if not ranges or len(rows) > MOST_NUMERIC_BINS:
        rule = f"needs from 1 to {MOST_NUMERIC_BINS} bins of numbers, or else bins of levels"
        raise card_error(rows[0], f"{rows[0]['feature']} {rule}. To drop it, delete all its rows")
    if unseen and unseen is not missing:
        raise card_error(unseen, f"{unseen['feature']} is a number, which has no unseen values. Delete the row")
    ranges.sort(key=lambda entry: entry[:2])
    _check_ranges(ranges)
    binning = Binning(tuple(low for low, _, _ in ranges[1:]), codes=tuple(codes))
    coded = (holders[f"the code {format_exact(code)}"] for code in codes)
    return CardFeature(binning, (), (*(row for _, _, row in ranges), *coded, missing))


def _category(
    groups: Sequence[tuple[Sequence[str], CardRow]], unseen: CardRow | None, missing: CardRow | None
) -> CardFeature:
    """Build a category's bins. With no level named, all its values share the one bin `unseen`."""
    if not groups:
        return CardFeature(Binning(groups=((0,),)), (), (unseen, missing))
    levels = {level_key(level): level for group, _ in groups for level in group}
    code_of = {key: code for code, key in enumerate(levels)}
    coded = tuple(tuple(sorted({code_of[level_key(level)] for level in group})) for group, _ in groups)
    binning = Binning(groups=coded, codes=(float(len(levels)),))
    return CardFeature(binning, tuple(levels.values()), (*(row for _, row in groups), unseen, missing))


def _check_ranges(ranges: Sequence[tuple[float, float, CardRow]]) -> None:
    """Raise unless the sorted ranges hold every number exactly once."""
    for (_, end, before), (start, _, row) in pairwise(ranges):
        if start != end:
            fault = "overlaps" if start < end else "leaves a gap after"
            raise card_error(
                row,
                f'"{row["bin"]}" of {row["feature"]} {fault} "{before["bin"]}" on {before["place"]}. '
                "Each bin must start where the one before it ends",
            )
    for edge, row, side, form in ((*ranges[0][::2], "below", "below A"), (*ranges[-1][1:], "from", "from B")):
        if math.isfinite(edge):
            gap = f"there is a gap: no bin of {row['feature']} holds the numbers {side} {format_exact(edge)}"
            raise card_error(row, f'{gap}. Add a bin "{side} {format_exact(edge)}", or write this one as "{form}"')


def _matched_to_table(rows: Sequence[CardRow], table: Table) -> list[CardRow]:
    """Name a card's features as the table does. Raise for a column or a level that the table lacks."""
    headers, matched = {fold(name): name for name in table.frame.columns} | {BASE: BASE}, list[CardRow]()
    for row in rows:
        # A name that a spreadsheet would run as a formula was written with an apostrophe before it.
        name = headers.get(fold(row["feature"])) or headers.get(fold(row["feature"].removeprefix("'")))
        if name is None:
            raise card_error(
                row, f"{quote(row['feature'])} is not a column of the data: {listing(table.frame.columns)}"
            )
        matched.append(row | {"feature": name})
    for feature in card_features(matched).values():
        name = feature.first_row["feature"]
        if feature.binning.groups and table.kinds[name] == "number":
            way_out = f"Give {option('categorical', name)}, or bins of numbers"
            raise card_error(feature.first_row, f"{name} has bins of levels, but was read as numbers. {way_out}")
        if not feature.binning.groups and table.kinds[name] != "number":
            way_out = f'Give {option("numeric", name)}, or bins such as "in A, B"'
            raise card_error(feature.first_row, f"{name} has bins of numbers, but is a {table.kinds[name]}. {way_out}")
        if feature.levels:
            _refuse_unknown_levels(feature, count_levels(table.strictly(name)).names)
    return matched


def _refuse_unknown_levels(feature: CardFeature, in_data: Sequence[str]) -> None:
    found = set(map(Codes(feature.levels).code, in_data))
    for group, row in zip(feature.binning.groups, filter(None, feature.rows), strict=False):
        if unknown := [feature.levels[code] for code in group if code not in found]:
            raise card_error(
                row,
                f"the data has no level {quote(unknown[0])} of {row['feature']}, only: {listing(in_data)}. "
                "Correct it or remove it, and put commas between levels",
            )
