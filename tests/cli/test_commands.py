import subprocess
import sys

import polars as pl
import pytest

import breakeven
from support.processes import BREAKEVEN, cli
from support.samples import LOAN_OPTIONS, loans


def test_train_show_policy_promote_and_rollback(tmp_path):
    loans().rename({"age": "[red]age\x1b[2J"}).write_csv(data := tmp_path / "My loans.csv")
    registry = ["--registry", tmp_path / "models"]
    trained = cli("train", data, *LOAN_OPTIONS, "--model", "logistic", *registry)
    for line in (
        "at least 0.2",
        "a cutoff of 0.5",
        "always good",
        "always bad",
        "My_loans version 1 is live",
    ):
        assert line in trained.out
    shown = cli("show", *registry).out
    assert "AIC" in shown
    assert "actual bad" in shown
    assert "[red]age\\x1b[2J" in shown

    assert "version 2 is stored, but version 1 is live" in cli("policy", "--cost-fn", 2.25, *registry).out
    assert cli("promote", "--version", 2, "--reason", "new losses", *registry, "--json").json()["version"] == 2
    live = cli("show", *registry, "--json").json()
    assert (live["metrics"]["threshold"], live["history"][-1]["reason"]) == (0.1, "new losses")
    rolled_back = cli("rollback", *registry).out
    assert "threshold: 0.1 becomes 0.2" in rolled_back
    assert rolled_back.endswith("My_loans version 1 is live.\n")
    (listed,) = cli("list", *registry, "--json").json()["models"]
    assert (listed["live"], [version["threshold"] for version in listed["versions"]]) == (1, [0.2, 0.1])


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("amounts", "the row's own threshold"),
        ("review", "review when the probability is from 0.125 to 0.5"),
        ("grades", "most probable"),
    ],
)
def test_show_states_each_kind_of_policy(shared_registry, name, line):
    assert line in cli("show", "--name", name, "--registry", shared_registry).out


def test_score_gives_what_predict_gives(registry, tmp_path):
    frame = loans(200, seed=3)
    frame.write_csv(data := tmp_path / "new.csv")
    assert cli("score", data, "--output", tmp_path / "out.csv", "--registry", registry, "--json").json()["rows"] == 200
    scored = pl.read_csv(tmp_path / "out.csv")
    expected = pl.DataFrame(breakeven.load(registry=registry).predict(frame.to_dicts())["predictions"])
    assert scored.equals(
        frame.hstack(expected.select("probability", "threshold", "label", error=pl.lit(None, pl.String)))
    )


def test_the_demo_trains_on_the_bundled_data(tmp_path):
    assert "bad when its probability is at least 0.2" in cli("demo", "--no-serve", "--registry", tmp_path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere.csv", *LOAN_OPTIONS], "nowhere.csv"),
        (["train", "x.csv", *LOAN_OPTIONS, "--folds", "many"], "--folds"),
        (["show"], "give --name"),
        (["show", "--name", "nope"], "which holds: amounts, grades"),
        (["show", "--name", "loans", "--version", "4"], "no such version"),
        (["policy", "--name", "loans"], "give something to change"),
        (["rollback", "--name", "loans"], "no earlier release"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(shared_registry, arguments, message):
    result = cli(*arguments, "--registry", shared_registry)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_damaged_version_stops_the_server_and_names_the_file(registry):
    (registry / "loans/versions/1/scorer.npz").write_bytes(b"")
    run = subprocess.run([*BREAKEVEN, "serve", "--registry", registry], capture_output=True, text=True, timeout=120)
    assert run.returncode == 2
    assert "versions/1/scorer.npz is damaged" in run.stderr
    assert "Traceback" not in run.stderr


def imported_by(*arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    return {line.rsplit("|", 1)[-1].strip() for line in run.stderr.splitlines()}


@pytest.mark.parametrize("command", ["--help", "list", "show"])
def test_the_quick_commands_import_nothing_heavy(registry, command, monkeypatch):
    monkeypatch.setenv("BREAKEVEN_REGISTRY", str(registry))
    imported = imported_by("-m", "breakeven", command)
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "polars", "sklearn", "fastapi", "sqlalchemy"}


def test_the_server_loads_no_fitting_library(shared_registry):
    code = f"from breakeven.api.app import Service, Settings; Service(Settings(registry={str(shared_registry)!r}))"
    imported_by("-c", code)  # Compiling a kernel for the first time does import SciPy.
    imported = imported_by("-c", code)
    assert "numba" in imported
    assert not imported & {"sklearn", "glum", "pandas", "polars", "matplotlib", "scipy.linalg"}
