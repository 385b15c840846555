"""The short summary of a new version, which fits one screen. `show` prints the details."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from breakeven.cli import details
from breakeven.cli.attention import background, passed_audits, policy_warnings, training_warnings
from breakeven.cli.display import height, say, table
from breakeven.cli.scorecard import fitted_scale, scorecard_cost
from breakeven.cli.standing import change_lines, changes_of_publishing, command_for, release_status
from breakeven.registry.catalog import Registry
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import between, figure, fixed, label_in_words, percent

if TYPE_CHECKING:
    from breakeven.registry.changes import Change

MOST_LINES = 45
_COLUMNS_NAMED = 12
_RATES_COMPARED = ("flag_rate", "true_positive_rate", "precision")


class Section(NamedTuple):
    """A paragraph of a summary. Rank 0 is always printed; the others if there is room, the lowest rank first."""

    lines: Iterable[str]
    rank: int = 0


def show_sections(lead: Iterable[str], warnings: Iterable[str], *sections: Section) -> None:
    """Print the lead, every warning, and as many of the sections as fit in `MOST_LINES`."""
    warnings = list(warnings)
    paragraphs = [list(lines) for lines in (lead, _attention(warnings), *(section.lines for section in sections))]
    ranks = [0, 0, *(section.rank for section in sections)]

    def joined(indexes: Iterable[int]) -> list[str]:
        return [line for index in sorted(indexes) if paragraphs[index] for line in ("", *paragraphs[index])][1:]

    shown = [index for index, rank in enumerate(ranks) if rank == 0]
    if height(joined(shown)) > MOST_LINES:
        # A warning's first sentence says what is wrong, and `show` still has the advice that follows it.
        paragraphs[1] = _attention([re.split(r"(?<=\.) ", warning)[0] for warning in warnings])
    for index in sorted(range(len(ranks)), key=ranks.__getitem__):
        if ranks[index] and height(joined([*shown, index])) <= MOST_LINES:
            shown.append(index)
    say(*joined(shown))


def _attention(warnings: Sequence[str]) -> list[str]:
    return ["Needs your attention:", *(f"  - {warning}" for warning in warnings)] if warnings else []


def show_summary(registry: Registry, name: str, version: int | None, next_steps: Iterable[str] = ()) -> None:
    """Print the summary of a version that was trained or imported."""
    manifest = registry.manifest(name, version)
    training, metrics = manifest.training, manifest.metrics
    show_sections(
        [*details.decision(manifest), _saving(manifest)],
        [*training_warnings(manifest), *policy_warnings(manifest)],
        Section(fitted_scale(manifest)),
        Section(details.total_costs(metrics), 2),
        Section(details.rule_prices(metrics), 4),
        Section(passed_audits(manifest), 3),
        Section([_model(manifest), *details.rows_used(training), *_background(manifest)], 1),
        Section(details.columns_read(training, _COLUMNS_NAMED), 5),
        Section(scorecard_cost(manifest), 7),
        Section(details.feedback_options(training.spec), 6),
        _windows(manifest),
        changes_section(changes_of_publishing(registry, name, version)),
        Section([*release_status(registry, manifest), *where_the_rest_is(registry, manifest)]),
        Section(next_steps),
    )


def show_revision(registry: Registry, name: str, version: int | None) -> None:
    """Print what `policy` changed, and its effect on the test rows."""
    from breakeven.registry.changes import changes
    from breakeven.registry.versions import read_model

    new = registry.manifest(name, version)
    old = registry.manifest(name, new.training.revised_from)
    if registry.live(name) == version:
        changed, title = changes_of_publishing(registry, name, version), "What changes:"
    else:
        changed = changes(read_model(registry, name, old.version), read_model(registry, name, version))
        title = f"Changes from version {old.version}:"
    repriced = new.metrics.get("rules") != old.metrics.get("rules")
    decision = next(details.decision(new))
    show_sections(
        [*changes_section(changed, title, most=12).lines, decision],
        policy_warnings(new),
        Section(_effect(old, new, same_costs=old.threshold["costs"] == new.threshold["costs"])),
        Section(details.rule_prices(new.metrics) if repriced else (), 1),
        Section(release_status(registry, new)),
    )


def changes_section(changes: Sequence["Change"], title: str = "What changes:", most: int = 4) -> Section:
    """List every harmful change, and others up to `most` in all. The harmful ones come first."""
    shown = max(most, sum(bool(change.harm) for change in changes))
    lines = change_lines(changes[:shown], title)
    if others := dict.fromkeys(change.subject for change in changes[shown:]):
        lines.append(f"  - Other changes, to: {', '.join(others)}.")
    return Section(lines)


def where_the_rest_is(registry: Registry, manifest: Manifest) -> list[str]:
    card = "the scorecard, " * ("card" in manifest.training.fit)
    return [
        f"For the rest, such as {card}the candidates and all test figures:",
        command_for("show", registry, manifest),
    ]


def _saving(manifest: Manifest) -> str:
    cost, rows = manifest.metrics["cost"], manifest.metrics["rows"]
    totals = {choice: total or 0.0 for choice, total in cost["blankets"].items()}
    best = label_in_words(min(totals, key=totals.__getitem__), manifest.training.spec.target)
    share = f"{percent(cost['savings'])} of what perfect foresight would save"
    share += f" (95% interval {between(cost['savings_interval'], percent)})"
    if cost["savings_interval"] and cost["savings_interval"][0] > 0:
        return (
            f"Saving: {cost['saved']:,.2f} on the {rows:,} test rows, against always deciding {best}. That is {share}."
        )
    return f"No saving is shown on the {rows:,} test rows, against always deciding {best}. The estimate is {share}."


def _model(manifest: Manifest) -> str:
    rivals = len(manifest.training.candidates)
    best = f", the best of {rivals} candidates" if rivals > 1 else ""
    return f"Model: {manifest.training.chosen}{best}, with a test AUC of {figure(manifest.metrics['auc'], 3)}."


def _background(manifest: Manifest) -> list[str]:
    remarks = background(manifest.training.remarks)
    return [f"  Note: {remark}." for remark in remarks[:3]]


def _windows(manifest: Manifest) -> Section:
    """The windows that `--history` chose, which are the last. Those that the user typed are left to `show`."""
    for remark in manifest.training.remarks:
        if found := re.match(r"--history tried \d+ windows, and kept the (\d+)", remark):
            options = details.window_options(manifest.training.spec)
            return Section([f"{remark}. As options:", *options[len(options) - int(found[1]) :]])
    return Section(())


def _effect(old: Manifest, new: Manifest, *, same_costs: bool) -> Iterator[str]:
    """Yield a table of the two versions' test figures."""

    def figures(manifest: Manifest) -> dict[str, str]:
        metrics = manifest.metrics
        names = [name for name in _RATES_COMPARED if name in metrics["rates"]] or list(metrics["rates"])[:4]
        rates = {name.replace("_", " "): percent(metrics["rates"][name]) for name in names}
        return rates | {"total cost": fixed(metrics["cost"]["total"], 2), "saving": fixed(metrics["cost"]["saved"], 2)}

    before, after, rows = figures(old), figures(new), f"the {new.metrics['rows']:,} test rows"
    if before == after:
        yield f"On {rows}, the rates and the cost are the same as those of version {old.version}."
        return
    yield f"Effect on {rows}{'' if same_costs else ', with each version priced at its own costs'}:"
    headers = ("", f"version {old.version}", f"version {new.version}")
    yield from table(headers, ((name, before.get(name, ""), value) for name, value in after.items()))
