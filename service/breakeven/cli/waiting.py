"""Showing a slow command's progress on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from breakeven.cli.display import plain, width
from breakeven.progress import Status, watched

# A command that ends sooner shows nothing.
QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2


@contextmanager
def showing_progress(step: str) -> Iterator[None]:
    """Show what the enclosed work reports to `breakeven.progress`, starting with `step`."""
    status, finished = Status(step), Event()
    thread = Thread(target=_watch, args=(status, finished), name="progress", daemon=True)
    token = watched.set(status)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        watched.reset(token)


def _watch(status: Status, finished: Event) -> None:
    """Redraw one line in a terminal, and erase it at the end. Elsewhere, print lines ever more rarely."""
    started, pause, line = time.monotonic(), QUIET_SECONDS, ""
    # The terminal may have gone, which must not disturb the work.
    with suppress(OSError):
        while not finished.wait(pause):
            text = _describe(status, time.monotonic() - started)
            if sys.stderr.isatty():
                line, pause = text[: width(sys.stderr) - 1].ljust(len(line)), _REDRAW_SECONDS
                print(line, end="\r", file=sys.stderr, flush=True)
            else:
                print(text, file=sys.stderr, flush=True)
                pause *= 3
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


def _describe(status: Status, seconds: float) -> str:
    done, total, unit = status.done, status.total, status.unit
    amount = f": {done / total:.0%}" if total > 1 else f": {done:,} {unit}" if unit else ""
    return f"{plain(status.step)}{amount} ({seconds:.0f}s)"
