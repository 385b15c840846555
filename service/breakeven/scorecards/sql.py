"""The card's sum: a CASE for each feature."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from breakeven.features.formulas.values import text_value
from breakeven.features.missing import MissingCodes
from breakeven.features.schema import OTHER
from breakeven.features.text import MISSING
from breakeven.features.values import Codes
from breakeven.model.card import Card, Characteristic, written
from breakeven.model.model import Model
from breakeven.scorecards.sql_columns import LARGEST, ONCE, by_text, case, name, number_in, requiring
from breakeven.scorecards.sql_formulas import Sql, Translator


class Expression(NamedTuple):
    """`supplied` holds the formulas, by name, of the derived columns that the query must have itself."""

    sql: str
    supplied: dict[str, str]


def as_sql(model: Model, card: Card) -> Expression:
    levels, translator = {feature.name: feature.levels for feature in model.schema.features}, Translator(model.schema)
    parts = [str(card.base.points)]
    for own in card.characteristics:
        column, derived, missing = name(own.feature), translator.derived(own.feature), translator.missing(own.feature)
        if levels[own.feature]:
            parts.append(_category(own, levels[own.feature], missing, derived))
        else:
            number = derived.number if derived else number_in(column, missing)
            parts.append(f"(SELECT {_number(own, 'x')}\n    FROM (SELECT {number} AS x {ONCE}) AS feature)")
    parts += _refusals(model, translator, "".join(parts))
    notes = [f"The points of {model.name} version {model.version}. Higher is safer."]
    for column, formula in translator.supplied.items():
        notes.append(f"The query must supply the column {name(column)}, which is: {formula}")
    comment, total = "\n   ".join(notes).replace("*/", "* /").replace("/*", "/ *"), "\n  + ".join(parts)
    known = (*model.encoder.inputs, *translator.supplied)
    columns = [column for column in known if "\0" not in column and name(column) in total]
    return Expression(f"/* {comment} */\n(\n  {total}\n  {requiring(columns)}\n)\n", translator.supplied)


def _refusals(model: Model, translator: Translator, points: str) -> Iterator[str]:
    """Terms that make the sum NULL where the service refuses a null in a field that the `points` read."""
    for field, kind in model.encoder.inputs.items():
        if field in model.request.non_null and kind != "date" and "\0" not in field and name(field) in points:
            yield f"CASE WHEN {translator.is_missing(field, kind)} THEN NULL ELSE 0 END"


def _number(own: Characteristic, x: str) -> str:
    binning, points = own.binning, [each.points for each in own.bins]
    tests = {f"{x} = {written(code)}": points[at] for at, code in enumerate(binning.codes, binning.ordinary)}
    tests |= {f"{x} < {written(edge)}": points[at] for at, edge in enumerate(binning.edges)}
    return case(tests | {f"{x} <= {LARGEST}": points[binning.ordinary - 1]}, points[-1])


def _category(own: Characteristic, levels: tuple[str, ...], no_value: MissingCodes, derived: Sql | None) -> str:
    codes, declared = Codes(levels, no_value.keys), [each.code for each in no_value.declared]
    groups, missing = zip(own.binning.groups, own.bins, strict=False), str(own.bins[-1].points)
    points: dict[float, str] = {code: str(each.points) for group, each in groups for code in group}
    ordered = [levels[int(code)] for code in points]
    # A feature with no known level has one group, which is that of every value.
    unseen = points[0] if levels == (OTHER,) else str(own.bins[own.binning.ordinary].points)
    if derived and derived.kind != "text":
        column = derived.number
        by_value = case({written(text_value(level)): points[codes[level]] for level in ordered}, unseen, column)
    else:
        column = derived.text if derived else name(own.feature)

        def meaning(spelling: str) -> str:
            return missing if math.isnan(code := codes[spelling]) else points.get(code, unseen)

        by_value = by_text(column, [*ordered, *sorted(MISSING), *declared], meaning, unseen)
    return by_value if missing == unseen else case({f"({column}) IS NULL": missing}, by_value)
