import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy.special import expit

from breakeven import InputError
from support.foreign import NUMBERS, awkward, gap, imported, loan_frame

# Users still have files of the boosters that XGBoost deprecates.
pytestmark = pytest.mark.filterwarnings("ignore:.*`booster=(dart|gblinear)` is deprecated")

X, Y = loan_frame()
HELD, HELD_Y = loan_frame(300, seed=1)


def fitted(inputs=X, labels=Y, fit=None, **parameters):
    defaults = {"n_estimators": 30, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
    return xgboost.XGBClassifier(**defaults | parameters).fit(inputs, labels, **fit or {})


def splits(model):
    trees = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
    found = {name: [] for name in NUMBERS}
    for tree in trees.get("gbtree", trees)["model"]["trees"]:
        for at, point, child in zip(
            tree["split_indices"], tree["split_conditions"], tree["left_children"], strict=True
        ):
            if child >= 0 and X.columns[at] in found:
                found[X.columns[at]].append(point)
    return found


@pytest.mark.parametrize(
    ("suffix", "parameters"),
    [
        ("json", {}),
        ("ubj", {"max_cat_to_onehot": 100, "scale_pos_weight": 3, "base_score": 0.1}),
        ("json", {"booster": "dart", "rate_drop": 0.3}),
        ("json", {"num_parallel_tree": 3, "subsample": 0.5, "gamma": 2, "tree_method": "approx"}),
        ("json", {"base_score": 0.9999}),
    ],
)
def test_a_file_gives_xgboosts_probabilities(tmp_path, suffix, parameters):
    model = fitted(**parameters)
    model.save_model(path := tmp_path / f"model.{suffix}")
    rows = awkward(HELD, splits(model))
    assert gap(imported(path, HELD, HELD_Y), rows, model.predict_proba(rows)[:, 1]) < 1e-6


@pytest.mark.parametrize("missing", [-999.9, 0])
def test_a_stand_in_for_missing(tmp_path, missing):
    ours, theirs = (frame.fillna({"income": missing}) for frame in (X, HELD))
    model = fitted(ours, missing=missing)
    model.save_model(path := tmp_path / "model.json")
    rows = awkward(theirs, splits(model) | {"income": [missing]})
    for version in (imported(path, theirs, HELD_Y, missing=missing), imported(model, theirs, HELD_Y)):
        assert gap(version, rows, model.predict_proba(rows)[:, 1]) < 1e-6


def test_pruned_trees_whose_deleted_nodes_stay_in_the_file():
    model = fitted(X[NUMBERS], tree_method="exact", gamma=3, max_depth=6, enable_categorical=False)
    trees = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(int(tree["tree_param"]["num_deleted"]) for tree in trees)
    version, rows = imported(model, HELD, HELD_Y), awkward(HELD[NUMBERS], {})
    assert gap(version, rows, model.predict_proba(rows)[:, 1]) < 1e-6
    expected = model.get_booster().predict(xgboost.DMatrix(rows[:1]), pred_contribs=True)[0, :-1]
    reasons = version.predict(rows[:1], reasons=4)["predictions"][0]["reasons"]
    served = {reason["feature"]: reason["contribution"] for reason in reasons}
    assert served == pytest.approx(dict(zip(NUMBERS, expected, strict=True)), abs=1e-5)


def test_an_unseen_category_scores_as_the_average_known_one():
    model = fitted()
    version, average = imported(model, HELD, HELD_Y), 0
    for level, share in HELD.purpose[version.evidence.out_of_fold.positions].value_counts(normalize=True).items():
        purposes = pd.Categorical([level] * len(HELD), dtype=X.purpose.dtype)
        average += share * model.predict(HELD.assign(purpose=purposes), output_margin=True)
    assert gap(version, HELD.assign(purpose="boat"), expit(average)) < 1e-6


def test_trees_after_the_best_round_are_left_out(tmp_path):
    model = fitted(fit={"eval_set": [(HELD, HELD_Y)], "verbose": False}, n_estimators=99, early_stopping_rounds=10)
    model.save_model(path := tmp_path / "model.json")
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert gap(imported(path, HELD, HELD_Y), HELD, model.predict_proba(HELD)[:, 1]) < 1e-6


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_three_classes(objective):
    model = fitted(labels=Y + (X.age > 60), objective=objective)
    rows = awkward(HELD, splits(model))
    assert gap(imported(model, HELD, HELD_Y + (HELD.age > 60)), rows, model.predict_proba(rows)) < 1e-6


def test_a_bare_array_with_coded_categories():
    def coded(frame):
        return frame[NUMBERS].assign(shop=frame.shop.str[1:].astype(float))

    model = fitted(coded(X).to_numpy(), feature_types=[*"qqqqc"])
    rows = awkward(coded(HELD), {})
    assert gap(imported(model, coded(HELD), HELD_Y), rows, model.predict_proba(rows.to_numpy())[:, 1]) < 1e-6
    for shop in (HELD.shop, HELD["trade code"]):
        with pytest.raises(InputError, match="no names for the categories of shop"):
            imported(model, HELD[NUMBERS].assign(shop=shop), HELD_Y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_category_names_beyond_ascii(library):
    names = {"Home": "Genève", "car": "Köln", "travel": "Zürich"}
    ours, theirs = (frame[["age"]].assign(town=frame.purpose.cat.rename_categories(names)) for frame in (X, HELD))

    def given(frame):
        return frame if library == "pandas" else pl.from_pandas(frame).cast({"town": pl.Enum(names.values())})

    model = fitted(given(ours))
    assert gap(imported(model, theirs, HELD_Y), theirs, model.predict_proba(given(theirs))[:, 1]) < 1e-6


def test_names_that_xgboost_may_lose_are_refused_or_exact():
    names = {"Home": "あああ", "car": "いいい", "travel": "ううう"}
    inputs = pd.DataFrame({"town": X.purpose.cat.rename_categories(names)})
    model = fitted(inputs)
    stored = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["cats"]
    if len(stored["enc"][0]["values"]) == len("".join(names.values()).encode()):
        assert gap(imported(model, inputs, Y), inputs, model.predict_proba(inputs)[:, 1]) < 1e-6
    else:
        with pytest.raises(InputError, match="cut short the category names of town"):
            imported(model, inputs, Y)


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"booster": "gblinear", "max_depth": None}, "gblinear"),
        ({"objective": "binary:hinge"}, "binary:hinge"),
        ({"labels": np.column_stack((Y, 1 - Y))}, "several targets"),
        ({"labels": Y + (X.age > 60), "multi_strategy": "multi_output_tree"}, "multi_output_tree"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(parameters, named):
    with pytest.raises(InputError, match=named):
        imported(fitted(X[NUMBERS], n_estimators=2, **parameters), HELD, HELD_Y)


@pytest.mark.parametrize("labels", [(0, 1), ("good", "bad"), ("no", "yes")])
@pytest.mark.parametrize(("positive", "objective"), [(0, "softprob"), (1, "softprob"), (1, "softmax")])
def test_a_softmax_over_two_classes(labels, positive, objective):
    booster = fitted(objective=f"multi:{objective}", num_class=2, n_estimators=10).get_booster()
    version = imported(booster, HELD, HELD_Y.map(dict(enumerate(labels))), positive=labels[positive])
    booster.set_param("objective", "multi:softprob")
    assert gap(version, HELD, booster.predict(xgboost.DMatrix(HELD, enable_categorical=True))[:, positive]) < 1e-6
