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


def megabytes(pid):
    """Resident now, in a process and all that it started."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total / 1e6


def run(*command):
    """Memory is sampled, because the kernel's own peak for a child starts at its parent's."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), cwd=BENCHMARKS, stdout=subprocess.DEVNULL) as process:
        for look in count():
            if process.poll() is not None:
                break
            if look % 20 == 0:
                peak = max(peak, megabytes(process.pid))
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Usage(time.perf_counter() - start, peak)
