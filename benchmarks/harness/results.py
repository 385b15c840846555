"""What a part found, and how it reads in Markdown."""

import math
import statistics
from dataclasses import dataclass, field

OURS = "breakeven"


@dataclass
class Comparison:
    """A line of the page's table, with each side's median by workload."""

    work: str
    against: str
    unit: str = "rows/s"
    lower_is_better: bool = False
    ours: dict[str, float] = field(default_factory=dict)
    theirs: dict[str, float] = field(default_factory=dict)

    def record(self, workload, ours, theirs, scale=1):
        """From each side's rounds."""
        self.ours[workload], self.theirs[workload] = (scale * statistics.median(own) for own in (ours, theirs))

    def cells(self):
        leads = [(self.ours[name] / self.theirs[name]) ** (-1 if self.lower_is_better else 1) for name in self.ours]
        typical = f"{figure(statistics.median(self.ours.values()))} {self.unit}"
        return [
            self.work,
            typical,
            self.against,
            f"{figure(statistics.median(leads), 2)}x",
            f"{figure(min(leads), 2)}x",
        ]


@dataclass
class Table:
    caption: str
    rows: list[dict[str, str]] = field(default_factory=list)

    def add(self, **cells):
        self.rows.append(cells)

    def __str__(self):
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        return f"{self.caption}\n\n{markdown(header, [[row.get(name, '') for name in header] for row in self.rows])}"


def summary(comparisons):
    return markdown(["Work", OURS, "Against", "Typical", "Worst"], [own.cells() for own in comparisons])


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def figure(value, digits=3):
    """To that many significant digits, or to the unit if that is more."""
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))}f}"


def spread(values, scale=1):
    """The median, and half the range as a share of it."""
    middle = statistics.median(values)
    return figure(middle * scale) + (f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 else "")


def spreads(results, scale=1):
    return {side: spread(values, scale) for side, values in results.items()}


def unzip(results):
    """From each side's pairs, each side's first values and each side's second values."""
    return [{side: [pair[at] for pair in pairs] for side, pairs in results.items()} for at in (0, 1)]
