"""A scorecard's bins and points, as printed. Manifests store it, so this module is quick to import."""

import ast
import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypedDict, cast

from breakeven.features.schema import OTHER, Feature, Schema
from breakeven.features.text import fold, parse_number
from breakeven.options.card import BASE

_FORMS = 'is not a bin. Write "below A", "from A to below B", "from B", "code A", "in A, B", "unseen" or "missing"'


@dataclass(frozen=True)
class Binning:
    """A feature's bins, in this order: its ordinary values, each of its special `codes`, and missing.

    A number's are `x < edges[0]`, ..., `x >= edges[-1]`. A category's are `groups` of its levels' codes, and
    its one special code is that of an unseen level. Before format 3 it had none, and those counted as missing.
    """

    edges: tuple[float, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    codes: tuple[float, ...] = ()

    @property
    def ordinary(self) -> int:
        """The number of bins, not counting special codes and missing."""
        return len(self.groups) or len(self.edges) + 1

    @property
    def size(self) -> int:
        return self.ordinary + len(self.codes) + 1


@dataclass(frozen=True)
class Bin:
    """One bin of a scorecard, with its points and statistics."""

    points: int
    count: int  # The number of training rows.
    share: float  # This and the next two are weighted, at the true prevalence.
    bad_rate: float | None  # This and the next are None in an empty bin.
    weight_of_evidence: float | None


@dataclass(frozen=True)
class Characteristic:
    """One feature of a scorecard, with its bins."""

    feature: str
    binning: Binning
    bins: tuple[Bin, ...]


class BinContents(NamedTuple):
    """What a bin's label says that it holds. `words` has "missing", "unseen" or both."""

    span: tuple[float, float] | None = None
    codes: Sequence[float] = ()
    levels: Sequence[str] = ()
    words: Sequence[str] = ()


class Line(TypedDict):
    """A bin as it is printed."""

    feature: str
    bin: str
    points: int
    count: int
    share: float
    bad_rate: float | None
    weight_of_evidence: float | None


@dataclass(frozen=True)
class Readability:
    """The scorecard's extra cost per row over the chosen candidate, out of fold, with a paired 95% interval."""

    per_row: float
    interval: list[float]


@dataclass(frozen=True)
class Card:
    """A scorecard. A row gets the points of `base`, plus those of one bin of each characteristic."""

    base: Bin  # A bin that holds every row.
    characteristics: tuple[Characteristic, ...]

    def lines(self, schema: Schema, *, every_level: bool = True) -> Iterator[Line]:
        """The printed lines, one per bin. Without `every_level`, levels that may be personal data are only counted."""
        features = {feature.name: feature for feature in schema.features}
        yield _printed_line(BASE, "every row", self.base)
        for part in self.characteristics:
            labels = _bin_labels(part.binning, features[part.feature], every_level)
            yield from (_printed_line(part.feature, *pair) for pair in zip(labels, part.bins, strict=True))


def format_exact(number: float) -> str:
    """Format a number in the shortest form that reads back exactly, with no trailing `.0`."""
    return repr(number + 0.0).removesuffix(".0")


def _printed_line(feature: str, label: str, figures: Bin) -> Line:
    return cast(Line, {"feature": feature, "bin": label, **vars(figures)})


def _bin_labels(binning: Binning, feature: Feature, every_level: bool) -> list[str]:
    """The bins' labels. Each starts with a word, so that no spreadsheet reads it as a number, date or formula."""
    if binning.groups:
        named = every_level or feature.listed_levels is not None
        groups = ([feature.levels[code] for code in group] for group in binning.groups)
        ordinary = [
            f"in {', '.join(map(_typed_level, group))}" if named else f"one of {len(group):,} levels"
            for group in groups
        ]
        return [*ordinary, *["unseen"] * len(binning.codes), "missing" if feature.other else "missing or unseen"]
    edges = list(map(format_exact, binning.edges))
    inner = [f"from {low} to below {high}" for low, high in pairwise(edges)]
    ordinary = [f"below {edges[0]}", *inner, f"from {edges[-1]}"] if edges else ["any number"]
    return [*ordinary, *(f"code {format_exact(code)}" for code in binning.codes), "missing"]


def _typed_level(level: str) -> str:
    """Write a level as a person would, in quotation marks only if it could otherwise be misread."""
    return '"' + level.replace('"', '""') + '"' if re.search(r'[,"\r\n]|^\[', level) else level


def read_label(label: str) -> BinContents:
    """Parse a bin's label. Raise ValueError, with the forms that are allowed, if it is none of them.

    >>> read_label("From 5 to below 1e3").span, read_label('in car, "home, new"').levels
    ((5.0, 1000.0), ['car', 'home, new'])
    """
    text = " ".join(fold(label).split())
    if text in ("missing", "unseen", "missing or unseen"):
        return BinContents(words=text.split(" or "))
    if text == f"in {OTHER}":
        return BinContents(words=["unseen"])
    if text == "any number":
        return BinContents((-math.inf, math.inf))
    if text.startswith("in ") and (levels := _read_levels(label.split(maxsplit=1)[-1])):
        return BinContents(levels=levels)
    if match := re.fullmatch(r"code (\S+)", text):
        return BinContents(codes=[_read_number(match[1])])
    if not (match := re.fullmatch(r"from (\S+)(?: to below (\S+))?|below (\S+)", text)):
        raise ValueError(_FORMS)
    low = _read_number(match[1]) if match[1] else -math.inf
    high = _read_number(end) if (end := match[2] or match[3]) else math.inf
    if low >= high:
        raise ValueError("holds no number: a bin must end above its start")
    return BinContents((low, high))


def _read_levels(text: str) -> list[str]:
    """Split a bin's levels at commas, or read them from a Python list, as release 0.2.0 wrote them."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if text.startswith("[") and isinstance(levels := ast.literal_eval(text), list):
            return list(map(str, levels))
    try:
        return [level.strip() for level in next(csv.reader([text], skipinitialspace=True)) if level.strip()]
    except csv.Error:
        raise ValueError("cannot be split into levels. Put commas between them, and no line break") from None


def _read_number(text: str) -> float:
    with suppress(ValueError):
        if not math.isnan(number := parse_number(text)):
            return number
    raise ValueError(f"has {text} for a number. Write it with a decimal point and no separators, such as 1234.5")
