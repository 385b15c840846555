"""Time `read_table` against a bare `polars.read_csv`, and watch the memory of `score_file` as a file grows."""

import argparse
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from breakeven.tables import read_table, score_file
from harness.results import OURS, Table, figure, ratio, spreads
from harness.timing import alternate, seconds

FIELDS = {f"{name}{n}": "number" for name in ("amount", "count") for n in range(7)}
FIELDS |= {f"kind{n}": "category" for n in range(6)}


def write_sample(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    words = pl.Series(["car", "furniture", "education", "business", "repairs"])
    columns = {f"amount{n}": random.gamma(2, 2000, rows).round(2) for n in range(7)}
    columns |= {f"count{n}": random.poisson(3**n, rows) for n in range(7)}
    columns |= {f"kind{n}": words.gather(random.integers(0, len(words), rows)) for n in range(6)}
    pl.DataFrame(columns).write_csv(path)


def score(path: Path) -> float:
    """Peak megabytes, with a decision that costs next to nothing."""
    run = partial(score_file, path, path.with_name("out.csv"), FIELDS, lambda frame: frame.select(p="amount0"))
    process, peak, done = psutil.Process(), [0], threading.Event()

    # Sampled, because the system's own high-water mark is inherited from the parent process.
    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    run()
    done.set()
    return peak[0] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 3_000_000])
    table = Table("A clean CSV of 20 columns: seconds, and the peak megabytes of scoring it. The target is at most 3x.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        for rows in parser.parse_args().rows:
            write_sample(path, rows)
            readers = {"`polars.read_csv`": pl.read_csv, OURS: read_table}
            taken = alternate({name: partial(seconds, read, path) for name, read in readers.items()}, 5)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                peak = fresh.submit(score, path).result()
            slower = f"{figure(ratio(*reversed(taken.values())))}x"
            table.add(Rows=f"{rows:,}", **spreads(taken), Ratio=slower, Megabytes=figure(peak))
    print(table)


if __name__ == "__main__":
    main()
