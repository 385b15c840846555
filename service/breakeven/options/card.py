"""The rows of a `--card` file, as a version stores them among its options."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from breakeven.errors import InputError, option

BASE = "(base)"


class CardRow(TypedDict):
    """One bin of a card. It has no `points` if they are to be fitted. `place` is where the file had it."""

    feature: str
    bin: str
    points: NotRequired[int]
    place: str


def card_error(row: CardRow, message: str) -> InputError:
    return InputError(f"{option('card')}, {row['place']}: {message}")


def is_imported(rows: Sequence[CardRow]) -> bool:
    """Whether all of a card's points are given, so that only their relation to the probability is fitted."""
    return bool(rows) and all("points" in row for row in rows)


def with_base_to_fit(rows: Sequence[CardRow]) -> list[CardRow]:
    """A card for other rows or features than it was written for. Unless it is imported, its base is fitted again."""
    if is_imported(rows):
        return list(rows)
    return [CardRow(feature=BASE, bin="", place="the base"), *(row for row in rows if row["feature"] != BASE)]
