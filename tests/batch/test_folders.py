import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import breakeven
from breakeven.batch import folders
from support.processes import BREAKEVEN, cli, free_port
from support.samples import loans

FILES = 24


@pytest.fixture
def folder(tmp_path):
    for at, part in enumerate(loans(200 * FILES, seed=5).iter_slices(200)):
        place = tmp_path / "in" / f"month={at // 10}"
        place.mkdir(parents=True, exist_ok=True)
        part.with_columns(pl.col("shop").replace("s1", "new")).write_parquet(place / f"part-{at:02}.parquet")
    loans().clear().write_parquet(tmp_path / "in" / "month=0" / "empty.parquet")
    (tmp_path / "in" / "_SUCCESS").touch()
    return tmp_path / "in"


def contents(folder):
    return {str(path.relative_to(folder)): pl.read_parquet(path) for path in folder.rglob("*") if path.is_file()}


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def cluster(scratch):
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", scratch, *loopback]
    with ExitStack() as stack:
        stack.enter_context(running(*dask, "scheduler", "--port", port, *loopback))
        yield address, [stack.enter_context(running(*worker)) for _ in range(2)]


def stopped_while_writing(worker):
    process = psutil.Process(worker.pid)
    process.suspend()
    while process.status() != psutil.STATUS_STOPPED:
        pass
    if any(".breakeven-" in file.path for file in process.open_files()):
        return True
    process.resume()
    time.sleep(0.002)
    return False


def test_a_folder_gives_what_one_file_gives(folder, registry, tmp_path):
    options = ["--registry", registry, "--reasons", 2, "--json"]
    pl.read_parquet(folder / "*/*.parquet").write_parquet(tmp_path / "all.parquet")
    single = cli("score", tmp_path / "all.parquet", "--output", tmp_path / "one.parquet", *options).json()
    result = cli("score", folder, "--output", tmp_path / "out", *options).json()
    assert (result["rows"], result["warnings"]) == (200 * FILES, single["warnings"])
    assert result["warnings"]
    assert len(contents(tmp_path / "out")) == FILES + 1
    assert_frame_equal(
        pl.read_parquet(tmp_path / "out/*/*.parquet"), pl.read_parquet(tmp_path / "one.parquet"), check_exact=True
    )


def test_a_cluster_gives_the_same_though_a_worker_is_killed(folder, registry, tmp_path):
    score = ["score", folder, "--registry", registry, "--json", "--output"]
    expected = cli(*score, tmp_path / "here").json()
    with cluster(tmp_path / "dask") as (address, workers):
        command = [*BREAKEVEN, *map(str, score)]
        subprocess.run([*command, tmp_path / "whole", "--scheduler", address], check=True, timeout=600)

        with running(*command, tmp_path / "killed", "--scheduler", address, stdout=subprocess.PIPE) as client:
            while not stopped_while_writing(workers[0]):
                assert client.poll() is None, "the job ended before a worker could be killed"
            workers[0].kill()
            result = json.loads(client.communicate(timeout=600)[0])
        assert result == expected | {"output": str(tmp_path / "killed")}

        loans(1).with_columns(age=pl.lit("1,234")).write_parquet(folder / "month=2" / "part-99.parquet")
        assert 'with --decimal "."' in cli(*score, tmp_path / "bad", "--scheduler", address).err
        (folder / "month=2" / "part-99.parquet").write_text("damaged")
        failed = subprocess.run([*command, tmp_path / "bad", "--scheduler", address], capture_output=True, text=True)
    assert failed.returncode == 2
    assert "month=2: part-99.parquet" in failed.stderr
    assert "Traceback" not in failed.stderr
    here = contents(tmp_path / "here")
    for name in ("whole", "killed"):
        assert contents(tmp_path / name).keys() == here.keys()
        for file, frame in contents(tmp_path / name).items():
            assert_frame_equal(frame, here[file], check_exact=True)
    assert not (tmp_path / "bad").exists()


def test_a_fault_names_its_file_and_row_and_writes_nothing(folder, registry, tmp_path):
    loans(3).with_columns(age=pl.Series(["30", "old", "40"])).write_parquet(folder / "month=2" / "part-99.parquet")
    result = cli("score", folder, "--output", tmp_path / "out", "--registry", registry)
    assert result.status == 2
    assert all(part in result.err for part in ("month=2", "part-99.parquet", "row 2", "age"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "models"]


@pytest.mark.parametrize(
    ("output", "message"), [("in/out", "inside the input"), ("models", "never replaced"), ("no/out", "cannot write")]
)
def test_an_unusable_output_is_refused(folder, registry, tmp_path, output, message):
    assert message in cli("score", folder, "--output", tmp_path / output, "--registry", registry).err


def test_a_file_of_another_kind_is_not_skipped(folder, registry, tmp_path):
    (folder / "more.csv").touch()
    assert "more.csv is not" in cli("score", folder, "--output", tmp_path / "out", "--registry", registry).err


def test_a_scheduler_that_is_not_there(folder, registry, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "CONNECT_SECONDS", 0.2)
    score = ["score", folder, "--output", tmp_path / "out", "--registry", registry, "--scheduler"]
    assert "no Dask scheduler answers" in cli(*score, f"tcp://127.0.0.1:{free_port()}").err
    assert "is not an address" in cli(*score, "nonsense://127.0.0.1:1").err


def test_python_asks_for_reasons_as_score_does(folder, registry, tmp_path):
    model, asked = breakeven.load(registry=registry), {"reasons": 1, "adverse_only": True}
    folders.score_folder(model, folder, tmp_path / "out", **asked)
    scored = pl.read_parquet(tmp_path / "out/month=0/part-00.parquet")
    assert scored["reason_1_feature"].is_null().equals(scored["label"] == "good")
