"""`breakeven compare`."""

import os
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.monitoring import Since, Until
from breakeven.options.declaration import declared
from breakeven.options.terms import Terms
from breakeven.report.wording import between, figure, percent

if TYPE_CHECKING:
    from breakeven.comparison.pairs import Comparison
    from breakeven.comparison.replay import Replay

app = Typer()

Rows = Annotated[str | None, Argument(metavar="[DATA]", help="A table of labelled rows.", show_default=False)]
Cases = Annotated[
    str | None, Option("--log", metavar="PATH_OR_URL", help="The decision log. Without DATA, also BREAKEVEN_LOG.")
]

_EXAMPLES_SHOWN = 5
# Each version keeps its own limits and rules.
_BEYOND_COSTS = [own.name for own in declared(Terms) if not own.name.startswith("cost")]


@app.command()
@options.with_terms("weight", "prevalence", "label_delay", without=_BEYOND_COSTS)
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
    from breakeven.comparison.compare import compare

    result = compare(
        data,
        name,
        log=log_unless(data, log),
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
    (print_json if as_json else show_comparison)(result)


def log_unless(data: str | None, log: str | None) -> str | None:
    """A variable that is set for a server must not change what a command on a table does."""
    return log or (None if data else os.environ.get("BREAKEVEN_LOG"))


def show_comparison(result: "Comparison") -> None:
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
