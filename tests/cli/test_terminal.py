"""What the commands print fits the screen, and loses nothing that needs attention."""

import json
import re
import shlex
import subprocess
import time

import numpy as np
import polars as pl
import pytest
from typer.main import get_command

import breakeven
from breakeven import progress
from breakeven.cli import app, demo, display, waiting
from breakeven.cli.overview import TASKS
from support.processes import cli
from support.samples import REVIEW_COSTS

RULES = """
[rules.blocked]
when = 'card in list("blocked")'
then = "bad"
"""


@pytest.fixture(params=[80, 120])
def columns(request, monkeypatch):
    """A terminal of 80 columns, or a pipe."""
    if request.param == 80:
        monkeypatch.setattr(display, "width", lambda: 80)
        monkeypatch.setattr(demo, "width", lambda: 80)
    return request.param


def fitted(result, columns, most=45):
    """Check the size of a command's output, and return it as one line."""
    assert result.status == 0, result.err
    lines = result.out.splitlines()
    assert len(lines) <= most, result.out
    assert max(map(len, lines)) <= columns, result.out
    return " ".join(result.out.split())


def wide_table(seed, rows=1500):
    random = np.random.default_rng(seed)
    bad = random.random(rows) < 0.3
    noise = {f"a_long_name_of_a_characteristic_{number}": random.normal(size=rows) for number in range(40)}
    return pl.DataFrame(
        {
            "status": np.where(bad, "bad", "good"),
            "arrears": 1.8 * bad + random.normal(size=rows),
            "amount": random.uniform(100, 900, rows),
            "band": np.where(random.random(rows) < 0.2 + 0.6 * bad, "young", "old"),
            "card": [f"C{number}" for number in random.integers(400, size=rows)],
            **{f"zip_{number}": [f"{code}xx" for code in random.integers(100, 130, rows)] for number in range(4)},
            **noise,
        }
    )


def test_a_crowded_summary_fits_and_keeps_every_warning(columns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wide_table(0).write_csv("wide.csv")
    wide_table(1).write_csv("later.csv")
    (tmp_path / "rules.toml").write_text(RULES)
    (tmp_path / "codes.toml").write_text('[reasons.R1]\ntext = "The loan is large"\nfeatures = ["amount"]')
    costs = shlex.split("--target status --positive bad --cost-fp 0.2*amount --cost-fn 0.6*amount")
    options = shlex.split("--model scorecard --folds 2 --audit band --ignore card --rules rules.toml")
    trained = cli("train", "wide.csv", *costs, *options, "--reason-codes", "codes.toml")
    assert trained.out.startswith("Decision: bad when")
    for said in fitted(trained, columns), fitted(cli("retrain", "later.csv"), columns):
        assert "arrears alone has an AUC" in said
        assert "Each of zip_0, zip_1, zip_2, zip_3 is a feature" in said
        assert "Adverse impact by band" in said
        assert "blocked cannot be tested" in said
        assert "have no wording for their main reason" in said
        assert "show --name wide" in said
        assert "cost column" not in said
    assert "only once the list blocked exists in their log: breakeven lists add blocked" in fitted(trained, columns)
    fitted(cli("show"), columns, most=1000)
    fitted(cli("scorecard"), columns, most=1000)

    revised = fitted(cli("policy", "--cost-fn", "0.9*amount", "--promote"), columns, most=30)
    assert revised.startswith("What changes: - costs:")
    assert "version 1 version 3" in revised
    for said in revised, fitted(cli("rollback"), columns), fitted(cli("promote", "--version", 3), columns):
        assert "lists add" not in said

    imported = cli("import", "--score", "arrears", "--held-out", "wide.csv", *costs, "--name", "score")
    assert "Saving: " in fitted(imported, columns)


def test_the_demo_fits_and_ends_on_what_to_try(columns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("breakeven.api.run.serve", lambda settings: None)
    monkeypatch.setattr("logging.disable", lambda level: None)
    result = cli("demo")
    assert fitted(result, columns).endswith("breakeven simulate")
    request = shlex.split(re.search(r"(?s)curl .*}]}'", result.out)[0])
    assert len(json.loads(request[-1])["rows"][0]) == 20


@pytest.mark.parametrize("columns", [20, 40, 80])
def test_a_shell_reads_a_wrapped_command_as_it_was_given(columns):
    words = ["--derive", 'rate = mean(outcome == "fraud", by=terminal, over="7d")', "--force", "--name", "it's a name"]
    wrapped = "\n".join(display.wrap(display.Copyable(shlex.join(["printf", "%s|", *words])), columns))
    assert "\n" in wrapped
    printed = subprocess.run(["sh", "-c", wrapped], capture_output=True, text=True, check=True).stdout
    assert printed.split("|")[:-1] == words


def test_a_wide_table_keeps_every_number_whole(columns):
    numbers = [f"{number:,}" for number in range(10**6, 10**6 + 20)]
    lines = list(display.table(["group", *["a long header"] * 20], [["first", *numbers]]))
    assert max(map(len, lines)) <= columns
    assert [word for line in lines if "first" in line for word in line.split()[1:]] == numbers


def test_help_lists_every_command_once_and_cuts_nothing_short():
    assert sorted(name for task in TASKS.values() for name in task) == sorted(get_command(app).commands)
    for arguments in ("--help",), ("lists", "--help"):
        assert not re.search(r"\w\.\.\.$", cli(*arguments).out, re.MULTILINE)


def test_only_slow_work_shows_progress_and_a_pipe_gets_few_lines(capsys, monkeypatch):
    with waiting.showing_progress("Scoring"):
        progress.count(5, "rows scored")
    assert capsys.readouterr() == ("", "")

    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0.02)
    with waiting.showing_progress("Scoring"):
        for _ in range(50):
            progress.count(1000, "rows scored")
            time.sleep(0.01)
    out, err = capsys.readouterr()
    assert not out
    assert 1 <= len(err.splitlines()) <= 6
    assert re.search(r"Scoring: \d+,000 rows scored", err)


def summary(*arguments):
    return fitted(cli(*arguments), 120)


def test_only_the_first_release_that_reads_a_list_asks_for_it(registry, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(RULES.replace("card", "shop"))
    assert "lists add blocked" in summary("policy", "--rules", rules, "--promote", "--registry", registry)
    assert "lists add" not in summary("policy", "--cost-fn", 2, "--promote", "--registry", registry)


def test_a_cap_that_the_test_rows_pass_needs_attention(tmp_path):
    options = {"target": "status", "positive": "bad", "costs": REVIEW_COSTS, "max_rate": {"review": 0.05}}
    options |= {"feature": ["arrears"], "model": "logistic", "folds": 2, "registry": tmp_path}
    usual, borderline = wide_table(1), wide_table(2).with_columns(pl.col("arrears") / 10 + 0.6)
    for name, tested in (("usual", usual), ("borderline", borderline)):
        breakeven.train(wide_table(0), test=tested, **options, name=name)
        printed = summary("policy", "--name", name, "--points", 600, "--registry", tmp_path)
        assert ("but its cap is 5.0%" in printed) == (name == "borderline")
