"""Timing on stated cores, with the sides taking turns. The peers import this too, so it needs no library."""

import os
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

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


def _pin(cores):
    for thread in Path("/proc/self/task").iterdir():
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
    """The median and p99, in seconds."""
    taken = sorted(durations(call, inputs, at_least))
    return statistics.median(taken), taken[int(0.99 * len(taken))]


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start
