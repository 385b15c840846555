"""Commands that are stopped midway, as real processes."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import polars as pl
import psutil
import pytest

from support.processes import BREAKEVEN, serving
from support.samples import LOAN_OPTIONS, loans

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def beside_progress(errors):
    return [line for line in errors.splitlines() if not re.search(r"\(\d+s\)$", line)]


@contextmanager
def running(*command, **variables):
    """In a group of its own, as a terminal starts it. A shell ignores Ctrl-C for a job that is in the background."""
    with subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
        start_new_session=True,
        preexec_fn=lambda: [signal.signal(stop, signal.SIG_DFL) for stop in (signal.SIGINT, signal.SIGHUP)],
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("data", "output", "stop"),
    [
        ("in/0.parquet", "scored.csv", signal.SIGTERM),
        ("in/0.parquet", "scored.parquet", signal.SIGINT),
        ("in", "scored", signal.SIGTERM),
        ("in", "scored", signal.SIGHUP),
    ],
)
def test_a_stopped_score_leaves_no_draft(registry, tmp_path, data, output, stop):
    (tmp_path / "in").mkdir()
    (out := tmp_path / "out").mkdir()
    pl.concat([loans()] * 500).write_parquet(tmp_path / "in/0.parquet")
    options = ["--output", out / output, "--reasons", 3, "--registry", registry]
    with running(*BREAKEVEN, "score", tmp_path / data, *options) as process:
        wait_until(lambda: any(out.iterdir()))
        process.send_signal(stop)
        assert (beside_progress(process.communicate(timeout=120)[1]), process.returncode) == ([], 128 + stop)
    assert not any(out.iterdir())


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="one core starts no worker")
@pytest.mark.parametrize(
    ("send", "stop", "worked"),
    [
        (os.killpg, signal.SIGINT, 0.05),
        (os.killpg, signal.SIGINT, 2),
        (os.kill, signal.SIGTERM, 2),
        (os.kill, signal.SIGKILL, 0.05),
        (os.kill, signal.SIGKILL, 2),
    ],
)
def test_a_stopped_train_leaves_nothing(tmp_path, send, stop, worked):
    """After each worker has had `worked` seconds of a core: while it starts, or while it fits."""
    loans(30_000).write_parquet(data := tmp_path / "loans.parquet")
    (scratch := tmp_path / "scratch").mkdir()
    options = [*LOAN_OPTIONS, "--folds", 50, "--registry", scratch / "models"]
    places = {"TMPDIR": str(scratch), "JOBLIB_TEMP_FOLDER": str(scratch), "LOKY_MAX_CPU_COUNT": "2"}
    with running(*BREAKEVEN, "train", data, *options, **places) as process:

        def busy_workers():
            workers = [child for child in psutil.Process(process.pid).children() if "--pipe" in child.cmdline()]
            return [worker for worker in workers if worker.cpu_times().user >= worked]

        wait_until(lambda: len(busy_workers()) == 2)
        send(process.pid, stop)
        # Every process that it started holds this pipe, so the pipe's end is theirs too.
        errors = process.communicate(timeout=60)[1]
    assert beside_progress(errors) == []
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert not any(scratch.iterdir())
    assert not any(Path("/dev/shm").glob(f"*loky-{process.pid}-*"))


AWKWARD = """
import signal, time
from breakeven.cli.signals import unwinding_on_signals

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with unwinding_on_signals():
    try:
        Finalised()
        time.sleep(30)
        print("went on")
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up")
        raise ImportError("a library's own error")
"""


def test_a_signal_in_a_finaliser_counts_and_a_second_one_does_not():
    result = subprocess.run([sys.executable, "-c", AWKWARD], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (143, "cleaned up\n", "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_server_that_is_asked_to_stop_succeeds(registry, stop):
    with serving(registry) as server:
        server.process.send_signal(stop)
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.output.read_text()
