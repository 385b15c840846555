"""Keep a worker's models at the versions that the registry has released."""

import logging
from contextlib import suppress
from threading import Event

from breakeven.api.serving.models import LoadedModels, Served
from breakeven.api.telemetry.logs import fields
from breakeven.errors import UnavailableError
from breakeven.registry.catalog import Registry

POLL_SECONDS = 0.5
# An object store bills by the request.
BUCKET_POLL_SECONDS = 2
# Listing the names, or reading a version that failed before, takes an object store many more calls.
POLLS_A_SCAN = 6

_logger = logging.getLogger(__name__)


def follow_releases(models: LoadedModels, stop: Event) -> None:
    """Poll the registry until `stop`. Run it on its own thread, so that a slow registry delays only a release."""
    polls = 0
    pause = BUCKET_POLL_SECONDS if "://" in models.settings.registry else POLL_SECONDS
    while not stop.wait(pause):
        polls += 1
        refresh(models, scan=polls % POLLS_A_SCAN == 0)


def refresh(models: LoadedModels, *, scan: bool = True) -> None:
    """Load new releases, keeping the old on failure. A scan also tries new names, remade versions and past failures."""
    names = [name for name in models.live if scan or name not in models.failing]
    if scan:
        # If the registry cannot be read, the loop below reports that for each model.
        with suppress(Exception):
            names += sorted(set(models.registry.names()) - set(names))
    for name in names:
        try:
            _load_release_if_changed(models, name, scan)
        except Exception as error:
            models.note_failure(name, error)
        else:
            models.failing = {other: cause for other, cause in models.failing.items() if other != name}
    try:
        models.take_new_fields()
    except UnavailableError:
        # The log writer reports the outage when it refuses decisions.
        return


def _load_release_if_changed(models: LoadedModels, name: str, scan: bool) -> None:
    version, canary = released = models.registry.released(name)
    served = models.live.get(name)
    # A registry that is deleted and trained again has the same numbers for other versions.
    if served is None or served.released != released or (scan and not _checksums_match(served, models.registry)):
        models.release(name, version, canary)
        _logger.info("serving a release", extra=fields(model=name, version=version, canary=canary and vars(canary)))


def _checksums_match(served: Served, registry: Registry) -> bool:
    models = (version.model for version in served.versions)
    return all(m.stored and m.stored.checksum == registry.manifest(m.name, m.version).checksum for m in models)
