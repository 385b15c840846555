"""Columns of words: trimmed, with the spellings of a missing value taken out."""

import polars as pl

from breakeven.features.text import MISSING, PADDING
from breakeven.tables.source import listing, quote

_REGIONS = ["emea", "apac", "latam"]


def trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars(PADDING)


def clean(text: pl.Series, levels: pl.Series) -> tuple[pl.Series, list[str]]:
    """The column trimmed and with nulls for its gaps, and what to tell of that. `levels` are its distinct cells."""
    bare = trimmed(levels)
    if (bare != levels).any():
        text = trimmed(text)
    keys = bare.str.to_lowercase()
    missing = keys.is_in(list(MISSING))
    notes = []
    if (keys == "na").any() and _are_place_codes(keys.filter(~missing).unique()):
        missing &= keys != "na"
        notes.append("NA is kept as a code")
    if missing.any():
        gaps = bare.filter(missing).unique()
        text = text.set(text.is_in(gaps.implode()).fill_null(False), None)
        notes += gap_note(gaps)
    return text, notes


def gap_note(spellings: pl.Series) -> list[str]:
    words = sorted(set(trimmed(spellings)) - {""})
    return [f"{listing(map(quote, words), 3)} read as missing"] if words else []


def _are_place_codes(keys: pl.Series) -> bool:
    """Among such codes NA is Namibia or North America."""
    pairs = keys.str.contains("^[a-z]{2}$").sum()
    return bool(pairs > 0 and pairs >= 0.8 * len(keys)) or keys.is_in(_REGIONS).any()


def as_booleans(text: pl.Series, levels: pl.Series) -> pl.Series | None:
    if len(levels) > 50 or not set(trimmed(levels).str.to_lowercase()) - MISSING <= {"true", "false"}:
        return None
    return text.str.to_lowercase() == "true" if text.str.contains("(?i)^(?:true|false)$").all() else None
