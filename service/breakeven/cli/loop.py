"""`breakeven live`, `compare` and `retrain`."""

import os
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, progress_display, say
from breakeven.cli.monitoring import Log, Since, Until
from breakeven.decisions.figures import Interval
from breakeven.report.wording import UNDEFINED, between, figure, percent

if TYPE_CHECKING:
    from breakeven.analysis.pairs import Comparison
    from breakeven.analysis.replay import Replay
    from breakeven.monitoring.live.figures import Every, LiveMetrics, PeriodFigures

app = Typer()

Rows = Annotated[str | None, Argument(metavar="[DATA]", help="A table of labelled rows.", show_default=False)]
Cases = Annotated[
    str | None, Option("--log", metavar="PATH_OR_URL", help="The decision log. Without DATA, also BREAKEVEN_LOG.")
]

_EXAMPLES_SHOWN = 5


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
    """Say what the logged decisions have cost, beside what was expected of them."""
    from breakeven.monitoring.live.metrics import live

    figures = live(log, name, version=version, since=since, until=until, by=cast("Every", by), registry=registry)
    (print_json if as_json else _show_live)(figures)


@app.command()
@options.with_terms("weight", "prevalence", "label_delay")
@options.with_reading
def compare(
    *,
    data: Rows = None,
    log: Cases = None,
    name: options.Name = None,
    baseline: Annotated[int | None, Option(min=1, metavar="N", help="By default, the live version.")] = None,
    candidate: Annotated[int | None, Option(min=1, metavar="N", help="By default, the newest version.")] = None,
    baseline_score: Annotated[
        str | None, Option(metavar="COL", help="Your present score or grades, as the baseline at the same flag rate.")
    ] = None,
    baseline_order: Annotated[str | None, Option(metavar="A,B,C", help="Its grades, from the safest.")] = None,
    high_is_good: Annotated[
        bool | None, Option("--high-is-good/--high-is-bad", help="Which way it points; by default, as it ranks.")
    ] = None,
    missing: Annotated[list[str] | None, Option(metavar="VALUE", help="Its code for no score. Repeatable.")] = None,
    since: Since = None,
    until: Until = None,
    target: Annotated[str | None, Option(metavar="COL", help="The labels; by default as in training.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Rows that share a value are not independent.")] = None,
    terms: options.Given,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Run two versions on the same rows or logged cases, and give the difference in cost with its interval."""
    from breakeven.analysis.compare import compare

    result = compare(
        data,
        name,
        log=_log_unless(data, log),
        since=since,
        until=until,
        baseline=baseline,
        candidate=candidate,
        baseline_score=baseline_score,
        baseline_order=baseline_order,
        high_is_good=high_is_good,
        missing=missing,
        target=target,
        group=group,
        reading=reading,
        registry=registry,
        **terms,
    )
    (print_json if as_json else _show_comparison)(result)


@app.command()
def retrain(
    data: Rows = None,
    log: Cases = None,
    name: options.Name = None,
    since: Since = None,
    until: Until = None,
    calibration_only: Annotated[
        bool, Option("--calibration-only", help="Keep the fitted model, and calibrate it again.")
    ] = False,
    promote: Annotated[bool, Option("--promote", help="Make the new version live, if it is the cheaper.")] = False,
    force: options.Force = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Train as the live version was trained, on new cases, and compare the two on cases that neither learned from."""
    with progress_display() as progress:
        progress("Loading the fitting libraries", 0, 1)
        from breakeven.retraining.retrain import retrain

        result = retrain(
            data,
            name,
            log=_log_unless(data, log),
            since=since,
            until=until,
            calibration_only=calibration_only,
            promote=promote,
            force=bool(force),
            registry=registry,
            progress=progress,
        )
    model, record = result.model, result.model.provenance
    if as_json:
        rows = {"training_rows": record.training_rows, "test_rows": record.test_rows, "remarks": record.remarks}
        print_json({**model.named(), "promoted": result.promoted, **rows, "comparison": result.comparison})
        return
    say(f"Version {model.version} ({record.chosen}) learned from {record.training_rows:,} cases.")
    say(*(f"Note: {remark}." for remark in record.remarks), "")
    _show_comparison(result.comparison)
    standing = f"is stored, and version {result.comparison['baseline']['version']} stays live"
    if result.comparison["cheaper"] == "candidate":
        standing += f". To release it: breakeven promote --name {model.name} --version {model.version}"
    elif promote:
        standing += ", since the comparison does not show the new one to be cheaper"
    say("", f"{model.name} version {model.version} {'is live' if result.promoted else standing}.")


def _log_unless(data: str | None, log: str | None) -> str | None:
    """A variable that is set for a server must not change what a command on a table does."""
    return log or (None if data else os.environ.get("BREAKEVEN_LOG"))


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
    print_table(
        ("", "realised", "95% interval", "expected"),
        ((row, *_shown(figures, key, show, value, spread), show(due)) for row, key, show, value, spread, due in rows),
    )
    for verb, own in (("Exploring", figures["exploration"]), ("Overriding", figures["overrides"])):
        if own["cases"]:
            known = f"{figure(own['cost'])} on the {own['labelled']:,} with an outcome"
            say(f"{verb} {own['cases']:,} cases has cost {known}; {figure(own['expected_cost'])} is expected of all.")
    for column, audit in figures.get("audit", {}).items():
        adverse = [group["group"] for group in audit["groups"] if group.get("adverse")]
        say(f"Audit by {column}: adverse impact on {', '.join(adverse) or 'no group'}.")
    if periods := figures.get("periods"):
        say("")
        print_table(
            ("from", "versions", "cases", "counted", "cost per case", "95% interval", "expected"),
            map(_line, periods),
            2,
        )
    say(*(f"Note: {warning['message']}." for warning in figures["warnings"]))
    if figures["biased"] and "recall" in figures["rates"] and not figures["exploration"]["cases"]:
        say("If the cases turned away never get an outcome, `breakeven policy --explore` lets a few of them through.")


def _line(period: "PeriodFigures") -> tuple[str, ...]:
    cost = _shown(period, "cost", figure, period["cost"]["per_row"], period["cost"]["per_row_interval"])
    counts = f"{period['decisions']:,}", f"{period['rows']:,}"
    versions = ", ".join(map(str, period["versions"]))
    return period["start"], versions, *counts, *cost, figure(period["expected"]["cost"]["per_row"])


def _shown(
    figures: "LiveMetrics | PeriodFigures", key: str, show: Any, value: float | None, spread: Interval
) -> tuple[str, str]:
    return ("withheld", UNDEFINED) if key in figures["biased"] else (show(value), between(spread, show))


def _show_comparison(result: "Comparison") -> None:
    if "moves" in result:
        _show_moves(cast("Replay", result))
    else:
        say(f"{result['model']} on {result['rows']:,} rows, of which {result['changed']:,} are decided differently", "")
    remarks = [f"Note: {remark}." for remark in result["remarks"]]
    if result["withheld"]:
        say(f"No winner can be named: {result['withheld']}.", *remarks)
        return
    rows = [
        [
            f"{side.get('score', side['version'])} ({name})",
            figure(side["threshold"]),
            figure(side["cost"]["per_row"]),
            percent(side["cost"]["savings"]),
            figure(side["auc"], 3),
            figure(side["log_loss"]),
        ]
        for name, side in (("baseline", result["baseline"]), ("candidate", result["candidate"]))
    ]
    print_table(("version", "threshold", "cost per row", "savings", "AUC", "log loss"), rows)
    _show_swaps(result)
    difference, cheaper = result["difference"], result["cheaper"]
    winner = cheaper and result[cheaper].get("score", f"Version {result[cheaper]['version']}")
    say(
        "",
        f"Candidate less baseline: {figure(difference['per_row'])} per row "
        f"(95% interval {between(difference['per_row_interval'])}).",
        f"{winner} is cheaper." if cheaper else "These rows cannot tell the two apart.",
        *remarks,
    )


def _show_swaps(result: "Comparison") -> None:
    sets = {"candidate (swap-in)": result["swap_in"], "baseline (swap-out)": result["swap_out"]}
    rows = [
        (
            *(name, f"{own['rows']:,}", percent(own["share"]), percent(own["bad_rate"])),
            *(between(own["bad_rate_interval"], percent), f"{own['difference']:+z,.2f}"),
        )
        for name, own in sets.items()
        if own and result["changed"]
    ]
    if rows:
        say("")
        print_table(("let through only by the", "rows", "share", "bad rate", "95% interval", "change in cost"), rows)


def _show_moves(result: "Replay") -> None:
    say(f"{result['model']} on {result['cases']:,} cases, of which {result['changed']:,} are decided differently")
    for move in result["moves"]:
        ends = move["baseline"], move["candidate"]
        ids = [
            own["id"] or own["decision_id"] for own in result["examples"] if (own["baseline"], own["candidate"]) == ends
        ]
        say(
            f"  {ends[0]} becomes {ends[1]}: {move['cases']:,}"
            + f", such as {', '.join(ids[:_EXAMPLES_SHOWN])}" * bool(ids)
        )
    say("", f"On the {result['rows']:,} that have an outcome and that neither learned from:")
