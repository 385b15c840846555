"""`breakeven scorecard`, and what a version's summary says of its card, points and grades."""

from collections.abc import Iterable
from typing import Annotated

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, print_table, say
from breakeven.model.card import Line
from breakeven.options.rating import Scale
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import between, figure, fixed, percent

app = Typer()


@app.command()
def scorecard(
    *,
    output: Annotated[
        str | None, Option(metavar="FILE", help="File to write: .csv for the table, .sql for the points' expression.")
    ] = None,
    name: options.Name = None,
    version: options.Version = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Print a scorecard, or write it as a table or as SQL."""
    from breakeven.scorecards.table import scorecard

    card = scorecard(name, output=output, registry=registry, version=version)
    if as_json:
        print_json({**card, "output": output})
    elif output is None:
        _print_card(card["bins"])
        _print_scale(Scale(card["points"], card["odds"], card["pdo"]))
    else:
        say(f"Wrote the scorecard of {card['model']} version {card['version']} to {output}.")
        for column, formula in card["supplied"].items() if output.lower().endswith(".sql") else ():
            say(f"The query must supply the column {column}, which is: {formula}")


def show_scorecard_cost(manifest: Manifest) -> None:
    """Print how much more or less the scorecard candidate costs than the chosen model."""
    training = manifest.training
    if price := training.readability:
        size = f"{figure(abs(price.per_row))} a row {'less' if price.per_row < 0 else 'more'}"
        doubt = ", which chance could explain" if price.interval[0] <= 0 <= price.interval[1] else ""
        say(
            f"  What readability costs: out of fold, the scorecard costs {size} than {training.chosen} "
            f"(95% interval {between(price.interval)}){doubt}. --model scorecard publishes it."
        )
    elif training.chosen == "scorecard" and len(training.candidates) > 1:
        say("  The scorecard won, so its readability costs nothing.")


def show_card(manifest: Manifest) -> None:
    spec, card = manifest.training.spec, manifest.training.fit.get("card")
    scale = manifest.policy.get("rating", {}).get("scale")
    if card:
        say("", f"The card, with {len(card.characteristics)} of the {len(manifest.schema.features)} features:")
        _print_card(card.lines(manifest.schema, every_level=False))
    elif scale or spec.grades:
        say("")
    if scale:
        _print_scale(Scale(**scale))
    if grades := spec.read_grades():
        say(f"  Grades, by highest probability: {', '.join(f'{g.name} {figure(g.up_to, 6)}' for g in grades)}.")


def _print_card(lines: Iterable[Line]) -> None:
    rows = (
        (
            *(line["feature"], line["bin"], line["points"], f"{line['count']:,}"),
            *(percent(line["bad_rate"]), fixed(line["weight_of_evidence"], 2)),
        )
        for line in lines
    )
    print_table(("feature", "bin", "points", "rows", "bad rate", "WoE"), rows, text_columns=2)


def _print_scale(scale: Scale) -> None:
    say(f"  {scale.points:g} points are odds of {scale.odds:g} good to 1 bad, and {scale.pdo:g} more double the odds.")
