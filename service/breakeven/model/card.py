"""A scorecard as it is printed. It is stored in the manifest, and is quick to import."""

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
        return len(self.groups) or len(self.edges) + 1

    @property
    def size(self) -> int:
        return self.ordinary + len(self.codes) + 1


@dataclass(frozen=True)
class Bin:
    """`count` is of training rows. The rest is weighted, at the true prevalence, and None in an empty bin."""

    points: int
    count: int
    share: float
    bad_rate: float | None
    weight_of_evidence: float | None


@dataclass(frozen=True)
class Characteristic:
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
    """What the scorecard costs a row beyond the chosen candidate, out of fold, with a paired 95% interval."""

    per_row: float
    interval: list[float]


@dataclass(frozen=True)
class Card:
    """A row's points are those of `base`, which holds every row, plus those of one bin of each characteristic."""

    base: Bin
    characteristics: tuple[Characteristic, ...]

    def lines(self, schema: Schema, *, every_level: bool = True) -> Iterator[Line]:
        """Without `every_level`, levels that could be customers' data are only counted."""
        features = {feature.name: feature for feature in schema.features}
        yield _line("(base)", "every row", self.base)
        for own in self.characteristics:
            labels = _labels(own.binning, features[own.feature], every_level)
            yield from (_line(own.feature, *pair) for pair in zip(labels, own.bins, strict=True))


def written(number: float) -> str:
    """Exactly, and as briefly as that allows."""
    return repr(number + 0.0).removesuffix(".0")


def _line(feature: str, label: str, own: Bin) -> Line:
    return cast(Line, {"feature": feature, "bin": label, **vars(own)})


def _labels(binning: Binning, feature: Feature, every_level: bool) -> list[str]:
    """Each starts with a word, so that no spreadsheet takes it for a number, a date or a formula."""
    if binning.groups:
        named = every_level or feature.listed_levels is not None
        groups = ([feature.levels[code] for code in group] for group in binning.groups)
        ordinary = [f"in {group}" if named else f"one of {len(group):,} levels" for group in groups]
        return [*ordinary, *["unseen"] * len(binning.codes), "missing" if feature.other else "missing or unseen"]
    edges = list(map(written, binning.edges))
    inner = [f"from {low} to below {high}" for low, high in pairwise(edges)]
    ordinary = [f"below {edges[0]}", *inner, f"from {edges[-1]}"] if edges else ["any number"]
    return [*ordinary, *(f"code {written(code)}" for code in binning.codes), "missing"]
