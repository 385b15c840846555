import numpy as np
import pytest
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

from breakeven import InputError
from support.foreign import NUMBERS, awkward, gap, imported, loan_frame

X, Y = loan_frame()
HELD, HELD_Y = loan_frame(300, seed=1)
PLAIN = [*NUMBERS, "owner"]
TREES = {"n_estimators": 10, "max_depth": 6, "random_state": 0}


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def labels(frame, bad, classes):
    return (bad + (classes == 3) * (frame.age > 60)).map({0: "good", 1: "bad", 2: "Worst"})


def splits(model):
    trees = [estimator.tree_ for estimator in np.ravel(getattr(model, "estimators_", []))]
    return {name: [t for tree in trees for t in tree.threshold[tree.feature == at]] for at, name in enumerate(NUMBERS)}


def served_gap(model, inputs, rows, classes):
    positive = {"positive": "bad"} if classes == 2 else {}
    version = imported(model, inputs, labels(HELD, HELD_Y, classes), **positive)
    served = version.classes[classes == 2 :]
    return gap(version, rows, model.predict_proba(rows)[:, [list(model.classes_).index(label) for label in served]])


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (RandomForestClassifier(**TREES), 2),
        (RandomForestClassifier(**TREES, class_weight="balanced"), 3),
        (ExtraTreesClassifier(**TREES), 2),
        (GradientBoostingClassifier(**TREES), 3),
        (GradientBoostingClassifier(**TREES, loss="exponential"), 2),
        (GradientBoostingClassifier(**TREES, init="zero"), 2),
        (LogisticRegression(solver="newton-cholesky"), 2),
        (LogisticRegression(solver="newton-cholesky"), 3),
    ],
)
def test_an_estimator_gives_its_own_probabilities(model, classes):
    gaps = get_tags(model).input_tags.allow_nan
    ours, theirs = (frame[PLAIN] if gaps else frame[PLAIN].fillna(50) for frame in (X, HELD))
    model.fit(ours, labels(X, Y, classes))
    assert served_gap(model, theirs, awkward(theirs, splits(model), gaps=gaps), classes) < 1e-9


@pytest.mark.parametrize("classes", [2, 3])
def test_gradient_boosting_that_stopped_early(classes):
    ours, theirs = (frame[PLAIN].fillna(50) for frame in (X, HELD))
    model = GradientBoostingClassifier(n_estimators=500, learning_rate=0.5, n_iter_no_change=2, random_state=0)
    assert model.fit(ours, labels(X, Y, classes)).n_estimators_ < 50
    assert served_gap(model, theirs, awkward(theirs, splits(model), gaps=False), classes) < 1e-9


@pytest.mark.parametrize("classes", [2, 3])
def test_a_sparsified_logistic_regression(classes):
    model = LogisticRegression(solver="newton-cholesky").fit(X[["age", "balance"]], labels(X, Y, classes)).sparsify()
    assert served_gap(model, HELD, HELD[["age", "balance"]], classes) < 1e-9


@pytest.mark.parametrize("classes", [2, 3])
def test_histogram_boosting_with_named_categories(classes):
    model = HistGradientBoostingClassifier(max_iter=15).fit(X, labels(X, Y, classes))
    # It splits halfway between neighbouring values.
    rows = awkward(HELD, {"age": np.arange(18, 80) + 0.5})
    rows["shop"] = rows.shop.cat.rename_categories({"s3": "a new shop"})
    assert served_gap(model, HELD, rows, classes) < 1e-9


def test_histogram_boosting_with_tick_boxes():
    def with_ticks(frame):
        ticks = {name: np.where(frame[name] > frame[name].median(), "Y", None) for name in ("amount", "balance")}
        return frame[["age", "purpose"]].assign(**ticks).astype(dict.fromkeys(ticks, "category"))

    model = HistGradientBoostingClassifier(max_iter=15).fit(with_ticks(X), labels(X, Y, 2))
    assert served_gap(model, with_ticks(HELD), with_ticks(HELD), 2) < 1e-9


def test_a_logistic_regression_takes_a_gap_as_the_mean_but_not_in_the_held_out_rows():
    model = LogisticRegression().fit(X[["age", "balance"]], Y)
    version = imported(model, HELD, HELD_Y)
    filled = HELD[["age", "balance"]].assign(age=HELD.age[version.evidence.out_of_fold.positions].mean())
    assert gap(version, HELD.assign(age=np.nan), model.predict_proba(filled)[:, 1]) < 1e-12
    with pytest.raises(InputError, match=r"takes no missing values.*in age"):
        imported(model, HELD.assign(age=HELD.age.mask(HELD.age > 70)), HELD_Y)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (make_pipeline(LogisticRegression()), "not fitted"),
        (SVC(), "cannot import a SVC"),
        (RandomForestClassifier(), "not fitted"),
        (GradientBoostingClassifier(**TREES, init=LogisticRegression()).fit(X[["age"]], Y), "init estimator"),
    ],
)
def test_other_estimators_are_refused_by_name(model, named):
    with pytest.raises(InputError, match=named):
        imported(model, HELD, HELD_Y)
