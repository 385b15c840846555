import shlex

from breakeven.cli import simulation
from support.processes import cli


def test_the_simulation_keeps_to_a_new_folder_and_its_printed_next_step_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BREAKEVEN_LOG", "real.db")
    monkeypatch.setenv("BREAKEVEN_REGISTRY", "real")
    monkeypatch.setattr(simulation, "CASES_A_DAY", 30)
    (tmp_path / "simulation").mkdir()
    printed = cli("simulate").out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["simulation", "simulation-2"]
    assert not any((tmp_path / "simulation").iterdir())

    page = tmp_path / "simulation-2/live.html"
    assert page.as_uri() in printed
    assert "The probabilities of versions 1 and 2 are off" in page.read_text(encoding="utf-8")
    assert "the canary, version 2, was rolled back" in page.read_text(encoding="utf-8")
    (step,) = (shlex.split(line) for line in printed.splitlines() if " retrain " in line)
    assert "simulated_loans version 3 is live" in cli(*step[step.index("retrain") :]).out
