"""`breakeven scorecard`, and what a version's summary says of its card, points and grades."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say, table
from breakeven.model.card import Line, read_label
from breakeven.options.card import is_imported
from breakeven.options.rating import Scale
from breakeven.phrases import abridged
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import between, figure, fixed, percent

app = Typer()

_LEVELS_NAMED = 12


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
        say(*_card_table(card["bins"]), _scale_in_words(Scale(card["points"], card["odds"], card["pdo"])))
    else:
        say(f"Wrote the scorecard of {card['model']} version {card['version']} to {output}.")
        for column, formula in card["supplied"].items() if output.lower().endswith(".sql") else ():
            say(f"The query must supply the column {column}, which is: {formula}")


def scorecard_cost(manifest: Manifest) -> Iterator[str]:
    """Yield a sentence on how much more or less the scorecard candidate costs than the chosen model."""
    training = manifest.training
    if price := training.readability:
        size = f"{figure(abs(price.per_row))} a row {'less' if price.per_row < 0 else 'more'}"
        doubt = ", which chance could explain" if price.interval[0] <= 0 <= price.interval[1] else ""
        yield (
            f"What readability costs: out of fold, the scorecard costs {size} than {training.chosen} "
            f"(95% interval {between(price.interval)}){doubt}. --model scorecard publishes it."
        )
    elif training.chosen == "scorecard" and len(training.candidates) > 1:
        yield "The scorecard won, so its readability costs nothing."


def fitted_scale(manifest: Manifest) -> Iterator[str]:
    """Yield the scale of a card whose points were all given, which comes from the data."""
    if is_imported(manifest.training.spec.card_rows):
        yield "Every point of the card was given, so only its scale was fitted:"
        yield _scale_in_words(Scale(**manifest.policy["rating"]["scale"]))


def card_and_grades(manifest: Manifest) -> Iterator[str]:
    spec, card = manifest.training.spec, manifest.training.fit.get("card")
    scale = manifest.policy.get("rating", {}).get("scale")
    if card:
        yield from ("", f"The card, with {len(card.characteristics)} of the {len(manifest.schema.features)} features:")
        yield from _card_table(card.lines(manifest.schema, every_level=False))
    elif scale or spec.grades:
        yield ""
    if scale:
        yield _scale_in_words(Scale(**scale))
    if grades := spec.read_grades():
        yield f"  Grades, by highest probability: {', '.join(f'{g.name} {figure(g.up_to, 6)}' for g in grades)}."


def _card_table(lines: Iterable[Line]) -> Iterator[str]:
    lines = list(lines)
    rows = (
        (
            *(line["feature"], _short_label(line["bin"]), line["points"], f"{line['count']:,}"),
            *(percent(line["bad_rate"]), fixed(line["weight_of_evidence"], 2)),
        )
        for line in lines
    )
    yield from table(("feature", "bin", "points", "rows", "bad rate", "WoE"), rows, text_columns=2)
    if any(_short_label(line["bin"]) != line["bin"] for line in lines):
        yield "  `breakeven scorecard --output card.csv` writes every level of every bin."


def _short_label(label: str) -> str:
    levels = read_label(label).levels if label.startswith("in ") else ()
    return f"in {abridged(levels, _LEVELS_NAMED)}" if len(levels) > _LEVELS_NAMED else label


def _scale_in_words(scale: Scale) -> str:
    return (
        f"  {scale.points:g} points are odds of {scale.odds:g} good to 1 bad, and {scale.pdo:g} more double the odds."
    )
