"""The peers' virtual environments, installed on first use from pinned files."""

import fcntl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
SCRATCH = BENCHMARKS.parent / ".venv-bench"


def requirements(environment):
    return BENCHMARKS / "peers" / "requirements" / f"{environment}.txt"


def python(environment):
    folder, pins = SCRATCH / environment, requirements(environment)
    interpreter, installed = folder / "bin" / "python", folder / "installed.txt"
    with exclusive(folder):
        if not installed.exists() or installed.read_text() != pins.read_text():
            print(f"Installing {pins.name}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([interpreter, "-m", "pip", "install", "-qq", "--no-deps", "-r", pins], check=True)
            installed.write_text(pins.read_text())
    return interpreter


@contextmanager
def exclusive(path):
    """So that two benchmarks started together do not both build `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
