"""What a part found, and how it reads in Markdown."""

import math
import statistics
from dataclasses import dataclass, field

OURS = "breakeven"


@dataclass
class Target:
    """A line of the opening table. It is met when its worst ratio is within `bound` and nothing is in `faults`."""

    work: str
    against: str
    bound: float | None = None
    at_most: bool = False
    also: str = ""
    ratios: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def record(self, workload, numerators, denominators):
        self.ratios[workload] = ratio(numerators, denominators)

    def cells(self):
        if self.bound is None:
            return [self.work, self.against, self.also, "", "", _verdict(self.faults)]
        worst = (max if self.at_most else min)(self.ratios, key=self.ratios.get)
        missed = sum(each > self.bound if self.at_most else each < self.bound for each in self.ratios.values())
        return [
            self.work,
            self.against,
            f"{'at most ' if self.at_most else ''}{self.bound:g}x{self.also and ', '}{self.also}",
            f"{figure(statistics.median(self.ratios.values()))}x",
            f"{figure(self.ratios[worst])}x ({worst})",
            _verdict([f"missed on {missed} of {len(self.ratios)}", *self.faults] if missed else self.faults),
        ]


def _verdict(misses):
    return f"no: {'; '.join(misses)}" if misses else "yes"


@dataclass
class Table:
    caption: str
    rows: list[dict[str, str]] = field(default_factory=list)

    def add(self, **cells):
        self.rows.append(cells)

    def __str__(self):
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        return f"{self.caption}\n\n{markdown(header, [[row.get(name, '') for name in header] for row in self.rows])}"


def summary(targets):
    return markdown(["Work", "Against", "Target", "Typical", "Worst", "Met"], [target.cells() for target in targets])


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def ratio(numerators, denominators):
    return statistics.median(numerators) / statistics.median(denominators)


def figure(value):
    """To three significant digits, or to the unit if that is more."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"


def spread(values, scale=1):
    """The median, and half the range as a share of it."""
    middle = statistics.median(values)
    return figure(middle * scale) + (f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 else "")


def spreads(results, scale=1):
    return {side: spread(values, scale) for side, values in results.items()}


def unzip(results):
    """From each side's pairs, each side's first values and each side's second values."""
    return [{side: [pair[at] for pair in pairs] for side, pairs in results.items()} for at in (0, 1)]
