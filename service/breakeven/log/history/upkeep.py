"""A server's view of one model's history, and the background work that keeps that history whole."""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from threading import Event, Lock, Thread
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from breakeven.errors import UnavailableError
from breakeven.history.streams import Stream, missing_streams, stream_for
from breakeven.history.windows import Windows
from breakeven.log.history import catalog
from breakeven.log.history.catalog import ANY_FIELD, Span
from breakeven.log.history.decided import Identified, settle
from breakeven.log.history.fill import fill
from breakeven.log.history.pages import warm_kernels
from breakeven.log.history.store import Store

# A decision may be committed this long after its id was made.
_MARGIN_SECONDS = 60
_SAVE_SECONDS, _RECHECK_SECONDS = 2, 2
# One slice is swept at a time, so each worker covers the whole history in about an hour.
_SWEEP_SECONDS = 15

_logger = logging.getLogger(__name__)


class ModelHistory:
    """One model's `streams`, which every live decision enters, whichever version makes it.

    `approving` holds the choices that approve a case in any version, and `find_approving` reads them anew.
    `failed` takes the cases that entered but got no decision, so that no outcome is assumed for them.
    """

    def __init__(self, store: Store, find_approving: Callable[[], Collection[str]]) -> None:
        self.store, self._find_approving, self._lock = store, find_approving, Lock()
        self.streams: tuple[Stream, ...] = ()
        self.approving: frozenset[str] = frozenset()
        self.failed: deque[Identified] = deque(maxlen=100_000)
        # The streams that each loaded version reads. They are kept from retirement for as long as it is loaded.
        self.users: WeakKeyDictionary[object, list[Stream]] = WeakKeyDictionary()
        self.horizon = self._latest = -math.inf
        self._unsaved: dict[str, Span] = {}
        self._filled: dict[int, Event] = {}
        self._rechecks: deque[tuple[float, list[Stream]]] = deque()
        self._checked_at, self._saved_at, self._swept_at = math.inf, 0.0, time.time()

    def streams_for(self, windows: Windows) -> dict[str, Stream]:
        """Find a stream for each window, and register and start to fill any that is lacking."""
        self.refresh()
        while needed := missing_streams(windows, self.streams):
            catalog.register(self.store, needed)
            self.refresh()
        found = {name: stream_for(windows, window, self.streams) for name, window in windows.by_name.items()}
        chosen = {name: stream for name, stream in found.items() if stream}
        catalog.mark(self.store, "used_at", list(set(chosen.values())), time.time())
        return chosen

    def wait_until_filled(self, streams: Iterable[Stream], patience: float | None) -> bool:
        """Wait up to `patience` seconds for the streams to be filled, and return whether they are."""
        deadline = None if patience is None else time.monotonic() + patience
        for stream in streams:
            if (done := self._filled.get(stream.id)) is not None:
                done.wait(deadline and max(deadline - time.monotonic(), 0))
            if done is None or not done.is_set() or stream.id not in self._filled:
                return False
        return True

    def refresh(self) -> None:
        """Start writing to the streams that any process has registered, and fill in what each new one has missed."""
        with self._lock:
            now, registered = time.time(), catalog.read_streams(self.store)
            if new := {stream: filled_at for stream, filled_at in registered.items() if stream.id not in self._filled}:
                self.approving = self.approving.union(self._find_approving())
                # So that no request waits for these while it holds a lock.
                _ = self.store.hasher, warm_kernels()
            if self.streams != tuple(registered):
                self.streams = tuple(registered)
                self._advance(self._latest)
            if new:
                self._filled |= dict.fromkeys((stream.id for stream in new), done := Event())
                Thread(target=self._fill, args=(new, self._checked_at, done), name="fill", daemon=True).start()
            self._checked_at = now

    def note(self, fields: Iterable[str], span: Span) -> None:
        """Note that cases of this span, which hold these fields, have entered."""
        unsaved = self._unsaved
        for field in (ANY_FIELD, *fields):
            unsaved[field] = unsaved[field] | span if field in unsaved else span
        self._advance(span.last)

    def spans(self) -> Mapping[str, Span]:
        """Save what was noted, and return the span of each field over all servers."""
        unsaved, self._unsaved = self._unsaved, {}
        catalog.widen_spans(self.store, dict(unsaved))
        spans = catalog.read_spans(self.store)
        self._advance(spans.get(ANY_FIELD, Span()).last)
        return spans

    def settle(self, connection: Connection, decisions: Collection[Identified]) -> None:
        settle(self.store, connection, decisions, self.approving)

    def keep_up(self) -> None:
        """Do whatever background work is due. A server calls this twice a second."""
        self.refresh()
        now, store = time.time(), self.store
        if failed := [self.failed.popleft() for _ in range(min(len(self.failed), 500))]:
            try:
                with store.log.reading() as connection:
                    self.settle(connection, failed)
            except UnavailableError:
                self.failed.extend(failed)
                raise
        if self._rechecks and self._rechecks[0][0] < now - _RECHECK_SECONDS:
            started, streams = self._rechecks[0]
            fill(store, streams, self.approving, started - _MARGIN_SECONDS)
            self._rechecks.popleft()
        if self.streams and now - self._saved_at > _SAVE_SECONDS:
            self._saved_at = now
            self.spans()
        if self.streams and now - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = now
            catalog.mark(store, "used_at", list({s for streams in list(self.users.values()) for s in streams}), now)
            whole = [stream for stream in self.streams if not self._rechecks and self.wait_until_filled([stream], 0)]
            catalog.mark(store, "filled_at", whole, now)
            catalog.expire(store, [random.randrange(catalog.SLICES)])

    def _advance(self, latest: float) -> None:
        self._latest = max(self._latest, latest)
        self.horizon = catalog.horizon_of(self.streams, self._latest)

    def _fill(self, new: Mapping[Stream, float | None], unaware_since: float, done: Event) -> None:
        """Fill streams. One that was filled before lacks only the cases decided before this worker learned of it."""
        started, streams = time.time(), list(new)
        try:
            if empty := [stream for stream, filled_at in new.items() if filled_at is None]:
                fill(self.store, empty, self.approving, None)
                catalog.mark(self.store, "filled_at", empty, started)
            if behind := {stream: filled_at for stream, filled_at in new.items() if filled_at is not None}:
                fill(self.store, list(behind), self.approving, min(unaware_since, *behind.values()) - _MARGIN_SECONDS)
            # The requests that were under way when this began are in the log a moment later.
            self._rechecks.append((started, streams))
        except Exception as error:
            _logger.warning(
                "the history could not be filled, and will be tried again",
                exc_info=not isinstance(error, UnavailableError),
            )
            with self._lock:
                self._filled = {id: event for id, event in self._filled.items() if event is not done}
        finally:
            done.set()
