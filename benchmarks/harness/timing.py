"""Timing on stated cores, with the sides taking turns. The peers import this too."""

import os
import statistics
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORE, WORK_CORE = CORES[:1], CORES[-1:]


@contextmanager
def on_cores(cores):
    """Holds every thread of this process, and whatever it starts meanwhile."""
    before = os.sched_getaffinity(0)
    _pin(cores)
    try:
        yield
    finally:
        _pin(before)


@contextmanager
def one_core():
    """With one thread for OpenMP and BLAS, whose spare threads would spin against it."""
    with on_cores(WORK_CORE), threadpool_limits(1):
        yield


def _pin(cores):
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def alternate(sides, rounds):
    """Each side's results, from calling each once a round, in an order that reverses every round."""
    results = {name: [] for name in sides}
    for turn in range(rounds):
        for name in reversed(sides) if turn % 2 else sides:
            results[name].append(sides[name]())
    return results


def durations(call, inputs, at_least):
    """The seconds that each call took, going round `inputs` until `at_least` seconds have passed."""
    taken, end = [], time.perf_counter() + at_least
    while not taken or time.perf_counter() < end:
        given = inputs[len(taken) % len(inputs)]
        start = time.perf_counter()
        call(given)
        taken.append(time.perf_counter() - start)
    return taken


def latency(call, inputs, at_least=0.2):
    """The median, in seconds."""
    return statistics.median(durations(call, inputs, at_least))


def p99(values):
    return sorted(values)[int(0.99 * len(values))]


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def batches(matrix, size):
    """Up to 1,000 different inputs of `size` rows, so that no cache or branch predictor learns one."""
    return [matrix[first : first + size] for first in range(0, len(matrix), size)[:1000]]
