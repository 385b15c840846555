"""A scorecard's bins and points, as printed. Manifests store it, so this module is quick to import."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypedDict, cast

from breakeven.features.schema import Feature, Schema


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
        yield _printed_line("(base)", "every row", self.base)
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
        ordinary = [f"in {group}" if named else f"one of {len(group):,} levels" for group in groups]
        return [*ordinary, *["unseen"] * len(binning.codes), "missing" if feature.other else "missing or unseen"]
    edges = list(map(format_exact, binning.edges))
    inner = [f"from {low} to below {high}" for low, high in pairwise(edges)]
    ordinary = [f"below {edges[0]}", *inner, f"from {edges[-1]}"] if edges else ["any number"]
    return [*ordinary, *(f"code {format_exact(code)}" for code in binning.codes), "missing"]
