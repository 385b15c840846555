import pytest

import breakeven
from breakeven.options.declaration import declared
from breakeven.options.spec import Spec
from support.processes import cli
from support.samples import LOAN_OPTIONS, LOANS, loans
from support.traffic import client_of


@pytest.mark.parametrize("command", ["train", "import"])
def test_a_command_takes_just_the_options_that_the_spec_declares_for_it(command):
    shown, own = cli(command, "--help").out, {each.name for each in declared(Spec, command)}
    everyones = own | {each.name for other in ("train", "import") for each in declared(Spec, other)}
    assert {name for name in everyones if f"  --{name.replace('_', '-')} " in shown} == own


def test_the_help_of_train_is_by_topic():
    sections = dict(part.split(":\n", 1) for part in cli("train", "--help").out.split("\n\n")[2:])
    homes = {"--target": "Labels and rows", "--cost-fn": "Costs", "--min-recall": "Limits", "--id": "Columns"}
    homes |= {"--test": "Testing", "--seed": "Testing", "--folds": "The model", "--decimal": "Reading the file"}
    for flag, topic in homes.items():
        assert [name for name, text in sections.items() if f"  {flag} " in text] == [topic]


def test_python_refuses_another_commands_option():
    with pytest.raises(TypeError, match="calibrate"):
        breakeven.train(loans(), **LOANS, calibrate=False, registry=None)


def test_an_error_names_an_option_as_its_caller_spells_it(registry, tmp_path):
    loans().write_csv(path := tmp_path / "loans.csv")
    refusal = cli("train", path, *LOAN_OPTIONS, "--min-recall", 0.5, "--threshold", 0.3, "--registry", tmp_path / "r")
    assert "--threshold fixes the cutoff; leave it out, or --min-recall" in refusal.err
    with pytest.raises(breakeven.InputError, match=r"^threshold fixes the cutoff; leave it out, or min_recall"):
        breakeven.train(path, **LOANS, min_recall=0.5, threshold=0.3, registry=None)
    reply = client_of(registry).get("/threshold?min_recall=0.5&threshold=0.3")
    assert reply.json()["error"]["message"] == "threshold fixes the cutoff; leave it out, or min_recall"
