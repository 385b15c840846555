"""The look of a chart, and its SVG. Users' text never goes through matplotlib: legends are HTML."""

from io import StringIO
from threading import Lock
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from breakeven.report.wording import figure

COLOURS = ("#1d5fa7", "#d9730d", "#1f8a70", "#b8336a", "#6f4fb3", "#8a6d1d", "#2aa7c9", "#444c56")
ACCENT, GUIDE, FAINT, INK = "#c2410c", "#8b95a1", "#e6e9ed", "#4a5563"

# matplotlib's settings belong to the process, and the server draws in threads.
_SAVING = Lock()


class Chart(NamedTuple):
    """A finished chart. Each legend entry is a name, a colour and a mark: line, dashes, dot or band."""

    svg: Markup
    legend: list[tuple[str, str, str]]


class Canvas:
    """A Matplotlib chart being drawn in the report's style, which collects its own legend."""

    def __init__(self, x_label: str, y_label: str, *, shares: str = "") -> None:
        """Start an empty chart in the report's style. `shares` names the axes shown in percent, such as "xy"."""
        self._figure = Figure(figsize=(4.7, 3.3))
        self._figure.subplots_adjust(left=0.16, right=0.96, bottom=0.15, top=0.97)
        self._legend: list[tuple[str, str, str]] = []
        self.axes = self._figure.subplots()
        self.axes.spines[:].set_visible(False)
        self.axes.grid(color=FAINT, linewidth=0.8)
        self.axes.set_axisbelow(True)
        self.axes.tick_params(which="both", length=0, labelsize=9, labelcolor=INK)
        self._shares = shares
        for axis, label in ((self.axes.xaxis, x_label), (self.axes.yaxis, y_label)):
            axis.set_label_text(label, fontsize=9.5, color=INK)

    def line(self, x: Any, y: Any, colour: str, name: str = "", **style: Any) -> None:
        self.axes.plot(x, y, color=colour, **{"linewidth": 1.7, **style})
        self.add_to_legend(name, colour, "line")

    def dashed_line(self, x: Any, y: Any, name: str = "", colour: str = GUIDE) -> None:
        self.axes.plot(x, y, color=colour, linewidth=1.1, linestyle="--", zorder=1.8)
        self.add_to_legend(name, colour, "dashes")

    def dot(self, x: Any, y: Any, colour: str = ACCENT, name: str = "") -> None:
        self.axes.plot(x, y, "o", color=colour, markersize=8, markeredgecolor="white", clip_on=False, zorder=5)
        self.add_to_legend(name, colour, "dot")

    def add_to_legend(self, name: str, colour: str, mark: str) -> None:
        if name:
            self._legend.append((name, colour, mark))

    def chart(self) -> Chart:
        """Render the drawing as inline SVG, with its legend."""
        for name, axis in (("x", self.axes.xaxis), ("y", self.axes.yaxis)):
            axis.set_major_formatter(FuncFormatter(_percent_tick if name in self._shares else lambda x, _: figure(x)))
            axis.minorticks_off()
        text = StringIO()
        with _SAVING, matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "breakeven"}):
            self._figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        svg = text.getvalue()
        return Chart(Markup(svg[svg.index("<svg") :]), self._legend)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _percent_tick(value: float, _: int) -> str:
    return f"{figure(100 * value)}%"
