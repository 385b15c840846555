"""Run checks that pass or fail, and print them as a table."""

import os
import sys
import tempfile
from pathlib import Path

from harness.results import markdown


def run_checks(checks):
    """`checks` takes a scratch folder, and yields (what, found, met). Exits with 1 if any is not met."""
    with tempfile.TemporaryDirectory() as scratch:
        # A server that is killed cannot remove its own temporary files.
        os.environ["TMPDIR"] = scratch
        results = []
        for result in checks(Path(scratch)):
            print(*result, file=sys.stderr)
            results.append(result)
    print(markdown(["Check", "Found", "Met"], [[what, found, "yes" if met else "no"] for what, found, met in results]))
    sys.exit(not all(met for *_, met in results))
