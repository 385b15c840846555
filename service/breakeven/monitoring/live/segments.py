"""What happened, by the values of one logged field: where the cases and the losses are."""

from collections.abc import Collection

import polars as pl
from msgspec.json import decode, encode

from breakeven.errors import InputError, option
from breakeven.features.text import fold, level_key
from breakeven.log.cases import CaseLog
from breakeven.log.decoded import logged_columns
from breakeven.log.versions import VersionTerms
from breakeven.monitoring.live.actual import actual_figures
from breakeven.monitoring.live.figures import Segment
from breakeven.monitoring.live.ledger import Addition
from breakeven.stats.running_sums import RunningSums, sum_by

# How many of the commonest values are listed, and as many of the costliest.
LISTED = 20
# With more values than this, only the leading ones are carried on.
MOST_VALUES = 100_000

_RESULTS = ("rule", "grade")


class Segments:
    """The table `actual` by value. Spellings of one value, such as 7 and "7", are one segment.

    If there were too many values to keep (`pruned`), the sums are good only for ranking them. The caller then makes a
    second pass with `only` the leading values, so that every listed total is exact.
    """

    def __init__(self, log: CaseLog, field: str, only: Collection[str | None] | None = None) -> None:
        self._field, self._document = _find_field(log, field)
        self._only, self._sums, self.pruned = only, RunningSums("key", "action"), False
        self._added = 0

    def add(self, cases: pl.DataFrame, actual: Addition) -> None:
        """Add the terms that a page's `cases` give the table `actual`."""
        values = logged_columns(cases[self._document].gather(actual.terms["row"]).to_list(), [self._field], None)
        sent = pl.Series([encode(value).decode() for value in values[self._field]], dtype=pl.String)
        keys = {text: None if (value := decode(text)) is None else level_key(value) or None for text in sent.unique()}
        terms = actual.terms.drop("row", "version", "day").with_columns(value=sent)
        terms = terms.with_columns(key=sent.replace_strict(keys, default=None, return_dtype=pl.String))
        self._sums.add(terms if self._only is None else terms.filter(_is_among(self._only)))
        self._added += len(keys)
        if self._added > MOST_VALUES:
            self._added = 0
            if len(table := self._sums.table) > MOST_VALUES:
                kept = table.filter(_is_among(self.leading(MOST_VALUES // 4)))
                self._sums, self.pruned = RunningSums("key", "action"), True
                self._sums.add(kept)

    def leading(self, most: int = LISTED) -> list[str | None]:
        """Return the keys of the `most` commonest values and of the `most` costliest, the costliest first."""
        totals = sum_by(self._sums.table.select("key", "cases", "cost"), ["key"])
        commonest, costliest = (
            totals.sort(*by, "key", descending=[True, True, False]) for by in (("cases", "cost"), ("cost", "cases"))
        )
        leading = {*commonest["key"].head(most), *costliest["key"].head(most)}
        return [key for key in costliest["key"] if key in leading]

    def figures(self, subject: VersionTerms) -> list[Segment]:
        segments = ((key, self._sums.table.filter(pl.col("key").eq_missing(key))) for key in self.leading())
        return [{"value": key and decode(rows["value"][0]), **actual_figures(rows, subject)} for key, rows in segments]


def _is_among(keys: Collection[str | None]) -> pl.Expr:
    return pl.col("key").is_in(pl.Series(list(keys), dtype=pl.String).implode(), nulls_equal=True)


def _find_field(log: CaseLog, field: str) -> tuple[str, str]:
    """Return a field's name as the log spells it, and the column of the log that holds it."""
    known: dict[str, str] = {}
    for version in dict.fromkeys([log.model.version or 0, *reversed(log.versions)]):
        model = log.decider(version)
        known |= {result.name: "prediction" for result in model.fields[False, True] if result.name in _RESULTS}
        known |= dict.fromkeys([*model.encoder.inputs, *model.context.roles], "inputs")
        for name, document in known.items():
            if fold(name) == fold(field):
                return name, document
    raise InputError(f"{option('segment', field[:100])} is not a logged field; choose from: {', '.join(known)}")
