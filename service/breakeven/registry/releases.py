"""`promote` and `rollback`, for Python and the command line."""

from dataclasses import dataclass

from breakeven.errors import InputError, option
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.changes import Change
from breakeven.registry.history import Canary
from breakeven.registry.store import Location
from breakeven.registry.versions import latest_changes, read_model, release


@dataclass(frozen=True)
class Released:
    """The result of a promotion or rollback: what is now live, and the `changes` from the version that it replaced."""

    model: str
    version: int
    canary: Canary | None
    changes: list[Change]


def promote(
    name: str | None = None,
    *,
    version: int | None = None,
    share: float = 1,
    force: bool = False,
    reason: str = "",
    registry: Location = DEFAULT_REGISTRY,
) -> Released:
    """Make a version live, by default the canary. With a `share` under 1, it answers that share of the requests.

    Unless `force` is true, a version that would break callers or drop a control is refused.
    """
    catalog = Registry(registry)
    name = catalog.resolve(name)
    if version is None:
        if (canary := catalog.released(name)[1]) is None:
            known = ", ".join(map(str, catalog.versions(name)))
            raise InputError(f"give {option('version')}, since {name} has no canary to finish; it has: {known}")
        version = canary.version
    changes = release(catalog, read_model(catalog, name, version), reason, share=share, force=force)
    return Released(name, *catalog.released(name), changes)


def rollback(name: str | None = None, *, reason: str = "", registry: Location = DEFAULT_REGISTRY) -> Released:
    """End the canary, or else go back one release. Unlike a promotion, it is never refused as harmful."""
    catalog = Registry(registry)
    name = catalog.resolve(name)
    version = catalog.rollback(name, reason)
    return Released(name, version, None, latest_changes(catalog, name))
