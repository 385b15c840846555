"""Tables of sums over logged cases, kept apart by a label such as the version, the week or an audited group.

Every live figure is a function of such sums. So the log is read once, a page at a time, and no case is kept.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import polars as pl

from breakeven.stats.running_sums import RunningSums, sum_by
from breakeven.stats.significance import design_effect

# Each table's rows for some of the labels, by the table's name.
Tables = dict[str, pl.DataFrame]


class Addition(NamedTuple):
    """The terms that a page adds to one table. Their column `row` is the index of each term's case in the page."""

    table: str
    terms: pl.DataFrame
    keys: tuple[str, ...] = ()
    detail: str | None = None  # See `RunningSums`.


class Ledger:
    """The running sums of several tables, by label."""

    def __init__(self) -> None:
        self._tables: dict[str, RunningSums] = {}
        self.labels: set[int] = set()

    def add(self, added: Addition, labels: pl.Series) -> None:
        """Add terms to their table. `labels` has a whole number for each case of their page."""
        if added.table not in self._tables:
            self._tables[added.table] = RunningSums("label", *added.keys, detail=added.detail)
        label = pl.Series("label", labels.to_numpy()[added.terms["row"].to_numpy()], pl.Int64)
        columns = [column for column in added.terms.get_columns() if column.name != "row"]
        self._tables[added.table].add(pl.DataFrame([*columns, label]))
        self.labels.update(label.unique())

    def merge(self, other: "Ledger") -> None:
        """Add another ledger's sums, which stay as they are."""
        for name, sums in other._tables.items():
            self._tables.setdefault(name, sums.empty_copy()).merge(sums)
        self.labels |= other.labels

    def coarsen(self, most_details: int) -> None:
        for sums in self._tables.values():
            sums.coarsen(most_details)

    def size_in_bytes(self) -> int:
        return sum(int(sums.table.estimated_size()) for sums in self._tables.values())

    def select(self, labels: Collection[int]) -> Tables:
        """Return every table's rows for these labels."""
        wanted = pl.col("label").is_in(list(labels))
        return {name: sums.table.filter(wanted) for name, sums in self._tables.items()}


def add_to_all(all_terms: Iterable[Addition], ledgers: Collection[tuple[Ledger, pl.Series]]) -> None:
    """Add each of a page's terms to several ledgers, each with its own labels."""
    for terms in all_terms:
        for ledger, labels in ledgers:
            ledger.add(terms, labels)


def total(table: pl.DataFrame, column: str) -> float:
    return float(table[column].to_numpy().sum())


def count(table: pl.DataFrame, column: str) -> int:
    return round(total(table, column))


def block_effect(blocks: pl.DataFrame, size: float) -> float:
    """Return the design effect of customers who come back, from a rate's `hits` and `trials` by `block`."""
    blocks = sum_by(blocks.select("block", "hits", "trials"), ["block"])
    return design_effect(blocks["hits"].to_numpy(), blocks["trials"].to_numpy(), size) if size else 1.0
