"""The live report's charts. A withheld figure is not drawn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from breakeven.cancellation import checkpoint
from breakeven.evaluation.figures import Figure, Interval
from breakeven.log.replies import Withheld
from breakeven.monitoring.drift import LEAST_PSI
from breakeven.monitoring.live.figures import ApprovedRates, BandEdges, LiveMetrics
from breakeven.report.canvas import ACCENT, GUIDE, Canvas, Chart, colour
from breakeven.report.live.facts import Facts
from breakeven.report.live.timeline import Axis, TimeChart
from breakeven.report.live.wording import positive_class
from breakeven.report.wording import between, percent

PALE = "#a9c4e3"


class Panel(NamedTuple):
    """A titled time chart, drawn once for wide screens and once for phones."""

    title: str
    note: str
    wide: Chart
    narrow: Chart


class Reading(NamedTuple):
    """A measured figure with its interval, and what the model predicted of it."""

    value: Figure
    interval: Interval
    predicted: Figure


class Band(NamedTuple):
    """A grade or a range of probability, with the number of its cases that have an outcome."""

    name: str
    rows: int
    reading: Reading
    withheld: Withheld | None = None


def bands(figures: LiveMetrics) -> list[Band]:
    """Return the bands that have cases: those of the approved ones, or with more than two classes those of all."""
    if (approved := figures["approved"]) is None:
        return [
            Band(_range_of(band), band["rows"], Reading(band["observed"], band["observed_interval"], band["predicted"]))
            for band in figures["bands"]
            if band["rows"] and not figures["withheld"]
        ]
    named = [*(approved["by_grade"] or {}).items(), *((_range_of(band), band) for band in approved["by_decile"] or ())]
    return [
        Band(name, band["rows"], _approved_reading(band), band["withheld"])
        for name, band in named
        if band["cases"] and not approved["withheld"]
    ]


def _range_of(band: BandEdges) -> str:
    return between([band["from"], band["to"]], percent)


def _approved_reading(rates: ApprovedRates) -> Reading:
    return Reading(rates["observed_rate"], rates["observed_rate_interval"], rates["predicted_rate"])


def panels(facts: Facts, axis: Axis) -> Iterator[Panel]:
    """Yield the live report's charts over time: cost, the approved cases' rate, the estimate, drift and cases."""

    def panel(title: str, note: str, label: str, draw: Callable[[TimeChart], None], shares: str = "") -> Panel:
        checkpoint()
        canvases = [TimeChart(axis, label, wide=wide, shares=shares) for wide in (True, False)]
        for canvas in canvases:
            draw(canvas)
            low, high = canvas.axes.get_ylim()
            canvas.axes.set_ylim(0 if canvas.axes.dataLim.y0 >= 0 else low, max(high + 0.04 * abs(high), 0))
        return Panel(title, note, *(canvas.chart() for canvas in canvases))

    periods = {axis.middle(start): period for start, period in facts.periods.items()}
    yield panel(
        "Cost", "What the cases with an outcome have cost.", "Cost", lambda canvas: _draw_cost(canvas, axis, facts)
    )
    rates = {
        x: _approved_reading(approved)
        for x, period in periods.items()
        if (approved := period["approved"]) and approved["observed_rate"] is not None
    }
    if rates:
        title = f"Share of {positive_class(facts.model)} among the approved"
        note = "Of the mature cases that the policy approved."
        yield panel(title, note, "Share", lambda canvas: _draw_readings(canvas, rates, "Observed"), "y")
    estimates = {
        x: Reading(period["cost"]["per_row"], period["cost"]["per_row_interval"], period["forecast_per_row"])
        for x, period in periods.items()
        if not period["withheld"]
    }
    if estimates:
        title, note = "Estimated cost per case", "Of the policy's own choices, where the outcomes support an estimate."
        yield panel(title, note, "Cost", lambda canvas: _draw_readings(canvas, estimates, "Estimated"))
    if any(drift["enough_rows"] for drift in facts.drift_by_period.values()):
        note = (
            f"The population stability index against training, for the fitted model of version {facts.model.version}."
        )
        yield panel("Drift", note, "Index", lambda canvas: _draw_drift(canvas, axis, facts))
    yield panel("Cases, and what is known of them", "", "Cases", lambda canvas: _draw_cases(canvas, axis, facts))


def calibration(readings: Sequence[Reading]) -> Chart:
    """Chart observed against predicted rates, with a point for each band."""
    canvas = Canvas("Predicted probability", "Observed rate", shares="xy")
    predicted = np.array([reading.predicted for reading in readings])
    observed = np.array([reading.value for reading in readings])
    canvas.line(predicted, observed, colour(0), "Observed", marker="o", markersize=4, linewidth=1.2)
    low, high = np.array([reading.interval for reading in readings]).T
    canvas.axes.vlines(predicted, low, high, color=colour(0), alpha=0.35, linewidth=2.5)
    top = max(predicted.max(), observed.max())
    canvas.dashed_line([0, top], [0, top], "As predicted")
    return canvas.chart()


def _draw_cost(canvas: TimeChart, axis: Axis, facts: Facts) -> None:
    for partial, name, shade in ((False, "Cost", colour(0)), (True, "Cost so far, in a partial period", PALE)):
        costs = {
            start: period["actual"]["cost"] for start, period in facts.periods.items() if period["partial"] == partial
        }
        _draw_bars(canvas, axis, costs, shade, name)
    expected = {axis.middle(start): period["actual"]["expected_cost"] for start, period in facts.periods.items()}
    _draw_series(canvas, expected, colour(1), "Forecast, with the outcomes still to come")


def _draw_readings(canvas: TimeChart, readings: Mapping[float, Reading], name: str) -> None:
    """Draw each period's figure and interval beside the predicted figure."""
    x, values = list(readings), [reading.value for reading in readings.values()]
    low, high = np.array([reading.interval or (None, None) for reading in readings.values()], float).T
    canvas.axes.vlines(x, low, high, color=colour(0), alpha=0.35, linewidth=3)
    canvas.axes.plot(x, np.array(values, float), "o", color=colour(0), markersize=4.5, zorder=3)
    canvas.add_to_legend(f"{name}, with its 95% interval", colour(0), "dot")
    _draw_series(
        canvas, {at: reading.predicted for at, reading in readings.items()}, colour(1), "Predicted by the model"
    )


def _draw_series(canvas: TimeChart, values: Mapping[float, Figure], shade: str, name: str) -> None:
    """Draw a line through the periods' values, with a break wherever a period has none."""
    breaks = np.flatnonzero(np.diff(list(values)) > 1.5) + 1
    xs, ys = (np.insert(np.array(list(series), float), breaks, np.nan) for series in (values, values.values()))
    canvas.line(xs, ys, shade, name, marker="_" if len(values) > 1 else "D", markersize=5)


def _draw_bars(
    canvas: TimeChart,
    axis: Axis,
    heights: Mapping[int, float],
    shade: str,
    name: str,
    below: Sequence[float] | float = 0,
) -> None:
    if any(heights.values()):
        canvas.axes.bar(
            list(map(axis.middle, heights)), list(heights.values()), min(0.8, axis.length / 8), below, color=shade
        )
        canvas.add_to_legend(name, shade, "band")


def _draw_drift(canvas: TimeChart, axis: Axis, facts: Facts) -> None:
    judged = {axis.middle(start): drift for start, drift in facts.drift_by_period.items() if drift["enough_rows"]}
    furthest = {x: max(feature["psi"] or 0 for feature in drift["features"].values()) for x, drift in judged.items()}
    _draw_series(canvas, furthest, colour(4), "The feature that moved most")
    _draw_series(canvas, {x: drift["score"]["psi"] for x, drift in judged.items()}, colour(2), "The score")
    canvas.dashed_line([0, axis.length], [LEAST_PSI] * 2, "Large enough to matter")
    flagged = [(x, furthest[x]) for x, drift in judged.items() if drift["drifted"]]
    flagged += [(x, drift["score"]["psi"] or 0) for x, drift in judged.items() if drift["score"]["drifted"]]
    if flagged:
        canvas.axes.plot(*np.array(flagged).T, "o", color=ACCENT, markersize=4.5, zorder=3)
        canvas.add_to_legend("Drifted: more than chance", ACCENT, "dot")


def _draw_cases(canvas: TimeChart, axis: Axis, facts: Facts) -> None:
    cases, known, assumed, awaited, withdrawn = (
        np.array([period["actual"][name] for period in facts.periods.values()])
        for name in ("cases", "with_outcome", "assumed", "awaited", "withdrawn")
    )
    kinds = (
        ("Outcome reported", colour(0), known - assumed),
        ("Outcome assumed", PALE, assumed),
        ("Outcome missing", colour(1), awaited),
        ("Withdrawn", GUIDE, withdrawn),
        ("No outcome due: too early, or declined", "#cfd5dc", cases - known - awaited - withdrawn),
    )
    below = np.zeros(len(cases))
    canvas.axes.locator_params("y", integer=True)
    for name, shade, heights in kinds:
        _draw_bars(canvas, axis, dict(zip(facts.periods, heights, strict=True)), shade, name, below.tolist())
        below += heights
