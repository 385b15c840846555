"""Objects within a row, as columns named with dots: {"card": {"country": "DE"}} has the column `card.country`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from breakeven.features.names import parents_of
from breakeven.features.text import fold
from breakeven.tables.extensions import without_extensions
from breakeven.tables.header import check_names
from breakeven.tables.source import Locator, quote

# An object's name is repeated in each of its columns. This bounds that, and with it the depth.
_LONGEST_PREFIX = 200


@dataclass(frozen=True)
class Nesting:
    """Which objects are split into columns: all but the `whole` ones, or else `only` some. Names are folded."""

    whole: frozenset[str] = frozenset()
    only: frozenset[str] | None = None

    @classmethod
    def keeping(cls, names: Iterable[str]) -> "Nesting":
        return cls(whole=frozenset(map(fold, names)))

    @classmethod
    def reaching(cls, names: Iterable[str]) -> "Nesting":
        return cls(only=frozenset(parent for name in names for parent in parents(fold(name))))

    def splits(self, name: str) -> bool:
        if len(name) > _LONGEST_PREFIX:
            return False
        return fold(name) not in self.whole if self.only is None else fold(name) in self.only

    def record(self, record: Mapping[Any, Any], origin: Locator, position: int) -> Mapping[Any, Any]:
        if dict not in map(type, record.values()):
            return record
        flat = {}
        for name, value in self._items(record, ""):
            if name in flat:
                raise origin.error(f"{quote(name)} is given both nested and with a dot. Delete one", position)
            flat[name] = value
        return flat

    def frame(self, frame: pl.DataFrame, origin: Locator) -> pl.DataFrame:
        """Extension types become plain values too, first of all since some are stored as objects."""
        frame = without_extensions(frame)
        if pl.Struct not in frame.dtypes:
            return frame
        columns = [pair for column in frame for pair in self._columns(column.name, column)]
        check_names([name for name, _ in columns], origin)
        return pl.DataFrame(dict(columns))

    def _items(self, record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if type(value) is not dict or not self.splits(name):
                yield name, value
            elif value:
                yield from self._items(value, f"{name}.")
            else:
                yield name, None

    def _columns(self, name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype != pl.Struct or not column.struct.fields or not self.splits(name):
            yield name, column
            return
        for field in without_extensions(column.struct.unnest()):
            yield from self._columns(f"{name}.{field.name}", field)


def parents(name: str) -> list[str]:
    """Those that are short enough to be split.

    >>> parents("card.issuer.country")
    ['card', 'card.issuer']
    """
    return list(parents_of(name[: _LONGEST_PREFIX + 1]))
