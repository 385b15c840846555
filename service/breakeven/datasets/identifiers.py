"""Find the columns that identify a row or a customer, and the rows that must stay on one side of a split.

An identifier must not be a feature: a model would memorise it, and a version would store its values.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import pearsonr

from breakeven.compiled import Ints
from breakeven.features.repeats import dense_codes, duplicate_sets

# Distinct values: with under FEWEST_VALUES a column is a category. "Many" is MANY_VALUES, or one for every ten rows.
FEWEST_VALUES, MANY_VALUES = 20, 100
# A key with more rows to a value than this is more likely a shop's or a product's than a customer's.
MOST_ROWS_A_CUSTOMER = 50
# No split can keep a larger group than this share of the rows on one side.
LARGEST_GROUP = 0.2

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed|^$)|[a-z](ID|Id)$")
_KEY_NAME = re.compile(r"((^|[\W_])(key|index|idx|ref|no\.?|nr)|number|num|nbr|#)$", re.IGNORECASE)
_PERSON = "customer|cust|client|user|member|borrower|applicant|person|patient|cardholder|account|acct|phone|mobile"
_PERSONAL_NAME = re.compile(
    rf"(.*[\W_])?(({_PERSON}|card|cc|device|passport|full|first|last|sur)[\W_]?(id|key|ref|code|hash|number|num|no|name)"
    rf"|e[\W_]?mail|ssn|iban|pan)|{_PERSON}|id|subject|name|address",
    re.IGNORECASE,
)
# An email address, a UUID or a hash, an IP address, or a telephone or card number.
_PERSONAL_VALUE = r"^(?:[^@\s]+@[^@\s]+|[0-9a-fA-F-]{16,}|\d{1,3}(?:\.\d{1,3}){3}|\+?\d[\d ().-]{8,}\d)$"
_SERIAL_VALUE = r"^[A-Za-z]{1,10}[-_ #]?\d{4,}$"
# On the scale of `_agreement`. A shop's rows can agree somewhat on the label, but only a customer's nearly always.
_SOMEWHAT, _NEARLY_ALWAYS = 0.4, 0.9


class Identifiers(NamedTuple):
    """A table's identifier columns, and the groups of rows that a split must keep together.

    `columns` are not used as features. Rows with the same code in `groups` belong together: they share a value in one
    of the `customers` columns, or are among the `duplicates`, the number of rows that repeat an earlier one.
    """

    columns: frozenset[str]
    customers: tuple[str, ...]
    duplicates: int
    groups: Ints | None


def find_identifiers(frame: pl.DataFrame, classes: Ints, named: Collection[str], *, guess: bool) -> Identifiers:
    """Find the identifiers and row groups of a table without its target and id. `named` columns are exempt.

    With `guess`, if most rows are still ungrouped, a column whose values behave like customer ids groups them.
    """
    others = frame.drop(named, strict=False)
    id_columns = [column for column in others if _is_identifier(column, classes)]
    # The finest key is joined first, since a coarser one may tie too many rows together.
    recurring = sorted((col for col in id_columns if not _has_no_repeats(col)), key=pl.Series.n_unique, reverse=True)
    groups, customers = _merge_groups(np.arange(len(frame)), recurring)
    mostly_ungrouped = groups.max() > 0.75 * len(frame)
    sets = duplicate_sets(frame.drop(column.name for column in id_columns if _has_no_repeats(column)), classes)
    groups = _merge_groups(groups, [pl.Series(sets).replace(0, None)])[0]
    if guess and mostly_ungrouped:
        lookalikes = [column for column in others if _behaves_like_customers(column, others, classes)]
        groups, used = _merge_groups(groups, sorted(lookalikes, key=pl.Series.n_unique)[-1:])
        customers += used
        id_columns += [others[name] for name in used if _is_only_a_code(others[name], classes)]
    duplicates = int(np.count_nonzero(sets) - len(np.unique(sets[sets > 0])))
    grouped = groups.max() < len(frame) - 1
    names = frozenset(column.name for column in id_columns)
    return Identifiers(names, customers, duplicates, groups if grouped else None)


def _is_identifier(column: pl.Series, classes: Ints) -> bool:
    """Guess whether a column is an identifier, from its name, the form of its values and how many are distinct."""
    present = column.drop_nulls()
    text = column.dtype == pl.String
    if not (text or _all_whole_numbers(present)) or (distinct := present.n_unique()) < FEWEST_VALUES:
        return False
    personal, named_id, named_key = (
        bool(match(column.name)) for match in (_PERSONAL_NAME.fullmatch, _ID_NAME.search, _KEY_NAME.search)
    )
    many, nearly_unique = distinct >= MANY_VALUES or distinct > len(present) / 10, distinct > 0.9 * len(present)
    if text:
        key = named_id or named_key or _mostly_match(present, _SERIAL_VALUE)
        few_rows_each = many and len(present) <= MOST_ROWS_A_CUSTOMER * distinct
        return nearly_unique or personal or _mostly_match(present, _PERSONAL_VALUE) or (key and few_rows_each)
    # These are identifiers even if they correlate with the label, as row numbers do in a file that is sorted by it.
    if _is_row_number(present) or (many and (personal or named_id)) or (nearly_unique and named_key):
        return True
    suspected = personal or (many and (named_key or _is_long_code(present)))
    return suspected and not _has_trend(column, classes)


def _has_no_repeats(column: pl.Series) -> bool:
    return column.drop_nulls().n_unique() == column.count()


def _all_whole_numbers(present: pl.Series) -> bool:
    return present.dtype.is_integer() or (present.dtype.is_float() and not (present % 1 != 0).any())


def _mostly_match(present: pl.Series, pattern: str) -> bool:
    return bool(present.unique().str.contains(pattern).to_numpy().mean() > 0.9)


def _is_row_number(present: pl.Series) -> bool:
    """Whether integers are all distinct in a range so narrow that real measurements would collide about ten times."""
    span = np.ptp(present.cast(pl.Float64).to_numpy())
    return _has_no_repeats(present) and bool(span < max(2 * len(present), len(present) ** 2 / 20))


def _is_long_code(present: pl.Series) -> bool:
    """Whether integers all have the same number of digits, eight or more, and are not rounded as amounts are."""
    digits = np.floor(np.log10(present.cast(pl.Float64).to_numpy().clip(1))) + 1
    return bool(digits.min() == digits.max() >= 8 and (present % 10 == 0).sum() < len(present) / 2)


def _has_trend(column: pl.Series, classes: Ints) -> bool:
    """Whether the label's rate rises or falls with the value, so that a value predicts without having been seen.

    Each value is one observation, since its rows may all be one customer's.
    """
    codes = dense_codes(column)
    rates = np.bincount(codes, classes == np.bincount(classes).argmax())[1:] / np.bincount(codes)[1:]
    return bool(np.ptp(rates) and pearsonr(np.arange(len(rates)), rates).pvalue < 0.001)


def _behaves_like_customers(column: pl.Series, frame: pl.DataFrame, classes: Ints) -> bool:
    """Whether each value's few rows share their label, or tend to share both it and half of the other columns."""
    if not max(FEWEST_VALUES, len(column) / MOST_ROWS_A_CUSTOMER) <= column.n_unique() < 0.75 * len(column):
        return False
    codes = dense_codes(column)
    if (on_label := _agreement(codes, classes)) < _SOMEWHAT:
        return False
    fixed = sum(_agreement(codes, dense_codes(other)) >= _SOMEWHAT for other in frame.drop(column.name))
    return on_label >= _NEARLY_ALWAYS or fixed >= max(2, (frame.width - 1) / 2)


def _is_only_a_code(column: pl.Series, classes: Ints) -> bool:
    """Whether a customer-like column says nothing about a new customer: it is text, or serial numbers with no trend."""
    present = column.drop_nulls()
    serial = _all_whole_numbers(present) and np.ptp(present.cast(pl.Float64).to_numpy()) < 2 * present.n_unique()
    return column.dtype == pl.String or (bool(serial) and not _has_trend(column, classes))


def _agreement(keys: Ints, values: Ints) -> float:
    """Measure how far rows with the same key agree on a value, from 0 (no more than adjacent keys do) to 1 (always).

    The comparison with the next key keeps a strong but smooth predictor, such as a credit score, near 0.
    """
    counts = sparse.coo_array((np.ones(len(keys)), (keys, values))).tocsr()[1:]
    sizes = counts.sum(axis=1)
    few = (sizes > 1) & (sizes <= MOST_ROWS_A_CUSTOMER)
    if few.sum() < FEWEST_VALUES or sizes[few].sum() < len(keys) / 3:
        return 0.0
    counts, sizes = counts[few], sizes[few]
    # The number of rows that disagree with another row of their own key, and with a row of the previous key.
    within = (sizes - ((counts * counts).sum(axis=1) - sizes) / (sizes - 1)).sum()
    beside = (sizes[1:] - (counts[1:] * counts[:-1]).sum(axis=1) / sizes[:-1]).sum()
    beyond_chance = beside - within > 4 * np.sqrt(beside)
    return float(1 - within / beside) if beyond_chance else 0.0


def _merge_groups(groups: Ints, keys: Iterable[pl.Series]) -> tuple[Ints, tuple[str, ...]]:
    """Merge the groups that share a value of a key, and name the keys used. One that ties too many rows is skipped."""
    used, rows = [], len(groups)
    for key in keys:
        codes = dense_codes(key)
        known, nodes = codes > 0, rows + codes.max() + 1
        links = sparse.coo_array((np.ones(known.sum()), (groups[known], rows + codes[known])), (nodes, nodes))
        merged = np.unique(connected_components(links, directed=False)[1][groups], return_inverse=True)[1]
        if merged.max() < groups.max() and np.bincount(merged).max() <= LARGEST_GROUP * rows:
            groups = merged
            used.append(key.name)
    return groups, tuple(used)
