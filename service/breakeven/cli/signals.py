"""Stop a command by unwinding its stack, so that its temporary files and workers are cleaned up."""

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
    """Treat SIGHUP and SIGTERM as Ctrl-C, and exit with 128 plus the signal's number. `serve` adds its own handlers."""
    received: list[int] = []
    previous_hook = sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # A second signal, which `timeout` always sends, must not cut the cleaning up short.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    def repeat_if_lost(lost: Any) -> None:
        """Resend the signal if its interrupt was raised in a finaliser or a C callback, where Python drops it."""
        if lost.exc_type is KeyboardInterrupt and received:
            Timer(0.01, os.kill, (os.getpid(), received[0])).start()
        else:
            previous_hook(lost)

    with ExitStack() as restore:
        sys.unraisablehook = repeat_if_lost
        restore.callback(setattr, sys, "unraisablehook", previous_hook)
        for stop in _STOPS:
            # A signal that is ignored, as under `nohup`, stays ignored.
            if signal.getsignal(stop) != signal.SIG_IGN:
                restore.callback(signal.signal, stop, signal.signal(stop, interrupt))
        try:
            yield
        except BaseException as error:
            # A library may have turned the interrupt into an error of its own.
            if received and not (isinstance(error, SystemExit) and not error.code):
                sys.exit(128 + received[0])
            raise
