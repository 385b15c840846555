"""`breakeven live`."""

from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.monitoring import Log, Since, Until
from breakeven.evaluation.figures import Interval
from breakeven.report.wording import UNDEFINED, between, figure, percent

if TYPE_CHECKING:
    from breakeven.monitoring.live.figures import LiveMetrics, PeriodFigures, PeriodLength

app = Typer()


@app.command()
def live(
    log: Log,
    name: options.Name = None,
    version: options.Version = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[str | None, Option(metavar="day|week|month", help="Add figures by period, across versions.")] = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Show the realised cost of the logged decisions beside their expected cost."""
    from breakeven.monitoring.live.metrics import live

    figures = live(log, name, version=version, since=since, until=until, by=cast("PeriodLength", by), registry=registry)
    (print_json if as_json else _show_live)(figures)


def _show_live(figures: "LiveMetrics") -> None:
    counts = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in figures["cases"].items() if count)
    say(
        f"{figures['model']} version {figures['version']}: {figures['decisions']:,} cases, of which "
        f"{figures['rows']:,} have an outcome that counts{counts and f' ({counts})'}.",
        "",
    )
    expected, cost = figures["expected"], figures["cost"]
    rows = [
        ("cost per case", "cost", figure, cost["per_row"], cost["per_row_interval"], expected["cost"]["per_row"]),
        ("savings", "cost", percent, cost["savings"], cost["savings_interval"], expected["cost"]["savings"]),
    ]
    for name in (name for name in ("recall", "precision", "false_positive_rate") if name in figures["rates"]):
        realised = figures["rates"][name], figures["rate_intervals"][name]
        rows.append((name.replace("_", " "), f"rates.{name}", percent, *realised, expected["rates"][name]))
    cells = (
        (row, *_figure_cells(figures, key, show, value, spread), show(forecast))
        for row, key, show, value, spread, forecast in rows
    )
    print_table(("", "realised", "95% interval", "expected"), cells)
    for verb, totals in (("Exploring", figures["exploration"]), ("Overriding", figures["overrides"])):
        if totals["cases"]:
            known = f"{figure(totals['cost'])} on the {totals['labelled']:,} with an outcome"
            forecast = figure(totals["expected_cost"])
            say(f"{verb} {totals['cases']:,} cases has cost {known}; {forecast} is expected of all.")
    for column, audit in figures.get("audit", {}).items():
        adverse = [group["group"] for group in audit["groups"] if group.get("adverse")]
        say(f"Audit by {column}: adverse impact on {', '.join(adverse) or 'no group'}.")
    if periods := figures.get("periods"):
        say("")
        headers = ("from", "versions", "cases", "counted", "cost per case", "95% interval", "expected")
        print_table(headers, map(_period_row, periods), text_columns=2)
    say(*(f"Note: {warning['message']}." for warning in figures["warnings"]))
    if figures["biased"] and "recall" in figures["rates"] and not figures["exploration"]["cases"]:
        say("If the declined cases never get an outcome, `breakeven policy --explore` approves a few at random.")


def _period_row(period: "PeriodFigures") -> tuple[str, ...]:
    cost = _figure_cells(period, "cost", figure, period["cost"]["per_row"], period["cost"]["per_row_interval"])
    counts = f"{period['decisions']:,}", f"{period['rows']:,}"
    versions = ", ".join(map(str, period["versions"]))
    return period["start"], versions, *counts, *cost, figure(period["expected"]["cost"]["per_row"])


def _figure_cells(
    figures: "LiveMetrics | PeriodFigures", key: str, show: Any, value: float | None, spread: Interval
) -> tuple[str, str]:
    """Format a realised figure and its interval, or withhold both if the figure named `key` is biased."""
    return ("withheld", UNDEFINED) if key in figures["biased"] else (show(value), between(spread, show))
