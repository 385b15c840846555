"""`breakeven import`."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.summary import show_version
from breakeven.registry.catalog import Registry

app = Typer()


@app.command("import")
@options.with_terms
@options.with_reading
def import_(
    *,
    model_file: Annotated[str, Argument(metavar="MODEL_FILE", help="From XGBoost's or LightGBM's save_model.")],
    held_out: Annotated[str, Option(metavar="DATA", help="Labelled rows that the model never saw.")],
    target: options.Target,
    positive: options.Positive = None,
    terms: dict[str, Any],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default, the model file's stem.")] = None,
    calibrate: Annotated[bool, Option(help="Without it, the probabilities are the library's own.")] = True,
    missing: Annotated[float | None, Option(metavar="NUMBER", help="XGBoost's missing=, which its file omits.")] = None,
    test_share: Annotated[float, Option(metavar="SHARE", help="The share that tests; the rest calibrates.")] = 0.5,
    ignore: Annotated[
        list[str] | None, Option(metavar="COL", help="Not an input, where the model has no names. Repeatable.")
    ] = None,
    weight: options.Weight = None,
    prevalence: options.Prevalence = None,
    time: Annotated[str | None, Option(metavar="COL", help="Test on the latest rows.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Keep each value on one side of the split.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="Returned with each prediction.")] = None,
    audit: Annotated[list[str] | None, Option(metavar="COL", help="Report the figures by it. Repeatable.")] = None,
    reason_codes: options.ReasonCodes = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed and data give the same split.")] = 0,
    reading: Any,
    promote: options.Promote = False,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Calibrate and test an XGBoost or LightGBM model, and store it as a version."""
    from breakeven.training.imports import import_model

    model = import_model(
        model_file,
        held_out=held_out,
        target=target,
        positive=positive,
        name=name,
        registry=registry,
        promote=promote,
        calibrate=calibrate,
        missing=missing,
        test_share=test_share,
        ignore=ignore or (),
        weight=weight,
        prevalence=prevalence,
        time=time,
        group=group,
        id=id,
        audit=audit or (),
        reason_codes=reason_codes,
        seed=seed,
        reading=reading,
        **terms,
    )
    show_version(Registry(registry), model.name, model.version, as_json=as_json)
