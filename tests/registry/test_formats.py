import json
import shutil
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import breakeven
from breakeven.options.spec import Spec
from breakeven.registry import manifest
from support.manifests import RELEASED
from support.processes import cli
from support.samples import LOANS, REVIEW_COSTS, loans


@pytest.mark.parametrize(
    "place", ["", "policy", "policy.costs", "calibration", "schema.features.0", "training", "training.spec"]
)
def test_a_stored_field_that_is_not_known_is_refused_by_name(registry, place):
    path = registry / "loans/versions/1/manifest.json"
    inner = document = json.loads(path.read_text())
    for key in filter(None, place.split(".")):
        inner = inner[int(key) if key.isdigit() else key]
    inner["vetoes"] = ["age < 18"]
    del document["checksum"]
    path.write_text(json.dumps(document | {"checksum": manifest._checksum_of_json(document)}))
    with pytest.raises(breakeven.DamagedError, match=r"vetoes.*upgrade"):
        breakeven.load(registry=registry)


def test_a_new_version_is_in_a_format_that_the_first_release_refuses(registry):
    assert json.loads((registry / "loans/versions/1/manifest.json").read_text())["format"] > 1


def test_a_version_of_format_1_gets_the_spec_that_trained_it():
    spec = breakeven.load("votes", registry=RELEASED).provenance.spec
    assert spec == Spec(**LOANS, cost_tp=0, cost_tn=0, audit="owner", prevalence=0.1, model="knn", folds=2)
    assert breakeven.load("trees", registry=RELEASED).provenance.spec.costs == REVIEW_COSTS
    assert breakeven.load("blend", registry=RELEASED).provenance.spec.max_flag_rate == 0.2


@pytest.mark.parametrize("name", ["blend", "classes", "trees", "votes"])
def test_a_version_of_format_1_can_be_revised(tmp_path, name):
    registry = shutil.copytree(RELEASED, tmp_path / "models")
    old = breakeven.load(name, registry=registry)
    breakeven.policy(name, registry=registry, no_limits=True, promote=True)
    new = breakeven.load(name, registry=registry)
    assert (new.version, new.provenance.revised_from, new.training["candidates"]) == (2, 1, old.training["candidates"])
    assert new.roc() == old.roc() | {"version": 2}


def test_a_version_of_format_1_opens_with_no_auc_and_with_options_of_loose_types(tmp_path):
    registry = shutil.copytree(RELEASED, tmp_path / "models")
    document = json.loads((path := registry / "votes/versions/1/manifest.json").read_text())
    document["training"]["candidates"][0]["auc"] = None
    document["training"]["reading"]["sheet"], document["training"]["seed"] = 2024, True
    del document["checksum"]
    path.write_text(json.dumps(document | {"checksum": manifest._checksum_of_json(document)}))
    spec = breakeven.load("votes", registry=registry).provenance.spec
    assert (spec.reading.sheet, spec.seed) == ("2024", 1)
    for command in (["show"], ["report", "--output", tmp_path / "report.html"]):
        assert cli(*command, "--name", "votes", "--registry", registry).status == 0


def test_options_of_any_numeric_type_are_stored_as_declared(tmp_path):
    given = {
        "folds": 2.0,
        "test_share": Fraction(1, 4),
        "threshold": Decimal("0.5"),
        "ignore": np.array(["age", "shop"]),
    }
    breakeven.train(loans(400), **LOANS, **given, model="logistic", registry=tmp_path)
    spec = breakeven.load(registry=tmp_path).provenance.spec
    assert [getattr(spec, name) for name in given] == [2, 0.25, 0.5, ("age", "shop")]


def test_a_stored_spec_trains_the_same_model_again(tmp_path):
    (costs := tmp_path / "costs.toml").write_text("[actions.yes]\ngood=0\nbad=4\n[actions.no]\ngood=1\nbad=0\n")
    options = {"target": "status", "positive": "BAD", "model": "logistic", "ignore": ["age"], "seed": 3, "folds": 2}
    breakeven.train(loans(), **options, costs=costs, registry=tmp_path / "models")
    costs.unlink()
    first = breakeven.load(registry=tmp_path / "models")
    again = {name: value for name, value in vars(first.provenance.spec).items() if name not in ("calibrate", "score")}
    assert breakeven.train(loans(), **again, registry=None).metrics() == first.metrics() | {"version": None}
