import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import breakeven
from breakeven.errors import InputError
from support.processes import cli
from support.samples import LOANS

OPTIONS = LOANS | {"model": "logistic", "folds": 2, "name": "loans"}


def with_proxy(rows, seed=0):
    random = np.random.default_rng(seed)
    bureau, debt, noise = random.normal(size=(3, rows)).round(2)
    group = random.random(rows) < 0.3
    district = (2 * group + 0.6 * noise).round(2)
    bad = random.random(rows) < expit(-2.2 - bureau + 0.6 * debt + 0.5 * district)
    columns = {"bureau": bureau, "debt": debt, "district": district, "group": np.where(group, "b", "a")}
    return pl.DataFrame(columns | {"status": np.where(bad, "bad", "good")})


FRAME = with_proxy(3000)


def test_the_proxy_is_found_with_the_figures_of_training_without_it(tmp_path):
    breakeven.train(FRAME, **OPTIONS, ignore="group", derive="far = district > 2", registry=tmp_path / "models")
    FRAME.with_columns(later=pl.row_index() % 5).write_csv(data := tmp_path / "loans.csv")
    command = ["alternatives", data, "--name", "loans", "--audit", "GROUP", "--registry", tmp_path / "models"]
    full, best, *others = json.loads(cli(*command, "--json").out)["alternatives"]
    assert (full["without"], full["adverse"], best["without"], len(others)) == ([], True, ["district", "far"], 3)
    reduced = breakeven.train(FRAME, **OPTIONS, ignore=["group", "district"], registry=None)
    scores = reduced.evidence.out_of_fold
    declined, bad = scores.probabilities[:, 0] >= 0.2, scores.classes == 1
    rates = [1 - declined[FRAME["group"].to_numpy()[scores.positions] == group].mean() for group in "ab"]
    assert best["adverse_impact_ratio"] == pytest.approx(min(rates) / max(rates))
    assert best["cost_per_row"] == pytest.approx(np.where(declined, 0.25 * ~bad, bad).mean())
    assert best["extra_cost_per_row"] == pytest.approx(best["cost_per_row"] - full["cost_per_row"])
    assert "district, far" in cli(*command).out


@pytest.mark.parametrize("points", [None, 10])
def test_a_card_loses_one_feature_at_a_time(points, tmp_path):
    edges = {"bureau": ("from 0", "below 0"), "district": ("below 1", "from 1")}
    card = [
        {"feature": name, "bin": label, "points": given}
        for name, labels in edges.items()
        for label, given in zip(labels, (points, 0), strict=True)
    ]
    options = OPTIONS | {"model": "scorecard", "card": card, "increasing": "district"}
    breakeven.train(FRAME, **options, audit="group", registry=tmp_path)
    found = breakeven.alternatives(FRAME, registry=tmp_path)["alternatives"]
    assert [entry["without"] for entry in found] == [[], ["district"], ["bureau"]]


def test_a_release_that_newly_marks_a_group_needs_force(tmp_path):
    options = OPTIONS | {"audit": "group", "registry": tmp_path}
    breakeven.train(FRAME, **options | {"cost_fp": 5})
    with pytest.raises(InputError, match=r"adverse impact: audit: .*group b"):
        breakeven.policy(registry=tmp_path, cost_fp=0.25, promote=True)
    breakeven.promote(registry=tmp_path, version=2, force=True)
    assert (
        breakeven.policy(registry=tmp_path, cost_fp=0.24, promote=True).version
        == breakeven.load(registry=tmp_path).version
    )


@pytest.mark.parametrize(("name", "noted"), [("zip_code", True), ("PostCode", True), ("unzipped", False)])
def test_a_feature_named_like_a_proxy_is_pointed_out(name, noted):
    model = breakeven.train(FRAME.head(400).rename({"district": name}), **OPTIONS, registry=None)
    assert any(remark.startswith(f"{name} is a feature") for remark in model.provenance.remarks) == noted
