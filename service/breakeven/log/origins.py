"""Identify the version that made a decision. A rebuilt registry reuses names and numbers, but never a checksum."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from breakeven.errors import NotFoundError
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes
from breakeven.model.context import DEFAULT_EARLIEST, earliest_time
from breakeven.model.model import Model
from breakeven.registry.catalog import Registry


@dataclass(frozen=True)
class Origin:
    """What identifies one version's decisions in the log.

    They are those with its checksum, and those with none that were made since it was `created`. An origin without a
    checksum matches every version that has had the name and number. It is `timed` if its requests may carry their own
    time, which is trusted only from `earliest` on.
    """

    model: str
    version: int | None
    checksum: str | None = None
    created: float = 0.0
    timed: bool = False
    earliest: float = DEFAULT_EARLIEST

    def made(self, checksum: str | None, decided_at: float) -> bool:
        """Return whether this version made a decision that was logged under its name and number."""
        return decided_at >= self.created if checksum is None else self.checksum in (None, checksum)


@dataclass(frozen=True)
class VersionLabels:
    """The classes and actions that an outcome may name for one version, with a lookup for their spellings."""

    origin: Origin
    classes: tuple[Label, ...]
    finder: Codes
    actions: tuple[str, ...]
    approving: str


def origin_of(model: Model) -> Origin:
    """Return what identifies a loaded model's decisions in the log."""
    checksum, created = (stored.checksum, _unix_seconds(stored.created)) if (stored := model.stored) else (None, 0.0)
    timed = model.provenance.spec.time is not None
    return Origin(model.name, model.version, checksum, created, timed, model.context.earliest)


def stored_version(registry: Registry, name: str, version: int) -> VersionLabels | None:
    """Read a version's origin, classes and actions from its manifest. Return None if the registry lacks it."""
    try:
        manifest = registry.manifest(name, version)
    except NotFoundError:
        return None
    spec, earliest = manifest.training.spec, earliest_time(manifest.training)
    origin = Origin(name, version, manifest.checksum, _unix_seconds(manifest.created), spec.time is not None, earliest)
    finder = class_finder(manifest.classes, spec.negative, spec.positive)
    actions = tuple(manifest.policy["costs"]["actions"] or ())
    approving = str((actions or manifest.classes)[manifest.policy.get("favourable", 0)])
    return VersionLabels(origin, manifest.classes, finder, actions, approving)


def approving_choices(registry: Registry, name: str, versions: Iterable[int]) -> set[str]:
    """The choices with which these versions approve a case, as the log spells them."""
    return {stored.approving for version in versions if (stored := stored_version(registry, name, version))}


def _unix_seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
