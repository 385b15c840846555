"""The wall time and memory of whole commands."""

import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import psutil

from harness.environments import BENCHMARKS

BREAKEVEN = [sys.executable, "-m", "breakeven"]


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def megabytes(processes):
    """Resident now."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def run(*command):
    """Memory is sampled, because the kernel's own peak for a child starts at its parent's."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), cwd=BENCHMARKS, stdout=subprocess.DEVNULL) as process:
        for look in count():
            if process.poll() is not None:
                break
            # Finding children reads all of /proc, which would take time from the command if done at every look.
            if look % 100 == 0:
                watched = family(process.pid)
            peak = max(peak, megabytes(watched))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Usage(time.perf_counter() - start, peak)
