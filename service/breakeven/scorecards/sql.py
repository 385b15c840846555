"""A scorecard as an SQL expression: the sum of one CASE for each feature."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from breakeven.features.formulas.values import text_value
from breakeven.features.missing import MissingCodes
from breakeven.features.schema import OTHER
from breakeven.features.text import MISSING
from breakeven.features.values import Codes
from breakeven.model.card import Card, Characteristic, format_exact
from breakeven.model.model import Model
from breakeven.scorecards.sql_columns import LARGEST, ONCE, by_text, case, is_unreadable, name, number_in, requiring
from breakeven.scorecards.sql_formulas import Sql, Translator


class Expression(NamedTuple):
    """A scorecard's SQL, and the formulas, by name, of the derived columns that the query must supply."""

    sql: str
    supplied: dict[str, str]


def as_sql(model: Model, card: Card) -> Expression:
    """Build the SQL expression that adds up a scorecard's points for a row."""
    levels, translator = {field.name: field.levels for field in model.schema.features}, Translator(model.schema)
    parts = [str(card.base.points)]
    for item in card.characteristics:
        feature = item.feature
        column, derived, missing = name(feature), translator.derived(feature), translator.missing(feature)
        if levels[feature]:
            parts.append(_category_points(item, levels[feature], missing, derived))
        else:
            number = derived.number if derived else number_in(column, missing)
            parts.append(f"(SELECT {_numeric_points(item, 'x')}\n    FROM (SELECT {number} AS x {ONCE}) AS feature)")
    parts += _null_guards(model, translator, "".join(parts))
    notes = [f"The points of {model.name} version {model.version}. Higher is safer."]
    for column, formula in translator.supplied.items():
        notes.append(f"The query must supply the column {name(column)}, which is: {formula}")
    comment, total = "\n   ".join(notes).replace("*/", "* /").replace("/*", "/ *"), "\n  + ".join(parts)
    known = (*model.encoder.inputs, *translator.supplied)
    columns = [column for column in known if "\0" not in column and name(column) in total]
    return Expression(f"/* {comment} */\n(\n  {total}\n  {requiring(columns)}\n)\n", translator.supplied)


def _null_guards(model: Model, translator: Translator, points: str) -> Iterator[str]:
    """Yield terms that make the sum NULL if `points` reads a null that is refused, or text that SQL would misread."""
    for field, kind in model.encoder.inputs.items():
        if kind == "date" or "\0" in field or name(field) not in points:
            continue
        faults = [is_unreadable(name(field), translator.missing(field))] if kind == "number" else []
        faults += [translator.is_missing(field, kind)] if field in model.request.non_null else []
        if faults:
            yield case(dict.fromkeys(faults, "NULL"), 0)


def _numeric_points(characteristic: Characteristic, x: str) -> str:
    """Build the CASE that gives a numeric feature's points, where `x` is the SQL of its value."""
    binning, points = characteristic.binning, [bin_.points for bin_ in characteristic.bins]
    tests = {f"{x} = {format_exact(code)}": points[index] for index, code in enumerate(binning.codes, binning.ordinary)}
    tests |= {f"{x} < {format_exact(edge)}": points[index] for index, edge in enumerate(binning.edges)}
    return case(tests | {f"{x} <= {LARGEST}": points[binning.ordinary - 1]}, points[-1])


def _category_points(
    item: Characteristic, levels: tuple[str, ...], null_codes: MissingCodes, derived: Sql | None
) -> str:
    """Build the CASE that gives a categorical feature's points, including those of missing and unseen levels."""
    codes, declared = Codes(levels, null_codes.keys), [entry.code for entry in null_codes.declared]
    groups, missing = zip(item.binning.groups, item.bins, strict=False), str(item.bins[-1].points)
    points: dict[float, str] = {code: str(bin_.points) for group, bin_ in groups for code in group}
    ordered = [levels[int(code)] for code in points]
    # A feature with no known level has one group, and every value falls in it.
    unseen = points[0] if levels == (OTHER,) else str(item.bins[item.binning.ordinary].points)
    if derived and derived.kind != "text":
        column = derived.number
        by_value = case({format_exact(text_value(level)): points[codes[level]] for level in ordered}, unseen, column)
    else:
        column = derived.text if derived else name(item.feature)

        def points_of(spelling: str) -> str:
            return missing if math.isnan(code := codes[spelling]) else points.get(code, unseen)

        by_value = by_text(column, [*ordered, *sorted(MISSING), *declared], points_of, unseen)
    return by_value if missing == unseen else case({f"({column}) IS NULL": missing}, by_value)
