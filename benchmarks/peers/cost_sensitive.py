"""Two careful ways to decide by costs: a tuned threshold, and the costs' cutoff on calibrated CatBoost."""

import numpy as np
from catboost import CatBoostClassifier, Pool
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, QuantileTransformer, StandardScaler

from peers.task import run


def _folds(task):
    """Shuffled, since some tables are sorted."""
    return StratifiedKFold(5, shuffle=True, random_state=task["seed"])


def _gain(actual, flagged, miss):
    return np.mean(flagged * np.where(actual, miss, -1))


def tuned_threshold(features, actual, task):
    """The best of logistic regression and boosting by log loss, then a threshold for each cost of a miss."""
    categories, seed = task["categories"], task["seed"]
    numbers = make_pipeline(
        QuantileTransformer(n_quantiles=100, random_state=seed), SimpleImputer(add_indicator=True), StandardScaler()
    )
    dummies = OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist")
    codes = OrdinalEncoder(
        min_frequency=10, max_categories=250, handle_unknown="use_encoded_value", unknown_value=np.nan
    )
    logistic = make_pipeline(
        make_column_transformer((dummies, categories), remainder=numbers), LogisticRegression(max_iter=1000)
    )
    boosting = make_pipeline(
        make_column_transformer((codes, categories), remainder="passthrough"),
        HistGradientBoostingClassifier(
            max_iter=1000,
            early_stopping=True,
            n_iter_no_change=20,
            l2_regularization=1,
            categorical_features=np.arange(features.shape[1]) < len(categories),
            random_state=seed,
        ),
    )
    grids = (
        (logistic, {"logisticregression__C": [0.01, 0.1, 1]}),
        (boosting, {"histgradientboostingclassifier__max_depth": [3, None]}),
    )
    searches = (
        GridSearchCV(*own, scoring="neg_log_loss", cv=_folds(task), refit=False, error_score="raise") for own in grids
    )
    best = max((search.fit(features, actual) for search in searches), key=lambda search: search.best_score_)
    model = best.estimator.set_params(**best.best_params_)
    tuned = [
        TunedThresholdClassifierCV(model, scoring=make_scorer(_gain, miss=miss), thresholds=200, cv=_folds(task))
        for miss in task["misses"]
    ]
    tuned = [own.fit(features, actual) for own in tuned]
    return lambda test: {"flagged": [own.predict(test).tolist() for own in tuned]}


def catboost(features, actual, task):
    """The mean margin of five fits, each stopped early on its fold, and Platt's calibration of those folds."""

    def pool(rows, labels=None):
        return Pool(rows.fillna(dict.fromkeys(task["categories"], "")), labels, cat_features=task["categories"])

    options = {"learning_rate": 0.08, "early_stopping_rounds": 30, "random_seed": task["seed"], "thread_count": 1}
    fits, margins = [], np.zeros((len(actual), 1))
    for part, fold in _folds(task).split(features, actual):
        fit_on, stop_on = (pool(features.iloc[rows], actual.iloc[rows]) for rows in (part, fold))
        fits.append(CatBoostClassifier(**options, silent=True, allow_writing_files=False).fit(fit_on, eval_set=stop_on))
        margins[fold, 0] = fits[-1].predict(stop_on, "RawFormulaVal")
    platt = LogisticRegression(C=np.inf).fit(margins, actual)

    def results_on(test):
        margin = np.mean([fit.predict(pool(test), "RawFormulaVal") for fit in fits], axis=0)
        return {"probabilities": platt.predict_proba(margin[:, None])[:, 1].tolist()}

    return results_on


run(tuned_threshold, catboost)
