"""`breakeven compare`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say, table
from breakeven.cli.monitoring import Since, Until
from breakeven.cli.waiting import showing_progress
from breakeven.options.declaration import declared
from breakeven.options.terms import Terms
from breakeven.report.wording import between, figure, fixed, p_value, percent

if TYPE_CHECKING:
    from breakeven.comparison.pairs import Comparison
    from breakeven.comparison.replay import Replay

app = Typer()

OptionalData = Annotated[str | None, Argument(metavar="[DATA]", help="A table of labelled rows.", show_default=False)]
OptionalLog = Annotated[
    str | None, Option("--log", metavar="PATH_OR_URL", help="The decision log. Without DATA, also BREAKEVEN_LOG.")
]

_EXAMPLES_SHOWN = 5
# Each version keeps its own limits and rules.
_BEYOND_COSTS = [term.name for term in declared(Terms) if not term.name.startswith("cost")]


@app.command()
@options.with_terms("weight", "prevalence", "label_delay", without=_BEYOND_COSTS)
@options.with_reading
def compare(
    *,
    data: OptionalData = None,
    log: OptionalLog = None,
    name: options.Name = None,
    baseline: Annotated[
        int | None, Option(min=1, metavar="N", help="Version to beat; by default the live one.")
    ] = None,
    candidate: Annotated[int | None, Option(min=1, metavar="N", help="Version to try; by default the newest.")] = None,
    baseline_score: Annotated[
        str | None, Option(metavar="COL", help="Column of scores or grades to use as baseline, at equal flag rate.")
    ] = None,
    baseline_order: Annotated[str | None, Option(metavar="A,B,C", help="The baseline's grades, safest first.")] = None,
    high_is_good: options.HighIsGood = None,
    missing: Annotated[list[str] | None, Option(metavar="VALUE", help="Code for a missing score. Repeatable.")] = None,
    since: Since = None,
    until: Until = None,
    as_of: options.AsOf = None,
    earlier: options.Earlier = None,
    target: Annotated[str | None, Option(metavar="COL", help="Column of labels; by default as in training.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Column of groups whose rows are not independent.")] = None,
    terms: options.Given,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Run two versions on the same rows or logged cases, and give the difference in cost with its interval."""
    with showing_progress("Comparing"):
        from breakeven.comparison.compare import compare

        result = compare(
            data,
            name,
            log=chosen_log(data, log),
            since=since,
            until=until,
            as_of=as_of,
            earlier=earlier,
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
    if as_json:
        print_json(result)
    else:
        say(*comparison_figures(result), "", *verdict(result), *(f"Note: {remark}." for remark in result["remarks"]))


def chosen_log(data: str | None, log: str | None) -> str | None:
    """Return --log, or else BREAKEVEN_LOG if there is no table: a server's variable must not affect a table's run."""
    return log or (None if data else os.environ.get("BREAKEVEN_LOG"))


def comparison_figures(result: "Comparison") -> Iterator[str]:
    if "moves" in result:
        yield from _changed_decisions(cast("Replay", result))
    else:
        noun = "booked cases" if "period" in result else "rows"
        yield f"{result['model']} on {result['rows']:,} {noun}, of which {result['changed']:,} are decided differently"
    if _has_no_figures(result):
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
    yield from [""] * ("moves" not in result)
    if result["baseline"]["cost"]["per_row"] is None:
        yield "  The cases with an outcome do not represent the rest, so only the difference in cost can be given."
    else:
        yield from table(("version", "threshold", "cost per row", "savings", "AUC", "log loss"), rows)
    yield from _swaps(result)


def verdict(result: "Comparison") -> Iterator[str]:
    """Yield the sentences on the difference between the two versions, and on which is cheaper."""
    if _has_no_figures(result):
        yield f"No winner can be named: {result['withheld']}."
        return
    difference, cheaper = result["difference"], result["cheaper"]
    winner = cheaper and result[cheaper].get("score", f"Version {result[cheaper]['version']}")
    conclusion = f"{winner} is cheaper." if cheaper else "These rows cannot tell the two apart in cost."
    yield from (
        f"Candidate less baseline: {figure(difference['per_row'])} per row "
        f"(95% interval {between(difference['per_row_interval'])}).",
        f"No winner can be named: {result['withheld']}." if result["withheld"] else conclusion,
    )
    if (ranking := result["auc_difference"]) and ranking["difference"]:
        better = "candidate" if ranking["difference"] > 0 else "baseline"
        finding = f"the {better} ranks these rows better" if ranking["p_value"] < 0.05 else "chance could explain that"
        yield (
            f"In AUC, candidate less baseline: {fixed(ranking['difference'])} (95% interval "
            f"{between(ranking['interval'], fixed)}). By DeLong's test (p: {p_value(ranking['p_value'])}), {finding}."
        )


def _has_no_figures(result: "Comparison") -> bool:
    # On booked loans the figures are facts, even where they name no winner.
    return bool(result["withheld"]) and ("moves" in result or "unknown" not in result)


def _swaps(result: "Comparison") -> Iterator[str]:
    """Yield a table of the swap sets: the cases that only one of the two versions approves."""
    sets = {"candidate (swap-in)": result["swap_in"], "baseline (swap-out)": result["swap_out"]}
    rows = [
        (
            *(name, f"{swap['rows']:,}", percent(swap["share"]), percent(swap["bad_rate"])),
            *(between(swap["bad_rate_interval"], percent), f"{swap['difference']:+z,.2f}"),
        )
        for name, swap in sets.items()
        if swap and result["changed"]
    ]
    if rows:
        yield ""
        yield from table(("approved only by the", "rows", "share", "bad rate", "95% interval", "change in cost"), rows)


def _changed_decisions(result: "Replay") -> Iterator[str]:
    yield f"{result['model']} on {result['cases']:,} cases, of which {result['changed']:,} are decided differently"
    for move in result["moves"]:
        ends = move["baseline"], move["candidate"]
        examples = [case for case in result["examples"] if (case["baseline"], case["candidate"]) == ends]
        ids = [case["id"] or case["decision_id"] for case in examples]
        such_as = f", such as {', '.join(ids[:_EXAMPLES_SHOWN])}" if ids else ""
        yield f"  {ends[0]} becomes {ends[1]}: {move['cases']:,}{such_as}"
    yield from (
        "",
        f"On the {result['eligible']:,} that are mature and new to both ({result['rows']:,} with an outcome):",
    )
