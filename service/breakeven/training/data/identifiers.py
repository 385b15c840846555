"""Columns that say who or which, not what. A model would learn them by heart, and a version would store them."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from breakeven.compiled import Ints
from breakeven.features.repeats import dense_codes

FEWEST_VALUES, MANY_VALUES = 20, 100
# No split can keep a larger group than this share of the rows on one side.
LARGEST_GROUP = 0.2

_KEY = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|ref)$|^id[\W_]|^unnamed|^$)|[a-z](ID|Id)$")
_SERIAL = re.compile(r"(number|num|nbr|no\.?|nr|#)$", re.IGNORECASE)
_WHO = "customer|cust|client|user|member|borrower|applicant|person|patient|cardholder"
_THEIRS = "account|acct|card|cc|policy|contract|loan|device|passport|phone|mobile"
_PERSONAL = re.compile(
    rf"(?:.*[\W_])?(?:(?:{_WHO}|{_THEIRS})[\W_]?(?:id|key|ref|code|hash|number|num|nbr|no|nr|name)"
    rf"|e[\W_]?mail(?:[\W_]?address)?|ssn|iban|ip(?:[\W_]?addr(?:ess)?)?|(?:full|first|last|sur)[\W_]?name)"
    rf"|{_WHO}|name|phone|address",
    re.IGNORECASE,
)
# An email address, a UUID or a hash, an IP address, a telephone or card number, or a serial with a prefix.
_SHAPE = (
    r"^(?:[^@\s]+@[^@\s]+\.[^@\s]+|[0-9a-fA-F-]{16,}|\d{1,3}(?:\.\d{1,3}){3}|\+?\d[\d ().-]{8,}\d"
    r"|[A-Za-z]{1,10}[-_ #]?\d{4,})$"
)
# How far rows that share a value must agree on the label, from no more than neighbouring values' rows do, to always.
# A seller, a place or a product has many customers, and may well have a rate of its own.
_SHARED_LABEL, _SHARED_BY_STRANGERS = 0.4, 0.9
_NO_PERSON = re.compile(
    r"merchant|shop|store|seller|vendor|dealer|broker|agent|branch|employer|zip|post|city|county|region|product|sku",
    re.IGNORECASE,
)
_MOST_ROWS_A_CUSTOMER = 50


class Identifiers(NamedTuple):
    """`columns` are no features. `customers` are columns whose rows belong together, and `groups` codes those."""

    columns: frozenset[str] = frozenset()
    customers: tuple[str, ...] = ()
    groups: Ints | None = None


def find_identifiers(frame: pl.DataFrame, classes: Ints, kept: Collection[str]) -> Identifiers:
    columns, recurring, attributes = set(), [], []
    for column in frame.drop(kept, strict=False):
        present = column.drop_nulls()
        if len(present) < FEWEST_VALUES or not (column.dtype == pl.String or column.dtype.is_numeric()):
            continue
        distinct = present.n_unique()
        shares_label = distinct < 0.75 * len(present) and _shares_its_label(column, distinct, classes)
        if _is_unique(column) or _recurs(present, distinct) or (shares_label and _is_a_code(present, distinct)):
            columns.add(column.name)
        if column.name in columns and distinct < len(present):
            recurring.append((not shares_label, not _PERSONAL.fullmatch(column.name), -distinct, column.name))
        elif shares_label:
            attributes.append((distinct, column.name))
    # With no identifier, the finest of the customers' own attributes stands in for one.
    customers = [entry[-1] for entry in sorted(recurring) or sorted(attributes)[-1:]]
    return Identifiers(frozenset(columns), *_grouped(frame, customers))


def numbers_the_rows(column: pl.Series) -> bool:
    return column.n_unique() == len(column) >= FEWEST_VALUES and _is_unique(column)


def _is_unique(column: pl.Series) -> bool:
    """Whether it has a value of its own for most rows, and is no measurement."""
    present = column.drop_nulls()
    share, named = present.n_unique() / len(present), _KEY.search(column.name) is not None
    if column.dtype == pl.String:
        return share > (0.5 if named else 0.9)
    if share <= 0.5 or not _is_whole(present):
        return False
    numbers = present.cast(pl.Float64).to_numpy()
    # So many measurements in so narrow a range would meet some ten times.
    too_distinct = np.ptp(numbers) < max(2 * len(column), len(numbers) ** 2 / 20)
    return named or (share == 1 and bool(too_distinct or _SERIAL.search(column.name)))


def _recurs(present: pl.Series, distinct: int) -> bool:
    """By its name, or by the shape of its values. A key with few values, such as a region's, is a category."""
    text = present.dtype == pl.String
    if distinct < FEWEST_VALUES or not (text or _is_whole(present)):
        return False
    if _PERSONAL.fullmatch(present.name) or (text and present.str.contains("@", literal=True).mean() > 0.9):  # type: ignore[operator]
        return True
    many = distinct >= MANY_VALUES or distinct > len(present) / 10
    return many and bool(_KEY.search(present.name) or (text and present.unique().str.contains(_SHAPE).mean() > 0.9))  # type: ignore[operator]


def _is_whole(present: pl.Series) -> bool:
    return present.dtype.is_integer() or (present.dtype.is_float() and not (present % 1 != 0).any())


def _is_a_code(present: pl.Series, distinct: int) -> bool:
    """Text, or whole numbers that count up or are all of one length. Any other is a customer's own measurement."""
    if present.dtype == pl.String or not _is_whole(present):
        return present.dtype == pl.String
    low, high = present.min(), present.max()
    ends = [int(end) for end in (low, high) if isinstance(end, int | float)]
    round_ = (present % 10 == 0).sum() > len(present) / 2
    return ends[1] - ends[0] < 2 * distinct or (len(str(ends[0])) == len(str(ends[1])) >= 5 and not round_)


def _shares_its_label(column: pl.Series, distinct: int, classes: Ints) -> bool:
    """Whether the few rows of one value have one label, where those of the next value need not."""
    if not max(FEWEST_VALUES, len(column) / _MOST_ROWS_A_CUSTOMER) <= distinct:
        return False
    codes = dense_codes(column)
    counts = sparse.coo_array((np.ones(len(codes)), (codes, classes))).tocsr()[1:]
    sizes = counts.sum(axis=1)
    few = (sizes > 1) & (sizes <= _MOST_ROWS_A_CUSTOMER)
    if few.sum() < FEWEST_VALUES or sizes[few].sum() < len(codes) / 3:
        return False
    counts, sizes = counts[few], sizes[few]
    # How many rows disagree with another of their own value, and how many with one of the next value.
    within = (sizes - ((counts * counts).sum(axis=1) - sizes) / (sizes - 1)).sum()
    beside = (sizes[1:] - (counts[1:] * counts[:-1]).sum(axis=1) / sizes[:-1]).sum()
    shared = _SHARED_BY_STRANGERS if _NO_PERSON.search(column.name) else _SHARED_LABEL
    return bool(within < (1 - shared) * beside and beside - within > 4 * np.sqrt(beside))


def _grouped(frame: pl.DataFrame, candidates: list[str]) -> tuple[tuple[str, ...], Ints | None]:
    """Rows that share any of the columns are one group. One that would tie too many together is passed over."""
    used: list[str] = []
    rows = np.arange(len(frame))
    groups: Ints = rows
    for name in candidates:
        codes = dense_codes(frame[name])
        known, nodes = codes > 0, len(rows) + codes.max() + 1
        links = sparse.coo_array((np.ones(known.sum()), (groups[known], len(rows) + codes[known])), (nodes, nodes))
        joined = np.unique(connected_components(links, directed=False)[1][groups], return_inverse=True)[1]
        if joined.max() < groups.max() and np.bincount(joined).max() <= LARGEST_GROUP * len(rows):
            used, groups = [*used, name], joined
    return tuple(used), groups if used else None
