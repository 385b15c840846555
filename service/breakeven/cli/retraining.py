"""`breakeven retrain`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, cast

from msgspec import to_builtins
from typer import Option, Typer

from breakeven import progress
from breakeven.cli import options
from breakeven.cli.attention import background, policy_warnings, training_warnings
from breakeven.cli.comparing import OptionalData, OptionalLog, chosen_log, comparison_figures, verdict
from breakeven.cli.details import decision
from breakeven.cli.display import print_json
from breakeven.cli.monitoring import Since, Until
from breakeven.cli.standing import changes_of_publishing, command_for, lists_needed
from breakeven.cli.summary import Section, changes_section, show_sections, where_the_rest_is
from breakeven.cli.waiting import showing_progress
from breakeven.registry.catalog import Registry
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import percent

if TYPE_CHECKING:
    from breakeven.comparison.booked import BookedComparison
    from breakeven.comparison.pairs import Comparison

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
    with showing_progress("Loading the fitting libraries"):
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
            progress=progress.report,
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
    catalog, comparison = Registry(registry), result.comparison
    manifest, cheaper = catalog.manifest(model.name, model.version), comparison["cheaper"]
    inferred = f", and {record.imputed_rows:,} others with inferred outcomes" * bool(record.imputed_rows)
    learned = f"Version {model.version} ({record.chosen}) learned from {record.training_rows:,} cases{inferred}."
    stored = (
        f"{model.name} version {model.version} is stored, and version {comparison['baseline']['version']} stays live"
    )
    if promote and cheaper != "candidate":
        stored += ", since the comparison does not show the new one to be cheaper"
    if result.promoted:
        status = [f"{model.name} version {model.version} is live.", *lists_needed(catalog, manifest)]
    # A version that was retrained on booked loans may be better in ways that no outcome can show.
    elif cheaper == "candidate" or (cheaper is None and model.declined is not None):
        status = [
            f"{stored}. To release it{' by hand' * (cheaper is None)}:",
            command_for("promote", catalog, manifest),
        ]
    else:
        status = [f"{stored}."]
    notes = background([*record.remarks, *comparison["remarks"]])
    remarks = (f"{remark}." for remark in comparison["remarks"] if remark not in notes)
    few_cases = (
        () if data or calibration_only else _fewer_cases(catalog.manifest(model.name, record.retrained_from), manifest)
    )
    show_sections(
        [learned, next(decision(manifest)), *_effect_on_all_cases(comparison), *verdict(comparison)],
        [*few_cases, *training_warnings(manifest), *policy_warnings(manifest), *remarks],
        Section(comparison_figures(comparison), 1),
        Section((f"Note: {remark}." for remark in dict.fromkeys(notes)), 2),
        changes_section(changes),
        Section([*status, *where_the_rest_is(catalog, manifest)]),
    )


def _effect_on_all_cases(comparison: "Comparison") -> Iterator[str]:
    """Yield how the decisions change, where the comparison's figures cover only the booked cases."""
    if "period" in comparison:
        booked = cast("BookedComparison", comparison)
        period, old = booked["period"], booked["baseline"]["version"]
        yield (
            f"It decides {period['changed']:,} of the {period['cases']:,} test cases differently, and approves "
            f"{percent(period['candidate_approves'])} where version {old} approves "
            f"{percent(period['baseline_approves'])}. Costs can be compared only on the {booked['rows']:,} that "
            f"version {old} approves, of which {booked['bad_rows']:,} went bad."
        )


def _fewer_cases(old: Manifest, new: Manifest) -> Iterator[str]:
    """Yield a warning if the log gave under half as many cases as the old version learned from."""
    if 2 * (new.training.training_rows + new.training.imputed_rows) < old.training.training_rows:
        yield (
            f"Version {old.version} learned from {old.training.training_rows:,} cases, which is far more. To learn "
            "from an earlier table as well as the log, name it: breakeven retrain FILE --log LOG."
        )
