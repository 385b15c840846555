"""Keep a worker's models at the versions that the registry has released."""

import logging
from contextlib import suppress
from threading import Event

from breakeven.api.logs import fields
from breakeven.api.shelf import Shelf
from breakeven.errors import BreakevenError

POLL_SECONDS = 0.5
# An object store bills by the request.
BUCKET_POLL_SECONDS = 2
# Listing the names, or reading a version that failed before, takes an object store many more calls.
POLLS_A_SCAN = 6

_logger = logging.getLogger(__name__)


def follow(shelf: Shelf, stop: Event) -> None:
    """For a thread of its own, so that a slow registry delays only the next release."""
    polls = 0
    pause = BUCKET_POLL_SECONDS if "://" in shelf.settings.registry else POLL_SECONDS
    while not stop.wait(pause):
        polls += 1
        refresh(shelf, scan=polls % POLLS_A_SCAN == 0)


def refresh(shelf: Shelf, *, scan: bool = True) -> None:
    """Whatever fails, what was being served still is. A scan also finds new names and retries failures."""
    names = [name for name in shelf.live if scan or name not in shelf.failing]
    if scan:
        # Each model's own look at the registry is about to report the same fault.
        with suppress(Exception):
            names += sorted(set(shelf.registry.names()) - set(names))
    for name in names:
        try:
            _follow_release(shelf, name)
        except Exception as error:
            known = isinstance(error, BreakevenError)
            cause = str(error) if known else type(error).__name__
            if shelf.failing.get(name) != cause:
                kept = shelf.live[name].model.version if name in shelf.live else None
                line = fields(model=name, serving=kept, cause=cause)
                _logger.error("the released version failed to load", extra=line, exc_info=not known)
            shelf.failing = shelf.failing | {name: cause}
        else:
            shelf.failing = {other: cause for other, cause in shelf.failing.items() if other != name}


def _follow_release(shelf: Shelf, name: str) -> None:
    released = shelf.registry.live(name)
    if name not in shelf.live or shelf.live[name].model.version != released:
        # A new dictionary, as other threads may be going through the old one.
        shelf.live = shelf.live | {name: shelf.load(name, released)}
        _logger.info("serving a release", extra=fields(model=name, version=released))
