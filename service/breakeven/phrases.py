"""Phrases that messages share."""

from collections.abc import Sequence


def abridged(
    items: Sequence[object], most: int, *, total: int | None = None, separator: str = ", ", last: str = " and "
) -> str:
    """Join the first `most` items, and count the others. Give `total` if `items` holds only the first few.

    >>> abridged("abcd", 2), abridged("ab", 2), abridged("ab", 2, total=1002)
    ('a, b and 2 more', 'a, b', 'a, b and 1,000 more')
    """
    others = (len(items) if total is None else total) - most
    return separator.join(map(str, items[:most])) + (f"{last}{others:,} more" if others > 0 else "")
