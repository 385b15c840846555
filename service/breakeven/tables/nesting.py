"""Flattening nested objects into dotted columns: {"card": {"country": "DE"}} has the column `card.country`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from breakeven.features.names import parents_of
from breakeven.features.text import fold
from breakeven.tables.extensions import without_extensions
from breakeven.tables.header import check_column_names
from breakeven.tables.source import Locator, quote

# An object's name is repeated in each of its columns. This bounds that, and with it the depth.
_LONGEST_PREFIX = 200


@dataclass(frozen=True)
class Nesting:
    """The rule for which objects to flatten: all but the `whole` ones, or else `only` some. Names are folded."""

    whole: frozenset[str] = frozenset()
    only: frozenset[str] | None = None

    @classmethod
    def reaching(cls, names: Iterable[str]) -> "Nesting":
        """Flatten only the objects that enclose these dotted names."""
        return cls(only=frozenset(parent for name in names for parent in parents(fold(name))))

    def splits(self, name: str) -> bool:
        """Whether the object with this name is flattened into dotted columns."""
        if len(name) > _LONGEST_PREFIX:
            return False
        return fold(name) not in self.whole if self.only is None else fold(name) in self.only

    def flatten_record(self, record: Mapping[Any, Any], origin: Locator, position: int) -> Mapping[Any, Any]:
        if dict not in map(type, record.values()):
            return record
        flat = {}
        for name, value in self._flat_items(record, ""):
            if name in flat:
                raise origin.error(f"{quote(name)} is given both nested and with a dot. Delete one", position)
            flat[name] = value
        return flat

    def frame(self, frame: pl.DataFrame, origin: Locator) -> pl.DataFrame:
        """Flatten a frame's struct columns. Extension types become plain values first, since some are structs."""
        frame = without_extensions(frame)
        if pl.Struct not in frame.dtypes:
            return frame
        columns = [pair for column in frame for pair in self._flat_columns(column.name, column)]
        check_column_names([name for name, _ in columns], origin)
        return pl.DataFrame(dict(columns))

    def _flat_items(self, record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if type(value) is not dict or not self.splits(name):
                yield name, value
            elif value:
                yield from self._flat_items(value, f"{name}.")
            else:
                yield name, None

    def _flat_columns(self, name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype != pl.Struct or not column.struct.fields or not self.splits(name):
            yield name, column
            return
        for field in without_extensions(column.struct.unnest()):
            yield from self._flat_columns(f"{name}.{field.name}", field)


def parents(name: str) -> list[str]:
    """The names of the objects that enclose a dotted name, as far as they are short enough to be flattened.

    >>> parents("card.issuer.country")
    ['card', 'card.issuer']
    """
    return list(parents_of(name[: _LONGEST_PREFIX + 1]))
