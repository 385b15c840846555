import lightgbm
import pandas as pd
import pytest
from scipy.stats import spearmanr

from breakeven import InputError
from support.foreign import NUMBERS, awkward, gap, imported, loan_frame

X, Y = loan_frame()
HELD, HELD_Y = loan_frame(300, seed=1)


def fitted(inputs=X, labels=Y, fit=None, **parameters):
    defaults = {"n_estimators": 30, "num_leaves": 12, "min_data_per_group": 10, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMClassifier(**defaults | parameters).fit(inputs, labels, **fit or {})


def splits(model):
    nodes = model.booster_.trees_to_dataframe()
    return {name: nodes.threshold[nodes.split_feature == name] for name in NUMBERS}


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"sigmoid": 0.7, "use_missing": False},
        {"boosting_type": "dart", "objective": "cross_entropy"},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        {"min_child_samples": 10_000},
    ],
)
def test_a_file_gives_lightgbms_probabilities(tmp_path, parameters):
    model = fitted(**parameters)
    model.booster_.save_model(path := tmp_path / "model.txt")
    rows = awkward(HELD, splits(model))
    rows["shop"] = rows.shop.cat.rename_categories({"s3": "a new shop"})
    assert gap(imported(path, HELD, HELD_Y), rows, model.predict_proba(rows)[:, 1]) < 1e-12


@pytest.mark.parametrize("labels", [(0, 1), ("good", "bad"), ("no", "yes")])
@pytest.mark.parametrize("positive", [0, 1])
def test_a_softmax_over_two_classes(tmp_path, labels, positive):
    booster = fitted(objective="multiclass", num_class=2, n_estimators=10).booster_
    booster.save_model(path := tmp_path / "model.txt")
    held_y, expected = HELD_Y.map(dict(enumerate(labels))), booster.predict(HELD)[:, positive]
    assert gap(imported(path, HELD, held_y, positive=labels[positive]), HELD, expected) < 1e-12
    calibrated = imported(path, HELD, held_y, positive=labels[positive], calibrate=True)
    assert spearmanr(calibrated.score(HELD)["probability"], expected).statistic > 0.999


def test_three_named_classes():
    def grades(frame, bad):
        return (bad + (frame.age > 60)).map({0: "low", 1: "Middle", 2: "high"})

    model = fitted(labels=grades(X, Y))
    rows = awkward(HELD, splits(model))
    expected = pd.DataFrame(model.predict_proba(rows), columns=model.classes_)[["high", "low", "Middle"]]
    for source in (model, model.booster_):
        assert gap(imported(source, HELD, grades(HELD, HELD_Y)), rows, expected) < 1e-12


def test_integers_declared_as_categories_beside_named_ones():
    ours, theirs = (frame[["trade code", "age", "purpose"]].astype({"trade code": int}) for frame in (X, HELD))
    model = fitted(ours, fit={"categorical_feature": ["trade code", "purpose"]})
    rows = pd.concat([theirs, theirs.assign(**{"trade code": 1234}), theirs.assign(**{"trade code": -1})])
    assert gap(imported(model, theirs, HELD_Y), rows, model.predict_proba(rows)[:, 1]) < 1e-12


def test_a_category_of_more_levels_than_one_word_of_a_bitset_holds():
    ours, theirs = (frame[["amount", "age"]].astype({"age": "category"}) for frame in (X, HELD))
    model = fitted(ours, cat_smooth=1, min_child_samples=5)
    assert "cat_boundaries=0 2" in model.booster_.model_to_string()
    assert gap(imported(model, theirs, HELD_Y), theirs, model.predict_proba(theirs)[:, 1]) < 1e-12


def test_an_ordered_category_is_split_by_its_order():
    ordered = pd.CategoricalDtype(["travel", "car", "Home"], ordered=True)
    ours, theirs = (frame.astype({"purpose": ordered}) for frame in (X, HELD))
    model = fitted(ours)
    assert gap(imported(model, theirs, HELD_Y), theirs, model.predict_proba(theirs)[:, 1]) < 1e-12


def test_a_category_that_looks_like_a_gap_keeps_its_meaning():
    ours, theirs = (frame.assign(purpose=frame.purpose.cat.rename_categories({"travel": "?"})) for frame in (X, HELD))
    model = fitted(ours)
    version = imported(model, theirs, HELD_Y)
    expected = model.predict_proba(theirs)[:, 1]
    assert gap(version, theirs, expected) < 1e-12
    assert version.evidence.test.probabilities.ravel() == pytest.approx(
        expected[version.evidence.test.positions], abs=1e-12
    )


def test_categories_that_differ_only_in_case_are_refused():
    inputs = X.assign(purpose=X.purpose.cat.rename_categories({"travel": "Car"}))
    with pytest.raises(InputError, match='tells "car" from "Car" in purpose'):
        imported(fitted(inputs, n_estimators=2), inputs, Y)


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"zero_as_missing": True}, "zero_as_missing"),
        ({"linear_tree": True}, "linear_tree"),
        ({"objective": "multiclassova", "labels": Y + (X.age > 60)}, "multiclassova"),
        ({"objective": "regression"}, "regression"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(parameters, named):
    with pytest.raises(InputError, match=named):
        imported(fitted(n_estimators=3, **parameters), HELD, HELD_Y)


def test_reasons_are_lightgbms_own_contributions():
    model = fitted()
    version = imported(model, HELD, HELD_Y)
    expected = pd.DataFrame(model.predict(HELD[:20], pred_contrib=True), columns=[*X.columns, "base"])
    for row, prediction in enumerate(version.predict(HELD[:20], reasons=len(X.columns))["predictions"]):
        served = {reason["feature"]: reason["contribution"] for reason in prediction["reasons"]}
        assert served | {"base": prediction["base"]} == pytest.approx(expected.loc[row].to_dict(), abs=1e-9)
    assert version.training["profile"]["features"][0]["importance"] > 0


def test_an_exact_copy_with_an_output_too_many_is_refused(monkeypatch):
    monkeypatch.setattr("breakeven.training.export._softmax_to_log_odds", lambda trees: trees)
    booster = fitted(objective="multiclass", num_class=2, n_estimators=3).booster_
    with pytest.raises(InputError, match=r"2 output\(s\) for 2 classes"):
        imported(booster, HELD, HELD_Y.map({0: "good", 1: "bad"}), positive="bad")


def test_a_model_that_calibration_would_make_a_constant_is_refused(tmp_path):
    # Backwards, but on too few rows to be sure of it.
    few = HELD_Y.groupby(HELD_Y).head(10).index
    with pytest.raises(InputError, match="every case would get the same probability"):
        imported(fitted(labels=1 - Y), HELD.loc[few], HELD_Y[few], calibrate=True, registry=tmp_path)
    assert not any(tmp_path.iterdir())
