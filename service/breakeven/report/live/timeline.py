"""A chart on the report's one time axis, with the releases marked on it."""

import math

import numpy as np

from breakeven.monitoring.live.calendar import moment_of, period_end, period_start
from breakeven.report.canvas import INK, Canvas
from breakeven.report.live.facts import MOST_LISTED, Facts

# A longer time without a case or a release is drawn as this many periods, so an outlier cannot squash the rest.
LONGEST_GAP = 4

_FORMATS = {"hour": "%H:%M\n%d %b", "day": "%d %b\n%Y", "week": "%d %b\n%Y", "month": "%b\n%Y"}


class Axis:
    """The time axis that the live charts share, on which a period is one unit long."""

    def __init__(self, facts: Facts) -> None:
        self._by = facts.by
        self._events = [(number, event.at) for number, event in enumerate(facts.events[-MOST_LISTED:], 1)]
        self.starts = sorted({*facts.periods, *(period_start(time, facts.by) for _, time in self._events)})
        self._seconds = np.array([*self.starts, period_end(self.starts[-1], facts.by)])
        gaps = np.round(np.diff(self._seconds) / (self._seconds[-1] - self._seconds[-2]))
        self.shortened = bool((gaps > LONGEST_GAP).any())
        self._positions = np.append(0, np.minimum(gaps, LONGEST_GAP).cumsum())
        self.length = float(self._positions[-1])

    def middle(self, start: int) -> float:
        """The x position of the middle of the period that starts at this Unix time."""
        return self.position(start) + 0.5

    def position(self, seconds: float) -> float:
        return float(np.interp(seconds, self._seconds, self._positions))

    def ticks(self, most: int) -> dict[float, str]:
        """Choose at most about `most` evenly spaced date labels, keyed by x position."""
        ticks: dict[float, str] = {}
        for start in self.starts:
            if self.middle(start) - max(ticks, default=-math.inf) >= self.length / most:
                ticks[self.middle(start)] = moment_of(start).strftime(_FORMATS[self._by]).removeprefix("0")
        return ticks

    def marks(self, most: int) -> dict[float, str]:
        """Return the releases' numbers as labels, by position. Releases too close to tell apart share a label."""
        runs: dict[float, list[int]] = {}
        for number, time in self._events:
            last = max(runs, default=-math.inf)
            x = self.position(time)
            runs.setdefault(last if x - last < self.length / most else x, []).append(number)
        return {x: "\N{EN DASH}".join(map(str, sorted({run[0], run[-1]}))) for x, run in runs.items()}

    def releases(self) -> list[float]:
        return [self.position(time) for _, time in self._events]


class TimeChart(Canvas):
    """A chart on the time axis. Each is drawn wide and narrow, since text scaled down for a phone is unreadable."""

    def __init__(self, axis: Axis, y_label: str, *, wide: bool, height: float = 1.9, shares: str = "") -> None:
        super().__init__("", y_label, shares=shares)
        width = 10 if wide else 4.2
        self._figure.set_size_inches(width, height)
        self._figure.subplots_adjust(
            left=0.95 / width, right=1 - 0.2 / width, bottom=0.4 / height, top=1 - 0.25 / height
        )
        ticks = axis.ticks(12 if wide else 5)
        self.axes.set_xlim(0, axis.length)
        self.axes.locator_params("y", nbins=5)
        for x in axis.releases():
            self.axes.axvline(x, color=INK, linewidth=0.8, linestyle=":", clip_on=False)
        for x, numbers in axis.marks(30 if wide else 12).items():
            box = {"boxstyle": "round,pad=0.2", "facecolor": INK, "linewidth": 0}
            transform = self.axes.get_xaxis_transform()
            self.axes.text(x, 1.03, numbers, transform=transform, ha="center", fontsize=8, color="white", bbox=box)
        # `Canvas.chart` writes the ticks of both axes as numbers, so the dates are on one of their own.
        self.axes.set_xticks([])
        dates = self.axes.secondary_xaxis("bottom")
        dates.set_xticks(list(ticks), list(ticks.values()))
        dates.tick_params(length=0, labelsize=9, labelcolor=INK)
        dates.spines[:].set_visible(False)
