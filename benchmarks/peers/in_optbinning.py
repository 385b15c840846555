"""optbinning's Scorecard, set up in three ways."""

from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

from peers.task import run


def careful(features, actual, task, least_share=0.05):
    """Monotone bins, pooled rare levels, no useless features, a tuned penalty, and evidence for gaps and codes."""
    names, categories = list(features), task["categories"]
    own = {name: {"cat_cutoff": 0.01} if name in categories else {"monotonic_trend": "auto_asc_desc"} for name in names}
    for name, values in task["codes"].items():
        own[name]["special_codes"] = values
    binning = BinningProcess(
        names,
        categorical_variables=categories,
        binning_fit_params=own,
        min_prebin_size=least_share,
        selection_criteria={"iv": {"min": 0.01}},
    )
    folds, penalties = StratifiedKFold(shuffle=True, random_state=0), [0.01, 0.03, 0.1, 0.3, 1, 10]
    card = Scorecard(binning, LogisticRegressionCV(Cs=penalties, cv=folds, scoring="neg_log_loss", max_iter=1000))
    return _results(card.fit(features, actual, metric_missing="empirical", metric_special="empirical"))


def fine(features, actual, task):
    """With bins as small as 1% of the rows in place of 5%, since breakeven's may be small too."""
    return careful(features, actual, task, least_share=0.01)


def defaults(features, actual, task):
    binning = BinningProcess(list(features), categorical_variables=task["categories"])
    return _results(Scorecard(binning, LogisticRegression(max_iter=1000)).fit(features, actual))


def _results(card):
    return lambda test: {
        "bins": int((card.table(style="detailed")["Count"] > 0).sum()),
        "probabilities": card.predict_proba(test)[:, 1].tolist(),
    }


run(careful, fine, defaults)
