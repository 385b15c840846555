"""`breakeven score`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from breakeven.cli import options
from breakeven.cli.display import print_json, say
from breakeven.cli.waiting import showing_progress

app = Typer()


@app.command()
@options.with_reading
def score(
    *,
    data: Annotated[
        str,
        Argument(metavar="DATA", help="A CSV, TSV, Parquet, xlsx or JSON Lines file, or a folder of Parquet files."),
    ],
    output: Annotated[
        str, Option(metavar="FILE", help="A .csv, .parquet or .jsonl file to write; for a folder, a new folder.")
    ],
    name: options.Name = None,
    version: options.Version = None,
    reasons: Annotated[int, Option(min=0, metavar="N", help="Add each row's N main reasons.")] = 0,
    adverse_only: Annotated[bool, Option("--adverse-only", help="Give reasons only for declined rows.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Score a folder on this Dask cluster.")] = None,
    earlier: options.Earlier = None,
    log: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="The decision log, for the lists that rules read.")
    ] = None,
    reading: Any,
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
    as_json: options.AsJson = False,
) -> None:
    """Write the input's columns, then each row's probability, threshold and label, or why it is undecided."""
    with showing_progress("Scoring"):
        from breakeven.batch import score_folder
        from breakeven.batch.history import fetch_for_files
        from breakeven.batch.scorer import FrameScorer
        from breakeven.model.reasons import reason_request
        from breakeven.registry.versions import load

        model = load(name, registry=registry, version=version)
        lists = {test.name for test in model.fetched.lists.values()} if model.fetched else set()
        listed = None
        if lists and log is not None:
            from breakeven.log.lists import list_reader

            listed = list_reader(log, lists)
        if scheduler is not None or Path(data).is_dir():
            scored, warnings = score_folder(
                model,
                data,
                output,
                scheduler=scheduler,
                reasons=reasons,
                adverse_only=adverse_only,
                reading=reading,
                earlier=earlier,
                listed=listed,
            )
        else:
            scorer = FrameScorer(
                model, reason_request(reasons, adverse_only), *fetch_for_files(model, [data], reading, earlier, listed)
            )
            scored = scorer.score_file(data, output, reading)
            warnings = scorer.warnings()
    if as_json:
        named = {"model": model.name, "version": model.version}
        print_json(named | {"rows": scored.rows, "output": output, "renamed": scored.renamed, "warnings": warnings})
        return
    say(f"Scored {scored.rows:,} rows with {model.name} version {model.version} into {output}.")
    for remark in scored.remarks:
        say(f"Note: {remark}.")
    if lists and log is None:
        say(f"Note: the lists {', '.join(sorted(lists))} count as empty here; --log reads them.")
    for old, new in scored.renamed.items():
        say(f"The input has its own column {old}, so the new one is named {new}.")
    for warning in warnings:
        say(f"Warning: {warning['field']}, in {warning['rows']:,} row(s): {warning['message']}.")
