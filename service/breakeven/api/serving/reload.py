"""Keep a worker's models at the versions that the registry has released."""

import logging
from contextlib import suppress
from threading import Event

from breakeven.api.serving.models import LoadedModels
from breakeven.api.telemetry.logs import fields
from breakeven.model.model import Model

POLL_SECONDS = 0.5
# An object store bills by the request.
BUCKET_POLL_SECONDS = 2
# Listing the names, or reading a version that failed before, takes an object store many more calls.
POLLS_A_SCAN = 6

_logger = logging.getLogger(__name__)


def follow(models: LoadedModels, stop: Event) -> None:
    """For a thread of its own, so that a slow registry delays only the next release."""
    polls = 0
    pause = BUCKET_POLL_SECONDS if "://" in models.settings.registry else POLL_SECONDS
    while not stop.wait(pause):
        polls += 1
        refresh(models, scan=polls % POLLS_A_SCAN == 0)


def refresh(models: LoadedModels, *, scan: bool = True) -> None:
    """Whatever fails, what was being served still is. A scan also finds new names and remade versions, and retries."""
    names = [name for name in models.live if scan or name not in models.failing]
    if scan:
        # Each model's own look at the registry is about to report the same fault.
        with suppress(Exception):
            names += sorted(set(models.registry.names()) - set(names))
    for name in names:
        try:
            _follow_release(models, name, scan)
        except Exception as error:
            models.note_failure(name, error)
        else:
            models.failing = {other: cause for other, cause in models.failing.items() if other != name}


def _follow_release(models: LoadedModels, name: str, scan: bool) -> None:
    version, canary = released = models.registry.released(name)
    served = models.live.get(name)
    # A registry that is deleted and trained again has the same numbers for other versions.
    if (
        served is None
        or served.released != released
        or (scan and not all(_is_stored(own.model, models) for own in served.versions))
    ):
        models.release(name, version, canary)
        _logger.info("serving a release", extra=fields(model=name, version=version, canary=canary and vars(canary)))


def _is_stored(model: Model, models: LoadedModels) -> bool:
    stored = models.registry.manifest(model.name, model.version)
    return model.stored is not None and model.stored.checksum == stored.checksum
