"""Time `read_table` against a bare `polars.read_csv`, and watch the memory of `score_file` as a file grows."""

import argparse
import json
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from breakeven.tables import read_table, score_file

FIELDS = {f"{name}{n}": "number" for name in ("amount", "count") for n in range(7)}
FIELDS |= {f"kind{n}": "category" for n in range(6)}


def write_sample(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    words = pl.Series(["car", "furniture", "education", "business", "repairs"])
    columns = {f"amount{n}": random.gamma(2, 2000, rows).round(2) for n in range(7)}
    columns |= {f"count{n}": random.poisson(3**n, rows) for n in range(7)}
    columns |= {f"kind{n}": words.gather(random.integers(0, len(words), rows)) for n in range(6)}
    pl.DataFrame(columns).write_csv(path)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def score(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes, with a decision that costs next to nothing."""
    run = partial(score_file, path, path.with_name("out.csv"), FIELDS, lambda frame: frame.select(p="amount0"))
    process, peak, done = psutil.Process(), [0], threading.Event()

    # Sampled, because the system's own high-water mark is inherited from the parent process.
    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    taken = seconds(run)
    done.set()
    return taken, peak[0] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        for rows in arguments.rows:
            write_sample(path, rows)
            readers = (partial(pl.read_csv, path), partial(read_table, path))
            bare, ours = np.min([[seconds(read) for read in readers] for _ in range(arguments.repeats)], axis=0)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                scoring, peak = fresh.submit(score, path).result()
            result = {"rows": rows, "polars_s": bare, "read_table_s": ours, "ratio": ours / bare}
            result |= {"score_s": scoring, "score_peak_mb": peak}
            print(json.dumps({name: round(value, 3) for name, value in result.items()}))


if __name__ == "__main__":
    main()
