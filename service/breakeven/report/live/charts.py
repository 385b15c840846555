"""The live report's charts. A withheld figure is not drawn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from breakeven.cancellation import checkpoint
from breakeven.evaluation.figures import Figure, Interval
from breakeven.monitoring.drift import LEAST_PSI
from breakeven.monitoring.live.figures import PeriodFigures
from breakeven.report.canvas import ACCENT, GUIDE, Canvas, Chart, colour
from breakeven.report.live.facts import Account, Facts, PeriodFacts
from breakeven.report.live.timeline import Axis, TimeChart
from breakeven.report.live.withholding import Withheld
from breakeven.report.live.wording import named

# By whether it is only too early.
_SHADES = {True: ("Too early for outcomes", "#eef1f4"), False: ("Realised figure withheld", "#fbe9dc")}

# Of a period: the realised figure, its interval, and the expected one.
Reading = Callable[[PeriodFigures], tuple[Figure, Interval, Figure]]


class Panel(NamedTuple):
    title: str
    note: str
    wide: Chart
    narrow: Chart


def panels(facts: Facts, axis: Axis) -> Iterator[Panel]:
    def panel(title: str, note: str, label: str, draw: Callable[[TimeChart], None], shares: str = "") -> Panel:
        checkpoint()
        canvases = [TimeChart(axis, label, wide=wide, shares=shares) for wide in (True, False)]
        for canvas in canvases:
            draw(canvas)
        return Panel(title, note, *(canvas.chart() for canvas in canvases))

    def cost(own: PeriodFigures) -> tuple[Figure, Interval, Figure]:
        return own["cost"]["per_row"], own["cost"]["per_row_interval"], own["expected"]["cost"]["per_row"]

    def rate(canvas: TimeChart, name: str) -> None:
        def read(own: PeriodFigures) -> tuple[Figure, Interval, Figure]:
            return own["rates"][name], own["rate_intervals"][name], own["expected"]["rates"][name]

        _beside(canvas, axis, facts.steps, read)
        canvas.axes.set_ylim(-0.03, 1.03)

    note = "Where realised stays above expected, the model's probabilities no longer hold."
    if any(step.figures["cases"]["never_let_through"] for step in facts.steps):
        note = "Only expected includes the cases that had no chance of being let through, so the two may differ."
    yield panel("Cost per case", note, "Cost", lambda canvas: _beside(canvas, axis, facts.steps, cost))
    if name := headline_rate(facts.subject):
        title = rate_title(facts.subject)
        yield panel(title, "", "Share", partial(rate, name=name), "y")
    if any(own.figures["enough_rows"] for own in facts.drift.values()):
        note = "How far the cases are from those of training, by the population stability index. It needs no outcomes."
        yield panel("Drift", note, "Index", lambda canvas: _drift(canvas, axis, facts))
    note = f"The first and last {facts.by} may be only part of one."
    yield panel("Cases, and what is known of them", note, "Cases", lambda canvas: _cases(canvas, axis, facts.steps))


def headline_rate(account: Account) -> str | None:
    return next((name for name in ("recall", "accuracy") if name in account.figures["rates"]), None)


def rate_title(account: Account) -> str:
    model = account.model
    return f"Share of {named(model, model.classes[1])} caught" if model.policy.costs.two_way else "Accuracy"


def calibration(account: Account, recent: Account | None) -> Chart:
    canvas, top = Canvas("Predicted probability", "Observed rate", shares="xy"), 0.0
    for own, name, shade in ((account, "All", colour(0)), (recent, "Recent", colour(1))):
        if own and own.bands:
            predicted = np.array([band["predicted"] for band in own.bands])
            observed = np.array([band["observed"] for band in own.bands])
            low, high = np.array([band["observed_interval"] for band in own.bands]).T
            canvas.line(predicted, observed, shade, f"{name} cases", marker="o", markersize=4, linewidth=1.2)
            canvas.axes.vlines(predicted, low, high, color=shade, alpha=0.35, linewidth=2.5)
            top = max(top, predicted.max(), observed.max())
    canvas.guide([0, top], [0, top], "As predicted")
    return canvas.chart()


def _beside(canvas: TimeChart, axis: Axis, steps: Sequence[PeriodFacts], read: Reading) -> None:
    x = np.array([axis.middle(step.start) for step in steps])
    readings = [read(step.figures) for step in steps]
    shown = np.array([not step.withheld for step in steps])
    if shown.any():
        realised = np.array([value for value, _, _ in readings], float)[shown]
        low, high = np.array([spread or (None, None) for _, spread, _ in readings], float)[shown].T
        canvas.axes.vlines(x[shown], low, high, color=colour(0), alpha=0.35, linewidth=3)
        canvas.axes.plot(x[shown], realised, "o", color=colour(0), markersize=4.5, zorder=3)
        canvas.key("Realised, with its 95% interval", colour(0), "dot")
    _series(canvas, x, [expected for _, _, expected in readings], colour(1), "Expected by the model")
    for early, (name, shade) in _SHADES.items():
        places = [
            at
            for at, step in zip(x, steps, strict=True)
            if step.withheld and early == (step.withheld is Withheld.YOUNG)
        ]
        for at in places:
            canvas.axes.axvspan(at - 0.5, at + 0.5, color=shade, linewidth=0.3, zorder=0)
        canvas.key(name if places else "", shade, "band")
    _from_zero(canvas)


def _series(
    canvas: TimeChart, x: Sequence[float] | np.ndarray, values: Sequence[Figure], shade: str, name: str
) -> None:
    """The line breaks where a period has no cases."""
    breaks = np.flatnonzero(np.diff(x) > 1.5) + 1
    xs, ys = (np.insert(np.array(each, float), breaks, np.nan) for each in (x, values))
    canvas.line(xs, ys, shade, name, marker="_" if len(x) > 1 else "D", markersize=5)


def _from_zero(canvas: TimeChart) -> None:
    low, high = canvas.axes.get_ylim()
    canvas.axes.set_ylim(0 if canvas.axes.dataLim.y0 >= 0 else low, max(high + 0.04 * abs(high), 0))


def _drift(canvas: TimeChart, axis: Axis, facts: Facts) -> None:
    judged = {axis.middle(start): own.figures for start, own in facts.drift.items() if own.figures["enough_rows"]}
    furthest = {x: max(feature["psi"] or 0 for feature in own["features"].values()) for x, own in judged.items()}
    _series(canvas, list(judged), list(furthest.values()), colour(4), "The feature that moved most")
    _series(canvas, list(judged), [own["score"]["psi"] for own in judged.values()], colour(2), "The score")
    canvas.guide([0, axis.length], [LEAST_PSI] * 2, "Large enough to matter")
    flagged = [(x, furthest[x]) for x, own in judged.items() if own["drifted"]]
    flagged += [(x, own["score"]["psi"] or 0) for x, own in judged.items() if own["score"]["drifted"]]
    if flagged:
        canvas.axes.plot(*np.array(flagged).T, "o", color=ACCENT, markersize=4.5, zorder=3)
        canvas.key("Drifted: more than chance", ACCENT, "dot")
    _from_zero(canvas)


def _cases(canvas: TimeChart, axis: Axis, steps: Sequence[PeriodFacts]) -> None:
    x, counts = [axis.middle(step.start) for step in steps], [step.figures["cases"] for step in steps]
    assumed = np.array([own["assumed"] for own in counts])
    kinds = (
        ("Outcome reported", colour(0), np.array([step.figures["rows"] for step in steps]) - assumed),
        ("Outcome assumed", "#7fa9d6", assumed),
        ("Turned away; explored cases stand for them", "#9ccfc0", [own["not_explored"] for own in counts]),
        ("No chance of being let through", GUIDE, [own["never_let_through"] for own in counts]),
        ("Outcome missing", colour(1), [own["awaited"] for own in counts]),
        ("Too early", "#cfd5dc", [own["young"] for own in counts]),
    )
    below = np.zeros(len(steps))
    canvas.axes.locator_params("y", integer=True)
    for name, shade, heights in kinds:
        if np.any(heights):
            canvas.axes.bar(x, heights, min(0.8, axis.length / 8), below, color=shade)
            canvas.key(name, shade, "band")
            below = below + heights
