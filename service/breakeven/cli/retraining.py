"""`breakeven retrain`."""

import shlex
from typing import Annotated

from msgspec import to_builtins
from typer import Option, Typer

from breakeven.cli import options
from breakeven.cli.comparing import OptionalData, OptionalLog, chosen_log, show_comparison
from breakeven.cli.display import print_json, progress_display, say
from breakeven.cli.monitoring import Since, Until
from breakeven.cli.summary import changes_of_publishing, show_changes
from breakeven.registry.catalog import Registry

app = Typer()


@app.command()
def retrain(
    data: OptionalData = None,
    log: OptionalLog = None,
    name: options.Name = None,
    since: Since = None,
    until: Until = None,
    as_of: options.AsOf = None,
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
            log=chosen_log(data, log),
            since=since,
            until=until,
            as_of=as_of,
            calibration_only=calibration_only,
            promote=promote,
            force=bool(force),
            registry=registry,
            progress=progress,
        )
    model, record = result.model, result.model.provenance
    changes = changes_of_publishing(Registry(registry), model.name, model.version)
    if as_json:
        rows = {
            "training_rows": record.training_rows,
            "imputed_rows": record.imputed_rows,
            "test_rows": record.test_rows,
            "remarks": record.remarks,
        }
        released = {"promoted": result.promoted, "changes": to_builtins(changes)}
        print_json({**model.named(), **released, **rows, "comparison": result.comparison})
        return
    inferred = f", and {record.imputed_rows:,} declined ones with inferred outcomes" * bool(record.imputed_rows)
    say(f"Version {model.version} ({record.chosen}) learned from {record.training_rows:,} cases{inferred}.")
    say(*(f"Note: {remark}." for remark in record.remarks), "")
    show_comparison(result.comparison)
    status = f"is stored, and version {result.comparison['baseline']['version']} stays live"
    cheaper = result.comparison["cheaper"]
    if promote and cheaper != "candidate":
        status += ", since the comparison does not show the new one to be cheaper"
    # A version that was retrained on booked loans may be better in ways that no outcome can show.
    if cheaper == "candidate" or (cheaper is None and model.declined is not None):
        status += ". To release it" + " by hand" * (cheaper is None)
        status += f": breakeven promote --name {model.name} --version {model.version}"
        status += f" --registry {shlex.quote(str(registry))}" * (registry != options.DEFAULT_REGISTRY)
    say("")
    show_changes(changes)
    say(f"{model.name} version {model.version} {'is live' if result.promoted else status}.")
