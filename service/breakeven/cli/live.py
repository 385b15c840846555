"""`breakeven live`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import Copyable, print_json, print_table, say
from breakeven.cli.monitoring import Log, Since, Until
from breakeven.cli.waiting import showing_progress
from breakeven.report.wording import between, counted, figure, fixed, percent, review_notes

if TYPE_CHECKING:
    from breakeven.monitoring.live.calendar import PeriodLength
    from breakeven.monitoring.live.figures import ActualTotals, ApprovedBand, LiveMetrics, PeriodFigures

app = Typer()

_SEGMENTS_SHOWN = 15


@app.command()
def live(
    log: Log,
    name: options.Name = None,
    version: Annotated[int | None, Option(min=1, metavar="N", help="Show only this version's cases.")] = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[str | None, Option(metavar="hour|day|week|month", help="Add the figures of each period.")] = None,
    segment: Annotated[
        str | None, Option(metavar="COL", help="Add the commonest and the costliest values of a logged field.")
    ] = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Show what the logged decisions have cost, and what needs attention."""
    with showing_progress("Reading the log"):
        from breakeven.monitoring.live.metrics import live

        length = cast("PeriodLength", by)
        figures = live(
            log, name, version=version, since=since, until=until, by=length, segment=segment, registry=registry
        )
    if as_json:
        print_json(figures)
        return
    _show_facts(figures, version)
    _show_approved(figures)
    if figures["decisions"]:
        _show_estimates(figures)
    if periods := figures.get("periods"):
        say("")
        headers = ("from", "", "cases", "with outcome", "cost", "forecast", "approved: observed", "predicted")
        print_table(headers, map(_period_row, periods), text_columns=2)
    if segments := figures.get("segments"):
        say("")
        _print_totals(
            segment or "",
            (("(missing)" if row["value"] is None else row["value"], row) for row in segments[:_SEGMENTS_SHOWN]),
        )
        if len(segments) > _SEGMENTS_SHOWN:
            say(f"These are the {_SEGMENTS_SHOWN} costliest. --json has more, and the commonest.")
    say(*(f"Note: {note['message']}." for note in figures["warnings"] if note["code"].endswith("_versions")))


def _show_facts(figures: "LiveMetrics", version: int | None) -> None:
    actual, subject = figures["actual"], figures["model"] + f" version {version}" * bool(version)
    assumed = f" ({actual['assumed']:,} of them assumed)" * bool(actual["assumed"])
    withdrawn = f" {actual['withdrawn']:,} were withdrawn." * bool(actual["withdrawn"])
    say(
        f"{subject}: {actual['cases']:,} cases. {actual['with_outcome']:,} have an outcome{assumed}, "
        f"and have cost {figure(actual['cost'])}.{withdrawn}"
    )
    for finding in figures["findings"]:
        say(
            f"{'To do' if finding['urgent'] else 'Note'}: {finding['message']}",
            *filter(None, [finding["command"] and Copyable(f"  {finding['command']}")]),
        )
    if actual["cases"]:
        say("")
        names = {action: action for action in actual["by_action"]}
        if "tp" in figures["confusion_matrix"]:
            approving, labels = str(figures["favourable"]), map(str, figures["confusion_matrix"]["labels"])
            names |= {label: f"{'approved' if label == approving else 'declined'} ({label})" for label in labels}
        _print_totals("action taken", ((names[action], totals) for action, totals in actual["by_action"].items()))
    if to_come := actual["young"] + actual["awaited"]:
        say(f"The forecast also covers {counted(to_come, 'case')} whose outcome is still to come.")
    if unobserved := actual["unobserved_cost"]:
        say(f"Declines with no outcome are in neither column. The model expects them to cost {figure(unobserved)}.")
    say(*review_notes(actual["reviews"]))


def _print_totals(header: str, rows: Iterable[tuple[object, "ActualTotals"]]) -> None:
    cells = (
        (name, *(fixed(number, 0) for number in (row["cases"], row["with_outcome"], row["positives"])), *_costs(row))
        for name, row in rows
    )
    print_table((header, "cases", "with outcome", "positives", "cost", "forecast"), cells)


def _costs(totals: "ActualTotals") -> tuple[str, str]:
    return figure(totals["cost"]), figure(totals["expected_cost"])


def _show_approved(figures: "LiveMetrics") -> None:
    from breakeven.log.replies import WITHHELD_BECAUSE

    if not (approved := figures["approved"]) or not approved["cases"]:
        return
    if approved["withheld"]:
        say("", f"The rate among approved cases is withheld: {WITHHELD_BECAUSE[approved['withheld']]}.")
        return
    ranking = "" if approved["auc"] is None else f" Their AUC is {approved['auc']:.3f}."
    say(
        "",
        f"Of {approved['rows']:,} mature approved cases, {percent(approved['observed_rate'])} were positive "
        f"({between(approved['observed_rate_interval'], percent)}), against {percent(approved['predicted_rate'])} "
        f"predicted.{ranking}",
    )
    if grades := [_grade_row(name, band) for name, band in (approved["by_grade"] or {}).items() if band["cases"]]:
        print_table(("grade", "with outcome", "observed", "95% interval", "predicted"), grades)


def _grade_row(name: str, band: "ApprovedBand") -> tuple[str, ...]:
    observed = percent(band["observed_rate"]), between(band["observed_rate_interval"], percent)
    return name, f"{band['rows']:,}", *observed, percent(band["predicted_rate"])


def _show_estimates(figures: "LiveMetrics") -> None:
    """Print what the policy is estimated to cost, declines included, or why that is withheld."""
    from breakeven.log.replies import WITHHELD_BECAUSE

    say("")
    expected, cost = figures["expected"], figures["cost"]
    if figures["withheld"]:
        say(f"The estimate of what the policy saves is withheld: {WITHHELD_BECAUSE[figures['withheld']]}.")
    else:
        say(f"Estimates for the fitted model of version {figures['version']}, from {figures['rows']:,} mature cases:")
        rows = [
            ("cost per case", figure, cost["per_row"], cost["per_row_interval"], figures["forecast_per_row"]),
            ("savings", percent, cost["savings"], cost["savings_interval"], expected["cost"]["savings"]),
        ]
        for name in (name for name in ("recall", "precision", "false_positive_rate") if name in figures["rates"]):
            estimate = figures["rates"][name], figures["rate_intervals"][name]
            rows.append((name.replace("_", " "), percent, *estimate, expected["rates"][name]))
        cells = (
            (name, show(value), between(spread, show), show(forecast)) for name, show, value, spread, forecast in rows
        )
        print_table(("", "estimate", "95% interval", "expected"), cells)
        if excluded := figures["cases"]["never_let_through"]:
            say(f"They leave out {excluded:,} cases that had no chance of being approved.")
    for verb, totals in (("Exploring", figures["exploration"]), ("Overriding", figures["overrides"])):
        if totals["cases"]:
            known = f" On the {totals['labelled']:,} mature ones with an outcome, it added {figure(totals['cost'])}."
            cases, expected_cost = counted(totals["cases"], "case"), figure(totals["expected_cost"])
            say(f"{verb} {cases} is expected to add {expected_cost} to the cost." + known * bool(totals["labelled"]))


def _period_row(period: "PeriodFigures") -> tuple[str, ...]:
    actual, approved = period["actual"], period["approved"]
    rates = (percent(approved[rate] if approved else None) for rate in ("observed_rate", "predicted_rate"))
    counts = f"{actual['cases']:,}", f"{actual['with_outcome']:,}"
    return period["start"], "partial" * period["partial"], *counts, *_costs(actual), *rates
