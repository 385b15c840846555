"""Cleaning text columns: trimming cells, and turning the spellings of a missing value into nulls."""

import polars as pl

from breakeven.features.text import MISSING, PADDING
from breakeven.tables.source import listing, quote

_REGIONS = ["emea", "apac", "latam"]


def trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars(PADDING)


def clean_text(text: pl.Series, levels: pl.Series) -> tuple[pl.Series, list[str]]:
    """Trim a column and null its missing values. Also return notes for the user. `levels` are its distinct cells."""
    stripped = trimmed(levels)
    if (stripped != levels).any():
        text = trimmed(text)
    keys = stripped.str.to_lowercase()
    missing = keys.is_in(list(MISSING))
    notes = []
    if (keys == "na").any() and _are_place_codes(keys.filter(~missing).unique()):
        missing &= keys != "na"
        notes.append("NA is kept as a code")
    if missing.any():
        spellings = stripped.filter(missing).unique()
        text = text.set(text.is_in(spellings.implode()).fill_null(False), None)
        notes += read_as_missing_note(spellings)
    return text, notes


def read_as_missing_note(spellings: pl.Series) -> list[str]:
    words = sorted(set(trimmed(spellings)) - {""})
    return [f"{listing(map(quote, words), 3)} read as missing"] if words else []


def _are_place_codes(keys: pl.Series) -> bool:
    """Whether the values look like country or region codes, among which NA is Namibia or North America."""
    pairs = keys.str.contains("^[a-z]{2}$").sum()
    return bool(pairs > 0 and pairs >= 0.8 * len(keys)) or keys.is_in(_REGIONS).any()


def as_booleans(text: pl.Series, levels: pl.Series) -> pl.Series | None:
    """Convert a column of true and false words to booleans, or return None if it holds anything else."""
    if len(levels) > 50 or not set(trimmed(levels).str.to_lowercase()) - MISSING <= {"true", "false"}:
        return None
    return text.str.to_lowercase() == "true" if text.str.contains("(?i)^(?:true|false)$").all() else None
