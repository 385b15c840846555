"""Stop a command by unwinding it, so that its drafts and workers go with it."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer
from typing import Any

_STOPS = [stop for stop in signal.Signals if stop.name in ("SIGHUP", "SIGINT", "SIGTERM")]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Each signal acts as Ctrl-C does, and the status is 128 plus its number. `serve` sets its own handlers on top."""
    received: list[int] = []
    report = sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # A second signal, which `timeout` always sends, must not cut the cleaning up short.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    def repeat_if_lost(lost: Any) -> None:
        """Python prints and drops what is raised in a finaliser or a callback from C."""
        if lost.exc_type is KeyboardInterrupt and received:
            Timer(0.01, os.kill, (os.getpid(), received[0])).start()
        else:
            report(lost)

    with ExitStack() as restore:
        sys.unraisablehook = repeat_if_lost
        restore.callback(setattr, sys, "unraisablehook", report)
        for stop in _STOPS:
            # As under `nohup`.
            if signal.getsignal(stop) != signal.SIG_IGN:
                restore.callback(signal.signal, stop, signal.signal(stop, interrupt))
        try:
            yield
        except BaseException as error:
            # A library may have turned the interrupt into an error of its own.
            if received and not (isinstance(error, SystemExit) and not error.code):
                sys.exit(128 + received[0])
            raise
