"""Whether a version is live, what its release changed, and what servers need before they serve it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from breakeven.cli.display import Copyable, command
from breakeven.errors import BreakevenError
from breakeven.features.formulas.syntax import Listed, parse
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.history import Canary
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import listed, percent

if TYPE_CHECKING:
    from breakeven.registry.changes import Change


def changes_of_publishing(registry: Registry, name: str, version: int | None) -> list["Change"]:
    """Return what a newly published version changed: nothing, unless it was promoted over another."""
    from breakeven.registry.versions import latest_changes

    return latest_changes(registry, name) if registry.live(name) == version else []


def change_lines(changes: Sequence["Change"], title: str = "What changes:") -> list[str]:
    lines = [f"  - {change}" + f" ({change.harm})" * bool(change.harm) for change in changes]
    return [title, *lines] if lines else []


def command_for(verb: str, registry: Registry, manifest: Manifest) -> Copyable:
    """Build the command `breakeven VERB` with the options that select this version."""
    location = str(registry.store.location)
    elsewhere = ("--registry", location) if location != DEFAULT_REGISTRY else ()
    return command(verb, "--name", manifest.name, "--version", manifest.version, *elsewhere)


def release_status(registry: Registry, manifest: Manifest) -> Iterator[str]:
    """Yield the lines that say whether a version is released, and how to release it if it is not."""
    name, version = manifest.name, manifest.version
    live, canary = registry.released(name)
    if live == version:
        yield f"{name} version {version} is live in {registry.store.location}."
    if version in (live, canary and canary.version):
        yield from lists_needed(registry, manifest)
    else:
        yield f"{name} version {version} is stored, but version {live} is live. To release it:"
        yield command_for("promote", registry, manifest)
    if canary:
        yield canary_note(name, canary)


def lists_needed(registry: Registry, manifest: Manifest) -> Iterator[str]:
    """Yield a reminder to create the lists that the rules are the first to name. The servers' log is not known here."""
    known = set[str]()
    # The version of the release before may have left the registry.
    with suppress(BreakevenError):
        for release in registry.history(manifest.name)[-2:-1]:
            known = _lists_of(registry.manifest(manifest.name, release.version))
    if names := sorted(_lists_of(manifest) - known):
        lists = f"the list {names[0]} exists" if len(names) == 1 else f"the lists {listed(names)} exist"
        yield f"Servers serve version {manifest.version} only once {lists} in their log:"
        yield from (command("lists", "add", name, "--log", "LOG") for name in names)


def _lists_of(manifest: Manifest) -> set[str]:
    fetched = (fetch for rule in manifest.policy.get("rules", ()) for fetch in parse(rule["when"]).fetched.values())
    return {fetch.name for fetch in fetched if isinstance(fetch, Listed)}


def canary_note(name: str, canary: Canary) -> str:
    """Return a sentence that names the canary, and the commands that finish or end it."""
    return (
        f"Version {canary.version} is a canary, for {percent(canary.share)} of the requests. "
        f"`breakeven promote --name {name}` finishes it, and `breakeven rollback --name {name}` ends it."
    )
