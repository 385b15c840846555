"""`breakeven train`."""

import os
from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import progress_display
from breakeven.cli.summary import show_version
from breakeven.registry.catalog import Registry

app = Typer()


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text)


@app.command()
@options.with_terms
@options.with_reading
def train(
    *,
    data: Annotated[str, Argument(metavar="DATA", help="A CSV, TSV, Parquet, xlsx or JSON Lines file.")],
    target: options.Target,
    positive: options.Positive = None,
    terms: dict[str, Any],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default, the data file's stem.")] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Test on this file, and train on all of DATA.")] = None,
    test_share: Annotated[float, Option(metavar="SHARE", help="The share of DATA held out to test.")] = 0.25,
    ignore: Annotated[list[str] | None, _column("Not a feature; a cost may still use it. Repeatable.")] = None,
    keep: Annotated[list[str] | None, _column("A feature, though it looks like an id or a leak. Repeatable.")] = None,
    weight: options.Weight = None,
    prevalence: options.Prevalence = None,
    time: Annotated[str | None, _column("Test on the latest rows, and validate only forward in time.")] = None,
    group: Annotated[str | None, _column("Keep each value, such as a customer, on one side of every split.")] = None,
    id: Annotated[str | None, _column("Not a feature; returned with each prediction.")] = None,
    audit: Annotated[list[str] | None, _column("Not a feature; report the figures by it. Repeatable.")] = None,
    reason_codes: options.ReasonCodes = None,
    model: Annotated[
        list[str] | None, Option(metavar="FAMILY", help="logistic, lasso, spline, boosting or knn. Repeatable.")
    ] = None,
    unpenalised: Annotated[bool, Option("--unpenalised", help="Fit logistic by plain maximum likelihood.")] = False,
    increasing: Annotated[list[str] | None, _column("The probability never falls as it rises. Repeatable.")] = None,
    decreasing: Annotated[list[str] | None, _column("The probability never rises as it rises. Repeatable.")] = None,
    select: Annotated[str, Option(metavar="BY", help="log-loss, error (0-1 loss), cost or auc.")] = "log-loss",
    folds: Annotated[int, Option(metavar="K", help="1 is a single validation split.")] = 5,
    seed: Annotated[int, Option(metavar="N", help="The same seed and data give the same model.")] = 0,
    reading: Any,
    promote: options.Promote = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Fit classifiers, take the cutoff from the costs, test once, and store a version."""
    # If this process is killed, one of joblib's outlives it to clean up, and would warn of what it removes.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    with progress_display() as progress:
        progress("Loading the fitting libraries", 0, 1)
        from breakeven.training import job

        trained = job.train(
            data,
            target=target,
            positive=positive,
            name=name,
            registry=registry,
            promote=promote,
            test=test,
            test_share=test_share,
            ignore=ignore or (),
            keep=keep or (),
            weight=weight,
            prevalence=prevalence,
            time=time,
            group=group,
            id=id,
            audit=audit or (),
            reason_codes=reason_codes,
            model=model or (),
            unpenalised=unpenalised,
            increasing=increasing or (),
            decreasing=decreasing or (),
            select=select,
            folds=folds,
            seed=seed,
            reading=reading,
            progress=progress,
            **terms,
        )
    show_version(Registry(registry), trained.name, trained.version, as_json=as_json)
