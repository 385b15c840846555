"""`breakeven policy` and `breakeven threshold`: decisions from scores that already exist."""

from typing import Annotated, Any, cast

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.details import figures_at_cutoff, print_version_json
from breakeven.cli.display import print_json, say
from breakeven.cli.summary import show_revision
from breakeven.cli.waiting import showing_progress
from breakeven.options.revision import DROPS, REVISABLE
from breakeven.registry.catalog import Registry
from breakeven.report.wording import between, figure

app = Typer()


@app.command()
@options.with_terms(*REVISABLE, without=())
def policy(
    *,
    name: options.Name = None,
    version: options.Version = None,
    terms: options.Given,
    no_limits: Annotated[bool, Option("--no-limits", help=DROPS["no_limits"])] = False,
    no_label_delay: Annotated[bool, Option("--no-label-delay", help=DROPS["no_label_delay"])] = False,
    no_assume: Annotated[bool, Option("--no-assume", help=DROPS["no_assume"])] = False,
    no_explore: Annotated[bool, Option("--no-explore", help=DROPS["no_explore"])] = False,
    data: Annotated[
        str | None, Option(metavar="FILE", help="The training file, to price a formula on a new column.")
    ] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="With --data, the test file, if one was used.")] = None,
    earlier: options.Earlier = None,
    promote: options.Promote = False,
    force: options.Force = None,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Store a new version with new costs, limits, rules or reason codes, without refitting. The rest are kept."""
    with showing_progress("Pricing the new policy"):
        from breakeven.training.revise import policy

        model = policy(
            name,
            registry=registry,
            version=version,
            promote=promote,
            force=bool(force),
            no_limits=no_limits,
            no_label_delay=no_label_delay,
            no_assume=no_assume,
            no_explore=no_explore,
            data=data,
            test=test,
            earlier=earlier,
            **terms,
        )
    if as_json:
        print_version_json(Registry(registry), model.name, model.version, just_published=True)
    else:
        show_revision(Registry(registry), model.name, model.version)


@app.command()
@options.with_terms("target", "positive", "negative", "weight", "prevalence")
@options.with_reading
def threshold(
    *,
    scores: Annotated[str, Argument(metavar="SCORES", help="A table of scores and actual classes.")],
    score: Annotated[str, Option(metavar="COL", help="The column of scores.")],
    terms: options.Given,
    high_is_good: options.HighIsGood = None,
    reading: Any,
    registry: options.IgnoredRegistry = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the cost-optimal cutoff for scores from any other model."""
    with showing_progress("Finding the cutoff"):
        from breakeven.comparison.external_scores import CutoffFigures, threshold

        answer = cast(
            CutoffFigures, threshold(scores, score=score, high_is_good=high_is_good, reading=reading, **terms)
        )
    if as_json:
        print_json(answer)
        return
    if answer["threshold"] is None:
        bands = answer["bands"]
        say(*(f"{band['action']} when {score} is from {band['from']} through {band['through']}" for band in bands))
    else:
        side = "at most" if "<=" in answer["flag_when"] else "at least"
        say(
            f"Flag as {answer['confusion_matrix']['labels'][1]} when {score} is {side} {answer['threshold']}.",
            f"  Cutoffs from {between(answer['empirical']['range'])} cost about as little as the best.",
        )
    if bayes := answer["bayes"]:
        rule = "rule" if bayes["threshold"] is None else f"cutoff of {figure(bayes['threshold'], 6)}"
        say(f"  If the scores are calibrated, use the costs' own {rule}: {figure(bayes['cost_per_row'])} a row here.")
    if answer["auc"] is not None and answer["auc"] < 0.5:
        say("  These scores rank worse than chance. Check --positive, and --high-is-good or --high-is-bad.")
    say("", f"On these {answer['rows']:,} rows, which flatter a cutoff that was chosen on them:")
    say(*figures_at_cutoff(answer))
