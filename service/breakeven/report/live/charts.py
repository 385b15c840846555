"""The live report's charts. A withheld figure is not drawn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from breakeven.cancellation import checkpoint
from breakeven.compiled import Floats
from breakeven.evaluation.figures import Figure, Interval
from breakeven.monitoring.drift import LEAST_PSI
from breakeven.monitoring.live.figures import PeriodFigures
from breakeven.report.canvas import ACCENT, GUIDE, Canvas, Chart, colour
from breakeven.report.live.facts import Account, Facts, PeriodFacts
from breakeven.report.live.timeline import Axis, TimeChart
from breakeven.report.live.withholding import Withheld
from breakeven.report.live.wording import named

# The legend and colour of a withheld period, keyed by whether its cases are merely immature.
_SHADES = {True: ("Too early for outcomes", "#eef1f4"), False: ("Realised figure withheld", "#fbe9dc")}

# Takes from a period the realised figure, its interval and the expected figure.
Reading = Callable[[PeriodFigures], tuple[Figure, Interval, Figure]]


class Panel(NamedTuple):
    """A titled time chart, drawn once for wide screens and once for phones."""

    title: str
    note: str
    wide: Chart
    narrow: Chart


def panels(facts: Facts, axis: Axis) -> Iterator[Panel]:
    """Yield the live report's charts over time, such as cost, drift and cases."""

    def panel(title: str, note: str, label: str, draw: Callable[[TimeChart], None], shares: str = "") -> Panel:
        checkpoint()
        canvases = [TimeChart(axis, label, wide=wide, shares=shares) for wide in (True, False)]
        for canvas in canvases:
            draw(canvas)
        return Panel(title, note, *(canvas.chart() for canvas in canvases))

    def cost(period: PeriodFigures) -> tuple[Figure, Interval, Figure]:
        return period["cost"]["per_row"], period["cost"]["per_row_interval"], period["expected"]["cost"]["per_row"]

    def rate(canvas: TimeChart, name: str) -> None:
        def read(period: PeriodFigures) -> tuple[Figure, Interval, Figure]:
            return period["rates"][name], period["rate_intervals"][name], period["expected"]["rates"][name]

        _draw_realised(canvas, axis, facts.periods, read)
        canvas.axes.set_ylim(-0.03, 1.03)

    note = "Where realised stays above expected, the model's probabilities no longer hold."
    if any(period.figures["cases"]["never_let_through"] for period in facts.periods):
        note = "Only expected includes the cases that had no chance of being approved, so the two may differ."
    yield panel("Cost per case", note, "Cost", lambda canvas: _draw_realised(canvas, axis, facts.periods, cost))
    if name := headline_rate(facts.subject):
        title = rate_title(facts.subject)
        yield panel(title, "", "Share", partial(rate, name=name), "y")
    if any(drift.figures["enough_rows"] for drift in facts.drift.values()):
        note = "How far the cases are from those of training, by the population stability index. It needs no outcomes."
        yield panel("Drift", note, "Index", lambda canvas: _draw_drift(canvas, axis, facts))
    note = f"The first and last {facts.by} may be only part of one."
    yield panel(
        "Cases, and what is known of them", note, "Cases", lambda canvas: _draw_cases(canvas, axis, facts.periods)
    )


def headline_rate(account: Account) -> str | None:
    return next((name for name in ("recall", "accuracy") if name in account.figures["rates"]), None)


def rate_title(account: Account) -> str:
    """Return the title of the live report's main rate: recall with two labels, or else accuracy."""
    model = account.model
    return f"Share of {named(model, model.classes[1])} caught" if model.policy.costs.two_way else "Accuracy"


def calibration(account: Account, recent: Account | None) -> Chart:
    """Chart observed against predicted rates, for all of a version's cases and for its recent ones."""
    canvas, top = Canvas("Predicted probability", "Observed rate", shares="xy"), 0.0
    for source, name, shade in ((account, "All", colour(0)), (recent, "Recent", colour(1))):
        if source and source.bands:
            predicted = np.array([band["predicted"] for band in source.bands])
            observed = np.array([band["observed"] for band in source.bands])
            low, high = np.array([band["observed_interval"] for band in source.bands]).T
            canvas.line(predicted, observed, shade, f"{name} cases", marker="o", markersize=4, linewidth=1.2)
            canvas.axes.vlines(predicted, low, high, color=shade, alpha=0.35, linewidth=2.5)
            top = max(top, predicted.max(), observed.max())
    canvas.dashed_line([0, top], [0, top], "As predicted")
    return canvas.chart()


def _draw_realised(canvas: TimeChart, axis: Axis, periods: Sequence[PeriodFacts], read: Reading) -> None:
    """Draw each period's realised figure and interval beside the expected figure, and shade the withheld periods."""
    x = np.array([axis.middle(period.start) for period in periods])
    readings = [read(period.figures) for period in periods]
    shown = np.array([not period.withheld for period in periods])
    if shown.any():
        realised = np.array([value for value, _, _ in readings], float)[shown]
        low, high = np.array([spread or (None, None) for _, spread, _ in readings], float)[shown].T
        canvas.axes.vlines(x[shown], low, high, color=colour(0), alpha=0.35, linewidth=3)
        canvas.axes.plot(x[shown], realised, "o", color=colour(0), markersize=4.5, zorder=3)
        canvas.add_to_legend("Realised, with its 95% interval", colour(0), "dot")
    _draw_series(canvas, x, [expected for _, _, expected in readings], colour(1), "Expected by the model")
    young = np.array([period.withheld is Withheld.YOUNG for period in periods])
    for early, (name, shade) in _SHADES.items():
        middles = x[~shown & (young == early)]
        for middle in middles:
            canvas.axes.axvspan(middle - 0.5, middle + 0.5, color=shade, linewidth=0.3, zorder=0)
        canvas.add_to_legend(name if len(middles) else "", shade, "band")
    _start_y_at_zero(canvas)


def _draw_series(canvas: TimeChart, x: list[float] | Floats, values: Sequence[Figure], shade: str, name: str) -> None:
    """Draw a line through the periods' values, with a break wherever a period has no cases."""
    breaks = np.flatnonzero(np.diff(x) > 1.5) + 1
    xs, ys = (np.insert(np.array(series, float), breaks, np.nan) for series in (x, values))
    canvas.line(xs, ys, shade, name, marker="_" if len(x) > 1 else "D", markersize=5)


def _start_y_at_zero(canvas: TimeChart) -> None:
    low, high = canvas.axes.get_ylim()
    canvas.axes.set_ylim(0 if canvas.axes.dataLim.y0 >= 0 else low, max(high + 0.04 * abs(high), 0))


def _draw_drift(canvas: TimeChart, axis: Axis, facts: Facts) -> None:
    judged = {axis.middle(day): drift.figures for day, drift in facts.drift.items() if drift.figures["enough_rows"]}
    furthest = {x: max(feature["psi"] or 0 for feature in drift["features"].values()) for x, drift in judged.items()}
    _draw_series(canvas, list(judged), list(furthest.values()), colour(4), "The feature that moved most")
    _draw_series(canvas, list(judged), [drift["score"]["psi"] for drift in judged.values()], colour(2), "The score")
    canvas.dashed_line([0, axis.length], [LEAST_PSI] * 2, "Large enough to matter")
    flagged = [(x, furthest[x]) for x, drift in judged.items() if drift["drifted"]]
    flagged += [(x, drift["score"]["psi"] or 0) for x, drift in judged.items() if drift["score"]["drifted"]]
    if flagged:
        canvas.axes.plot(*np.array(flagged).T, "o", color=ACCENT, markersize=4.5, zorder=3)
        canvas.add_to_legend("Drifted: more than chance", ACCENT, "dot")
    _start_y_at_zero(canvas)


def _draw_cases(canvas: TimeChart, axis: Axis, periods: Sequence[PeriodFacts]) -> None:
    x, counts = [axis.middle(period.start) for period in periods], [period.figures["cases"] for period in periods]
    assumed = np.array([count["assumed"] for count in counts])
    kinds = (
        ("Outcome reported", colour(0), np.array([period.figures["rows"] for period in periods]) - assumed),
        ("Outcome assumed", "#7fa9d6", assumed),
        ("Declined; explored cases stand for them", "#9ccfc0", [count["not_explored"] for count in counts]),
        ("No chance of being approved", GUIDE, [count["never_let_through"] for count in counts]),
        ("Outcome missing", colour(1), [count["awaited"] for count in counts]),
        ("Too early", "#cfd5dc", [count["young"] for count in counts]),
    )
    below = np.zeros(len(periods))
    canvas.axes.locator_params("y", integer=True)
    for name, shade, heights in kinds:
        if np.any(heights):
            canvas.axes.bar(x, heights, min(0.8, axis.length / 8), below, color=shade)
            canvas.add_to_legend(name, shade, "band")
            below = below + heights
