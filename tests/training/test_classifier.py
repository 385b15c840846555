import joblib
import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator

import breakeven
from breakeven import Classifier, InputError
from support.samples import LOANS, REVIEW_COSTS, loans

FRAME = loans(400).to_pandas()
X, Y = FRAME.drop(columns="status"), FRAME["status"]
QUICK = {"model": "logistic", "folds": 1}
PRICED = {"positive": "bad", "cost_fp": 0.25, "cost_fn": 1, **QUICK}

# In these a single column separates the classes, which `fit` takes for a leak. They pass once it is told to keep them.
KEPT = {"check_classifiers_train": 2, "check_estimators_pickle": 3, "check_pipeline_consistency": 3}
# This has a class of under three rows, and one each is needed to fit, to calibrate and to test.
# Nor could it pass with more: repeated rows are split otherwise than weighted ones.
TOO_FEW_ROWS = {"check_sample_weight_equivalence_on_dense_data"}
CHECKS = [check for _, check in estimator_checks_generator(Classifier(**QUICK))]


def name_of(check):
    return getattr(check, "func", check).__name__


@pytest.mark.parametrize("check", CHECKS, ids=name_of)
def test_scikit_learns_checks(check):
    estimator = Classifier(**QUICK, keep=[f"x{at}" for at in range(KEPT.get(name_of(check), 0))])
    if name_of(check) in TOO_FEW_ROWS:
        with pytest.raises(InputError, match="Add rows of that class"):
            check(estimator)
    else:
        check(estimator)


def test_it_is_the_model_that_train_fits_and_publishes_as_one(tmp_path):
    fitted = Classifier(**PRICED).fit(X, Y)
    trained = breakeven.train(FRAME, **LOANS, **QUICK, registry=None).score(X)
    assert list(fitted.classes_) == ["bad", "good"]
    assert fitted.predict_proba(X)[:, 0].tolist() == trained["probability"].to_list()
    assert fitted.predict(X).tolist() == np.where(trained["probability"] >= 0.2, "bad", "good").tolist()
    assert fitted.publish("risk", registry=tmp_path).version == 1
    assert breakeven.load("risk", registry=tmp_path).score(X).equals(trained)


def test_cost_is_that_of_each_rows_own_decision():
    fitted = Classifier(**PRICED | {"cost_fp": 200, "cost_fn": "0.5*amount"}).fit(X, Y)
    flagged, bad = fitted.predict(X) == "bad", Y == "bad"
    paid = 200 * (flagged & ~bad) + 0.5 * X.amount * (~flagged & bad)
    assert fitted.cost(X, Y, sample_weight=X.age) == pytest.approx(np.average(paid, weights=X.age))


def test_a_weight_reaches_the_fit():
    plain, weighted = (Classifier(**PRICED).fit(X, Y, own) for own in (None, np.where(Y == "bad", 5, 1)))
    assert weighted.predict_proba(X)[:, 0].mean() > plain.predict_proba(X)[:, 0].mean() + 0.2


def test_with_a_costs_file_it_predicts_actions():
    fitted = Classifier(positive="bad", costs=REVIEW_COSTS, **QUICK).fit(X, Y)
    assert fitted.predict(X).tolist() == fitted.model_.score(X)["action"].to_list()


def test_in_a_pipeline_a_search_and_cross_validation():
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.drop(columns="shop")), Classifier(**PRICED))
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").mean() > 0.7
    grid = {"feature": [["age"], ["amount", "owner", "income", "age"]]}
    search = GridSearchCV(Classifier(**PRICED), grid, cv=2, scoring=lambda fitted, X, y: -fitted.cost(X, y))
    assert len(search.fit(X, Y).best_estimator_.model_.schema.names) == 4


NUMBERS, ONE_IS_BAD = X[["amount", "age"]], np.where(Y == "bad", 1, 2)
UNNAMED = PRICED | {"positive": None}


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda inner: VotingClassifier([("inner", inner)]),
        lambda inner: StackingClassifier([("inner", inner)], cv=2),
        lambda inner: BaggingClassifier(inner, n_estimators=1),
        OneVsRestClassifier,
    ],
)
def test_a_named_label_is_refused_where_an_ensemble_renumbers_the_labels(wrapped):
    with pytest.raises(InputError, match=r"positive=1 cannot be matched.*y == 1"):
        wrapped(Classifier(**PRICED | {"positive": 1})).fit(NUMBERS, ONE_IS_BAD)


def test_the_way_out_gives_an_ensemble_the_right_costs():
    alone = Classifier(**PRICED | {"positive": 1}).fit(NUMBERS, ONE_IS_BAD).predict(NUMBERS) == 1
    voting = VotingClassifier([("inner", Classifier(**UNNAMED))]).fit(NUMBERS, ONE_IS_BAD == 1)
    assert voting.predict(NUMBERS).tolist() == alone.tolist()
    # A miss costs four times as much, so more are flagged than are bad.
    assert alone.mean() > (Y == "bad").mean()


def test_cross_val_predict_is_right_or_refused():
    def probabilities(y, **options):
        return cross_val_predict(Classifier(**PRICED | options), X, y, cv=2, method="predict_proba")

    with pytest.raises(InputError, match=r"Leave it out.*y == 'bad'"):
        probabilities(Y)
    with pytest.raises(InputError, match="y == 1"):
        probabilities(ONE_IS_BAD, positive=1, prevalence=0.05)
    assert roc_auc_score(Y == "bad", probabilities(Y == "bad", positive=None)[:, 1]) > 0.7
    assert roc_auc_score(Y == "bad", probabilities(ONE_IS_BAD, positive=1)[:, 0]) > 0.7
    assert (cross_val_predict(Classifier(**PRICED), X, Y, cv=2) == "bad").mean() > (Y == "bad").mean()


def test_without_costs_it_fits_but_is_not_published(tmp_path):
    fitted = Classifier(**QUICK).fit(X, Y == "bad")
    assert fitted.predict(X).tolist() == (fitted.predict_proba(X)[:, 1] >= 0.5).tolist()
    with pytest.raises(InputError, match="costs are never guessed"):
        fitted.publish("risk", registry=tmp_path)
    with pytest.raises(TypeError, match="cost_pf"):
        Classifier(cost_pf=1)


def test_the_stored_estimator_decides_as_its_own_version_does(registry):
    breakeven.policy("loans", registry=registry, cost_fp=1)
    for version in (1, 2):
        estimator = joblib.load(registry / f"loans/versions/{version}/estimator.joblib")
        served = breakeven.load("loans", registry=registry, version=version).score(X)
        assert clone(estimator).fit(X, Y).predict(X).tolist() == served["label"].to_list()
    assert is_classifier(estimator)
    assert estimator.score(X, Y) == (served["label"].to_numpy() == Y).mean()
    [auc] = cross_val_score(estimator, X, Y == "bad", cv=[(X.index, X.index)], scoring="roc_auc")
    assert auc == pytest.approx(roc_auc_score(Y == "bad", served["probability"]))
    assert permutation_importance(estimator, X, Y, n_repeats=1, random_state=0).importances_mean.any()
