"""Run the speed benchmarks and rewrite their block in docs/benchmarks.md."""

import json
import platform
import re
import subprocess
import sys
import time
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil

from harness.environments import BENCHMARKS, SCRATCH, requirements
from harness.part import common_options
from harness.results import Comparison, summary
from harness.timing import CORES

PAGE = BENCHMARKS.parent / "docs" / "benchmarks.md"
START, END = "<!-- speed:start -->", "<!-- speed:end -->"
RESULTS = SCRATCH / "results"

PARTS = ("windows", "production", "serving", "frameworks", "trees", "scoring", "startup", "training", "live")
# The page has each part's comparisons, and the tables of only these.
DETAILED = ("training",)
OUR_LIBRARIES = ("numba", "uvicorn", "scikit-learn", "pandas")
PEERS = {
    "peers": ("onnxruntime", "lleaves", "tl2cgen", "lightgbm", "polars", "valkey", "bentoml"),
    "mlserver": ("mlserver",),
}


def machine():
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in OUR_LIBRARIES)]
    for environment, names in PEERS.items():
        pins = dict(line.split("==") for line in requirements(environment).read_text().split())
        versions += [f"{name} {pins[name]}" for name in names]
    hardware = f"{len(CORES)} cores of {processor} with {psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"Measured on {date.today()}, on {hardware}. {', '.join(versions)}."


def run(part, arguments):
    """Whether it ended well. A part that fails leaves no result, so an old one cannot pass for its own."""
    saved, start = RESULTS / f"{part}.json", time.perf_counter()
    saved.unlink(missing_ok=True)
    command = [sys.executable, BENCHMARKS / f"{part}.py", "--save", saved, *(["--quick"] if arguments.quick else [])]
    command += ["--data", arguments.data] if arguments.data else []
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(f"{ended.stdout}\n{part} took {time.perf_counter() - start:.0f} s\n", flush=True)
    if ended.returncode == 0:
        saved.write_text(json.dumps(json.loads(saved.read_text()) | {"machine": machine(), "quick": arguments.quick}))
    return ended.returncode == 0


def block():
    results = {part: json.loads(path.read_text()) for part in PARTS if (path := RESULTS / f"{part}.json").exists()}
    sections = [
        summary([Comparison(**own) for result in results.values() for own in result["comparisons"]]),
        *(results[part]["details"] for part in DETAILED if part in results),
        *dict.fromkeys(result["machine"] for result in results.values()),
    ]
    if missing := [part for part in PARTS if part not in results]:
        sections.append(f"**Not measured:** {', '.join(missing)}.")
    if quick := [part for part, result in results.items() if result["quick"]]:
        sections.append(f"**From a quick run, of one workload and one round:** {', '.join(quick)}.")
    return "\n\n".join(sections)


def main():
    parser = common_options(__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; keep the others' last results")
    arguments = parser.parse_args()
    if not (PAGE.exists() and re.search(f"(?s){START}.*{END}", PAGE.read_text())):
        parser.error(f"{PAGE} needs the lines {START} and {END}, between which the results go")
    RESULTS.mkdir(parents=True, exist_ok=True)
    failed = [part for part in arguments.only or PARTS if not run(part, arguments)]
    before, _, rest = PAGE.read_text().partition(START)
    PAGE.write_text(f"{before}{START}\n{block()}\n{END}{rest.partition(END)[2]}")
    if failed:
        sys.exit(f"These parts failed, and are left off the page: {', '.join(failed)}")


if __name__ == "__main__":
    main()
