"""Run fits side by side. Each uses one thread, so that the result does not depend on the number of cores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

# Below this many cells, starting a worker process takes longer than the fits that it would do.
CELLS_WORTH_A_PROCESS = 30_000


def run_fits(tasks: Sequence[Callable[[], Any]], cells: int) -> Iterator[Any]:
    """Yield the tasks' results in order. joblib's count of cores follows a container's limit."""
    workers = joblib.cpu_count() if cells >= CELLS_WORTH_A_PROCESS and len(tasks) > 1 else 1
    pool = joblib.Parallel(n_jobs=workers, return_as="generator", max_nbytes=None, batch_size=1)
    yield from pool(joblib.delayed(alone)(task) for task in tasks)


def alone(task: Callable[[], Any]) -> Any:
    # A solver that stops short at the far end of a path only makes that setting lose; it is no news to the user.
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        return task()


@cache
def _thread_pools() -> ThreadpoolController:
    import sklearn.ensemble  # noqa: F401  The controller sees only the libraries that are already loaded.

    return ThreadpoolController()
