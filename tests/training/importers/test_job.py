import pickle
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import breakeven
from breakeven import InputError
from breakeven.training.importers.lgbm import LightGBM
from support.foreign import NUMBERS, gap, imported, loan_frame
from support.processes import cli
from support.samples import LOAN_OPTIONS

X, Y = loan_frame()
HELD, HELD_Y = loan_frame(600, seed=1)
STATUS = HELD_Y.map({0: "good", 1: "bad"})


def fitted(inputs=X, labels=Y, **parameters):
    return lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1, **parameters).fit(inputs, labels).booster_


@pytest.fixture(scope="module")
def booster():
    return fitted(scale_pos_weight=8, learning_rate=0.3)


@pytest.fixture
def run(booster, tmp_path):
    booster.save_model(tmp_path / "risk.txt")
    HELD.assign(status=STATUS).to_csv(tmp_path / "held.csv", index=False)
    files = [tmp_path / "risk.txt", "--held-out", tmp_path / "held.csv", "--registry", tmp_path / "models"]
    return lambda *options: cli("import", *files, *LOAN_OPTIONS, *options)


def test_the_command_publishes_an_ordinary_version(run, booster, tmp_path):
    result = run()
    assert "risk version 1 is live" in result.out
    assert "0 is good, 1 is bad" in result.out
    model = breakeven.load("risk", registry=tmp_path / "models")
    calibrating, testing = model.evidence.out_of_fold.positions, model.evidence.test.positions
    assert sorted([*calibrating, *testing]) == list(range(600))
    flagged = model.score(HELD.iloc[testing])["label"].to_numpy() == "bad"
    assert model.metrics()["confusion_matrix"]["tp"] == (flagged & (HELD_Y[testing] == 1)).sum()

    raw = booster.predict(HELD)
    assert (
        gap(
            model,
            HELD,
            expit(model.predictor.calibration.slope * logit(raw) + model.predictor.calibration.intercepts[0]),
        )
        < 1e-9
    )
    assert model.metrics()["log_loss"] < 0.8 * log_loss(HELD_Y[testing], raw[testing])
    assert cli("show", "--registry", tmp_path / "models").status == 0
    assert cli("report", "--registry", tmp_path / "models", "--output", tmp_path / "report.html").status == 0
    assert "imported from LightGBM" in (tmp_path / "report.html").read_text()
    assert cli("policy", "--cost-fp", 1, "--registry", tmp_path / "models", "--json").json()["version"] == 2


def test_without_calibration_the_probability_is_the_librarys(run, booster, tmp_path):
    assert run("--no-calibrate", "--json").json()["training"]["imported"]["calibrated"] is False
    assert gap(breakeven.load(registry=tmp_path / "models"), HELD, booster.predict(HELD)) < 1e-12


def test_the_test_rows_choose_nothing(booster):
    first = imported(booster, HELD, HELD_Y, calibrate=True)
    changed = HELD.copy()
    changed.loc[first.evidence.test.positions, "amount"] *= 50
    second = imported(booster, changed, HELD_Y, calibrate=True)
    assert (second.predictor.calibration, second.schema) == (first.predictor.calibration, first.schema)


def test_the_probability_is_that_of_the_positive_label_however_the_classes_were_numbered(booster):
    of_good = fitted(labels=1 - Y)
    assert gap(imported(of_good, HELD, STATUS, positive="bad"), HELD, 1 - of_good.predict(HELD)) < 1e-12
    assert gap(imported(booster, HELD, HELD_Y, positive=0), HELD, 1 - booster.predict(HELD)) < 1e-12
    with pytest.raises(InputError, match="worse than chance"):
        imported(of_good, HELD, HELD_Y)


def test_more_labels_that_were_not_numbered_in_sorted_order_are_refused():
    model = fitted(labels=Y + (X.age > 60))
    with pytest.raises(InputError, match="Write the target in held_out as 0, 1, 2"):
        imported(model, HELD, (HELD_Y + (HELD.age > 60)).map({0: "low", 1: "middle", 2: "high"}))
    with pytest.raises(InputError, match="has 3 classes"):
        imported(model, HELD, HELD_Y)


def test_named_inputs_are_found_in_any_order(booster):
    shuffled = HELD[HELD.columns[::-1]].rename(columns=str.upper).assign(note="text")
    assert gap(imported(booster, shuffled, HELD_Y), shuffled, booster.predict(HELD)) < 1e-12


def test_a_model_without_names_takes_the_columns_in_order():
    model, held = fitted(X[NUMBERS].to_numpy()), HELD[["shop", *NUMBERS]]
    with pytest.raises(InputError, match="no names for its 4 inputs"):
        imported(model, held, HELD_Y)
    assert gap(imported(model, held, HELD_Y, ignore="shop"), held, model.predict(held[NUMBERS].to_numpy())) < 1e-12


def test_an_input_that_is_empty_in_the_held_out_rows_still_counts(booster):
    assert gap(imported(booster, HELD.assign(income=np.nan), HELD_Y), HELD, booster.predict(HELD)) < 1e-12


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (HELD.drop(columns="age"), "the model needs age"),
        (HELD.assign(purpose=HELD.purpose.cat.codes), "no value of purpose"),
        (HELD.assign(age="old"), "held-out rows do not tell|takes age as a number"),
    ],
)
def test_held_out_rows_in_another_form_are_refused(booster, held, message):
    with pytest.raises(InputError, match=message):
        imported(booster, held, HELD_Y)


def test_a_copy_that_differs_from_its_library_is_not_published(run, tmp_path, monkeypatch):
    export = LightGBM.export

    def faulty(*arguments):
        trees = export(*arguments)
        return replace(trees, missing_left=~trees.missing_left)

    monkeypatch.setattr(LightGBM, "export", faulty)
    assert "nothing was published" in run().err
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace(b"leaf_value=", b"lost="), "cannot load"),
        (lambda text: b'{"learner": 1}', "cannot load"),
        (lambda text: b"", "is empty"),
        (pickle.dumps, "only if you trust"),
    ],
)
def test_a_damaged_file_is_named(run, tmp_path, damage, message):
    path = tmp_path / "risk.txt"
    path.write_bytes(damage(path.read_bytes()))
    result = run()
    assert result.status == 2
    assert "risk.txt" in result.err
    assert message in result.err


def test_a_file_with_windows_line_ends(run, tmp_path):
    path = tmp_path / "risk.txt"
    before = run("--json").json()["metrics"]
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert run("--json").json()["metrics"] == before


def test_a_missing_library_names_its_extra(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "breakeven.training.importers.lgbm")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert ".[lightgbm]" in run().err
