"""Run fits in parallel processes. Each uses one thread, so that the result does not depend on the number of cores."""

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
    """Run the tasks, in parallel if the data has enough `cells`, and yield results in order. Closing cancels them."""
    # joblib's count of cores respects a container's limit.
    workers = joblib.cpu_count() if cells >= CELLS_WORTH_A_PROCESS and len(tasks) > 1 else 1
    if workers == 1:
        yield from run_sequentially(tasks)
        return
    pool = joblib.Parallel(
        n_jobs=workers,
        return_as="generator",
        max_nbytes=None,
        batch_size=1,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
    )
    with _sigint_blocked():
        results = pool(joblib.delayed(single_threaded)(task) for task in tasks)
    yield from results


def run_sequentially(tasks: Tasks) -> Generator[Any, None, None]:
    yield from map(single_threaded, tasks)


def single_threaded(task: Callable[[], Any]) -> Any:
    """Run a task with native thread pools limited to one thread, and with warnings hidden."""
    # Warnings are hidden: a solver that fails to converge at the end of a path only makes that setting lose.
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        return task()


@cache
def _thread_pools() -> ThreadpoolController:
    import sklearn.ensemble  # noqa: F401  The controller sees only the libraries that are already loaded.

    return ThreadpoolController()


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block Ctrl-C, so that workers started here inherit the block and leave it to the parent to stop them."""
    if sys.platform == "win32":
        yield
        return
    # Start the resource tracker now. If the first worker started it, that would unblock the signal.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _exit_with_parent(parent: int) -> None:
    """Make this worker exit when its parent dies, since a killed parent cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform != "win32":
        Thread(target=watch, daemon=True).start()
