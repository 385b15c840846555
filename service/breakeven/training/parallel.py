"""Run fits side by side. Each uses one thread, so that the result does not depend on the number of cores."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from multiprocessing import resource_tracker
from threading import Thread
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

# Below this many cells, starting a worker process takes longer than the fits that it would do.
CELLS_WORTH_A_PROCESS = 30_000

Tasks = Sequence[Callable[[], Any]]
Runner = Callable[[Tasks], Generator[Any, None, None]]


def run_fits(tasks: Tasks, cells: int) -> Generator[Any, None, None]:
    """Yield the tasks' results in order; closing it stops them. joblib's count of cores follows a container's limit."""
    workers = joblib.cpu_count() if cells >= CELLS_WORTH_A_PROCESS and len(tasks) > 1 else 1
    if workers == 1:
        yield from run_in_turn(tasks)
        return
    pool = joblib.Parallel(
        n_jobs=workers,
        return_as="generator",
        max_nbytes=None,
        batch_size=1,
        initializer=_end_with,
        initargs=(os.getpid(),),
    )
    with _interrupts_held():
        results = pool(joblib.delayed(single_threaded)(task) for task in tasks)
    yield from results


def run_in_turn(tasks: Tasks) -> Generator[Any, None, None]:
    yield from map(single_threaded, tasks)


def single_threaded(task: Callable[[], Any]) -> Any:
    # A solver that stops short at the far end of a path only makes that setting lose; it is no news to the user.
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        return task()


@cache
def _thread_pools() -> ThreadpoolController:
    import sklearn.ensemble  # noqa: F401  The controller sees only the libraries that are already loaded.

    return ThreadpoolController()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C reaches the workers too. Those started in here inherit the block, and leave it to us to stop them."""
    if sys.platform == "win32":
        yield
        return
    # Starting this process, as the first worker would, lifts the block.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so each watches for that."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform != "win32":
        Thread(target=watch, daemon=True).start()
