import tomllib

import pytest

import breakeven
from support.processes import cli
from support.samples import loans

CONFIG = """
target = "status"
positive = "bad"
costs = "costs.toml"
test = "later.csv"
registry = "kept"
model = ["logistic", "spline"]
unpenalised = true
categorical = "shop"
ignore = ["age"]
seed = 7
folds = 2
"""
COSTS = """
actions.approve = { good = 0, bad = "0.01 * amount" }
actions."look again" = { good = 1, bad = 3 }
actions.decline = { good = 4, bad = 0 }
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("BREAKEVEN_REGISTRY", raising=False)
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "project").mkdir()
    loans().write_csv("loans.csv")
    loans(200, seed=1).write_csv(folder / "later.csv")
    (folder / "train.toml").write_text(CONFIG)
    (folder / "costs.toml").write_text(COSTS)
    return folder


def test_the_command_line_wins_and_a_versions_own_config_trains_it_again(folder):
    typed = ("--seed", 0, "--no-unpenalised", "--model", "logistic")
    assert cli("train", "loans.csv", "--config", "project/train.toml", *typed).status == 0
    first = breakeven.load(registry=folder / "kept")
    spec = first.provenance.spec
    assert (spec.seed, spec.unpenalised, spec.model) == (0, False, ("logistic",))
    assert (spec.folds, spec.ignore, spec.reading.categorical) == (2, ("age",), ("shop",))
    assert first.provenance.test_rows == 200

    shown = cli("show", "--config", "--registry", folder / "kept").out
    assert tomllib.loads(shown)["costs"]["actions"]["look again"] == {"good": 1, "bad": 3}
    (folder / "costs.toml").unlink()
    (folder / "again.toml").write_text(shown)
    again = ("train", "loans.csv", "--config", folder / "again.toml")
    assert "<the path of later>" in cli(*again).err
    assert cli(*again, "--test", folder / "later.csv").status == 0
    second = breakeven.load(registry="models")
    assert second.provenance == first.provenance
    assert second.score(loans()).equals(first.score(loans()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost-fp = 1", "cost-fp is not an option of train; did you mean cost_fp?"),
        ("calibrate = false", "calibrate is not an option of train"),
        ("[reading]\nsheets = 'a'", "sheets is not an option of train; did you mean sheet?"),
        ("folds = 'five'", "folds is of the wrong type. Expected `int`, got `str`"),
        ("unpenalised = 'false'", "unpenalised is of the wrong type"),
        ("ignore = ['age', 3]", "ignore is of the wrong type"),
        ("folds = ", "is not valid TOML"),
        ("folds = 2", "--target is required"),
    ],
)
def test_a_bad_config_is_refused_by_name(folder, text, message):
    (folder / "train.toml").write_text(text)
    refusal = cli("train", "loans.csv", "--config", folder / "train.toml")
    assert refusal.status == 2
    assert message in refusal.err


def test_a_code_for_no_value_may_be_written_as_a_number(folder):
    (folder / "train.toml").write_text(f'{CONFIG}missing = [-999, "NO HIT"]')
    assert cli("train", "loans.csv", "--config", "project/train.toml").status == 0
    assert breakeven.load(registry=folder / "kept").provenance.spec.missing == ("-999", "NO HIT")
