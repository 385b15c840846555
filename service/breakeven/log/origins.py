"""Which version made a decision. A registry that is made again reuses names and numbers, but never a checksum."""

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
    """A version's decisions are those with its checksum, and those with none that are no older than it.

    Without a checksum, this stands for every version that has had the name and number.
    It is `timed` if its requests may carry their own time, which counts only from `earliest` on.
    """

    model: str
    version: int | None
    checksum: str | None = None
    created: float = 0.0
    timed: bool = False
    earliest: float = DEFAULT_EARLIEST

    def made(self, checksum: str | None, decided_at: float) -> bool:
        """Of a decision that has this name and number."""
        return decided_at >= self.created if checksum is None else self.checksum in (None, checksum)


@dataclass(frozen=True)
class StoredVersion:
    origin: Origin
    classes: tuple[Label, ...]
    finder: Codes
    actions: tuple[str, ...]


def origin_of(model: Model) -> Origin:
    checksum, created = (stored.checksum, _seconds(stored.created)) if (stored := model.stored) else (None, 0.0)
    timed = model.provenance.spec.time is not None
    return Origin(model.name, model.version, checksum, created, timed, model.context.earliest)


def stored_version(registry: Registry, name: str, version: int) -> StoredVersion | None:
    """What the registry has under the name and number today, if anything."""
    try:
        manifest = registry.manifest(name, version)
    except NotFoundError:
        return None
    spec, earliest = manifest.training.spec, earliest_time(manifest.training)
    origin = Origin(name, version, manifest.checksum, _seconds(manifest.created), spec.time is not None, earliest)
    finder = class_finder(manifest.classes, spec.negative, spec.positive)
    return StoredVersion(origin, manifest.classes, finder, tuple(manifest.policy["costs"]["actions"] or ()))


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
