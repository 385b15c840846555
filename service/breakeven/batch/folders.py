"""Score a folder of Parquet files into a folder of the same layout, which appears whole or not at all."""

import os
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from breakeven.batch.history import ListReader, fetch_for_files
from breakeven.batch.scorer import FrameScorer, for_workers
from breakeven.drafts import drafting
from breakeven.errors import InputError, UnavailableError, on_command_line, option
from breakeven.features.notes import FieldWarning, WarningCounts, field_warnings
from breakeven.history.tables import Computed
from breakeven.model.model import Model
from breakeven.model.reasons import ReasonRequest, reason_request
from breakeven.options.reading import ReadOptions
from breakeven.tables import Scored, append_columns, write_table
from breakeven.tables.parquet import UNREADABLE, scan_parquet

Result = tuple[Scored, WarningCounts]
_Task = Callable[[Model], Result]

CONNECT_SECONDS = 10


def score_folder(
    model: Model,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    reasons: int = 0,
    adverse_only: bool = False,
    reading: ReadOptions = ReadOptions(),
    earlier: Any = None,
    listed: ListReader | None = None,
) -> tuple[Scored, list[FieldWarning]]:
    """Score a folder's Parquet files, on any Dask `scheduler` given. Returns the totals and warnings by field.

    Windows are computed here first, from all the files and the table `earlier`. `listed` reads any lists.
    """
    source, target, asked = Path(folder).resolve(), Path(output).resolve(), reason_request(reasons, adverse_only)
    files = _parquet_files(source)
    if not files:
        raise InputError(f"{folder} is not a folder with .parquet files in it")
    if target.is_relative_to(source):
        raise InputError(f"{option('output')} {output} is inside the input folder; choose another place")
    with drafting(output) as draft:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{option('output')} {output} exists, and is never replaced. Name a new or empty folder")
        # Tasks write outside the draft, since a worker that is killed leaves its unfinished file behind.
        parts = [draft.with_name(f"{index}.parquet") for index in range(len(files))]
        nonempty = [source / file for file in files if model.fetched and _frame_if_empty(source / file) is None]
        fetched = dict(zip(nonempty, fetch_for_files(model, nonempty, reading, earlier, listed), strict=True))
        tasks = [
            partial(_score_file, source / file, part, asked, reading, fetched.get(source / file))
            for file, part in zip(files, parts, strict=True)
        ]
        results = _run_on_dask(scheduler, model, tasks) if scheduler else [task(model) for task in tasks]
        for file, part in zip(files, parts, strict=True):
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            part.rename(draft / file)
    renamed = {old: new for scored, _ in results for old, new in scored.renamed.items()}
    warnings = field_warnings(sum((noted for _, noted in results), Counter()), model.schema.names)
    return Scored(sum(scored.rows for scored, _ in results), renamed), warnings


def _parquet_files(folder: Path) -> list[Path]:
    """List a folder's Parquet files recursively. Like Spark and Arrow, skip names that start with `.` or `_`."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}. Give a folder of Parquet files")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "_")) or "=" in name]
        files += [Path(parent, name).relative_to(folder) for name in names if not name.startswith((".", "_"))]
    if strays := [file for file in files if file.suffix.lower() not in (".parquet", ".pq")]:
        raise InputError(
            f"{folder / strays[0]} is not a .parquet file, and no rows are ever skipped. "
            "Move it, or start its name with an underscore"
        )
    return sorted(files)


def _score_file(
    source: Path,
    output: Path,
    reasons: ReasonRequest | None,
    reading: ReadOptions,
    fetched: Computed | None,
    model: Model,
) -> Result:
    scorer = FrameScorer(model, reasons, fetched)
    try:
        if (empty := _frame_if_empty(source)) is not None:
            frame, renamed = append_columns(empty, scorer([]))
            return Scored(write_table([frame], output), renamed), scorer.noted
        return scorer.score_file(source, output, reading), scorer.noted
    except InputError as error:
        raise InputError(f"in {source.parent}: {error}") from None


def _score_on_worker(as_flags: bool, model: Model, task: _Task) -> Result:
    """Run a task on a Dask worker, spelling options in errors as the caller would, whose context it lacks."""
    context = copy_context()
    context.run(on_command_line.set, as_flags)
    return context.run(task, model)


def _frame_if_empty(path: Path) -> pl.DataFrame | None:
    """The file's empty frame if it has no rows, else None. Such a file is an error alone, but normal in a folder."""
    with suppress(*UNREADABLE):
        scan = scan_parquet(path)
        if not scan.select(pl.len()).collect().item():
            return scan.collect()
    return None


def _run_on_dask(address: str, model: Model, tasks: Sequence[_Task]) -> list[Result]:
    """Run the scoring tasks on the Dask cluster at `address`, sending the model once."""
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise InputError(f"{option('scheduler')} needs breakeven's dask extra: pip install '.[dask]'") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError:
        raise InputError(f"{option('scheduler')} {address} is not an address such as tcp://HOST:8786") from None
    except OSError:
        raise UnavailableError(f"no Dask scheduler answers at {address}") from None
    with client:
        # As a task's result, and not scattered, so that the scheduler can make it again if its worker dies.
        shipped = client.submit(pickle.loads, pickle.dumps(for_workers(model)))
        score = partial(_score_on_worker, on_command_line.get())
        try:
            results: list[Result] = client.gather(client.map(score, [shipped] * len(tasks), tasks, pure=False))
        except (CancelledError, ImportError, distributed.KilledWorker, OSError) as error:
            raise UnavailableError(f"the Dask cluster did not finish, so nothing was written: {error}") from None
    return results
