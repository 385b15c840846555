"""What a release changes, as every command that releases a version shows it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from breakeven.cli.display import say
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.registry.changes import Change


def changes_of_publishing(registry: Registry, name: str, version: int | None) -> list["Change"]:
    """What a version that was just published has changed: nothing, unless it was promoted over another."""
    from breakeven.registry.versions import latest_changes

    return latest_changes(registry, name) if registry.live(name) == version else []


def show_changes(changes: Sequence["Change"]) -> None:
    if changes:
        say("What changes:", *(f"  {change}" + f" ({change.harm})" * bool(change.harm) for change in changes), "")
