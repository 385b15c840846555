"""Options for the points scale and the risk grades."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any

from breakeven.errors import InputError, option
from breakeven.options.declaration import Option, Options

_RANGES = {"points": (-1e6, 1e6), "odds": (1e-6, 1e9), "pdo": (1, 1e5)}


@dataclass(frozen=True)
class Scale:
    """A points scale: `points` means `odds` negatives to one positive, and `pdo` more points double the odds."""

    points: float = 600.0
    odds: float = 50.0
    pdo: float = 20.0

    @classmethod
    def of(cls, slope: float, intercept: float, odds: float) -> "Scale":
        """The scale on which the log-odds of a positive are `intercept - slope * points`, stated at these `odds`."""
        return cls((intercept + math.log(odds)) / slope, odds, math.log(2) / slope)

    @property
    def factor(self) -> float:
        """The points in one unit of log-odds."""
        return self.pdo / math.log(2)

    @property
    def at_evens(self) -> float:
        """The points at odds of one to one."""
        return self.points - self.factor * math.log(self.odds)


@dataclass(frozen=True)
class Grade:
    """A risk grade: a name for the probabilities up to a bound."""

    name: str
    up_to: float  # The highest probability in the grade.


@dataclass(frozen=True, kw_only=True)
class RatingOptions(Options):
    """The options that set a points scale and risk grades."""

    points: Annotated[
        float | None, Option("N", "Give each row points, N at --odds; initially 600.", topic="Points and grades")
    ] = None
    odds: Annotated[float | None, Option("N", "Good-to-bad odds that --points represents; initially 50.")] = None
    pdo: Annotated[float | None, Option("N", "Points that double the odds; initially 20.")] = None
    grades: Annotated[str | dict[str, float] | None, Option("A=0.01,B=1", "Grades and their top probabilities.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.scaling().items():
            low, high = _RANGES[name]
            if not isinstance(value, float) or not low <= value <= high:
                raise InputError(
                    f"{option(name)} must be a number from {low:g} to {high:g}, such as {getattr(Scale, name):g}"
                )
        grades = self.read_grades()
        if isinstance(self.grades, Mapping):
            object.__setattr__(self, "grades", {grade.name: grade.up_to for grade in grades})

    def rated(self) -> dict[str, Any]:
        """Return the points and grades options that were set."""
        return {f.name: getattr(self, f.name) for f in fields(RatingOptions) if getattr(self, f.name) is not None}

    def scaling(self) -> dict[str, Any]:
        """Return the options of the points scale that were set."""
        return {name: value for name, value in self.rated().items() if name in _RANGES}

    def read_grades(self) -> tuple[Grade, ...]:
        """Parse the grades option. Raise unless the names are distinct and the bounds rise to 1."""
        if (raw := self.grades) is None:
            return ()
        try:
            pairs = raw.items() if isinstance(raw, Mapping) else (pair.split("=") for pair in raw.split(","))
            grades = tuple(Grade(str(name).strip(), float(bound)) for name, bound in pairs)
        except (ValueError, TypeError, AttributeError):
            grades = ()
        names, bounds = {grade.name for grade in grades}, [0, *(grade.up_to for grade in grades)]
        if not grades or not all(name and name.isprintable() for name in names):
            rule = "takes each grade's name and its highest probability"
        elif len(names) < len(grades):
            rule = "must name each grade once"
        elif bounds[-1] != 1 or not all(low < high for low, high in pairwise(bounds)):
            rule = "must have bounds that rise from above 0 and end at 1, so that every row has one grade"
        else:
            return grades
        raise InputError(f"{option('grades')} {rule}, such as A=0.01,B=0.03,C=1")
