"""The command line that every part has."""

import argparse
import json
import signal
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.environments import SCRATCH
from harness.results import summary
from harness.workloads import NARROW_CATEGORIES, workloads


@dataclass(frozen=True)
class Plan:
    """`folder` is deleted when the part ends. `arguments` include the part's own options."""

    workloads: list
    rounds: int
    folder: Path
    arguments: argparse.Namespace

    @property
    def pair(self):
        """For the slow parts: the first workload, and the smallest, where fixed costs weigh most."""
        return list(dict.fromkeys([self.workloads[0], NARROW_CATEGORIES][: len(self.workloads)]))


def common_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), help="a folder of the real tables")
    parser.add_argument("--quick", action="store_true", help="one workload and one round")
    return parser


def run_part(measure, description, add_options=lambda parser: None):
    """`measure` takes a Plan, and returns its Comparisons and its Tables."""
    parser = common_options(description)
    parser.add_argument("--workload", action="append", help="take only this one; may be repeated")
    parser.add_argument("--save", type=Path, help="also write the result to this JSON file")
    add_options(parser)
    arguments = parser.parse_args()
    known = {workload.name: workload for workload in workloads(arguments.data)}
    names = arguments.workload or list(known)[: 1 if arguments.quick else None]
    if not set(names) <= set(known):
        parser.error(f"--workload must be one of: {', '.join(known)}")
    # Unwind as for Ctrl-C, so that no server outlives the part.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    SCRATCH.mkdir(exist_ok=True)
    # Not the system's temporary folder, which may be in memory and would flatter the log and `score`.
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        rounds = 1 if arguments.quick else 3
        comparisons, tables = measure(Plan([known[name] for name in names], rounds, Path(folder), arguments))
    details = "\n\n".join(map(str, tables))
    print(f"{summary(comparisons)}\n\n{details}" if comparisons else details)
    if arguments.save:
        arguments.save.write_text(json.dumps({"comparisons": list(map(asdict, comparisons)), "details": details}))
