"""Fit optbinning's Scorecard: python -m peers.in_optbinning FOLDER, which holds train.csv, test.csv and task.json."""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold


def careful(names, categories, codes, least_share=0.05):
    """Monotone bins, pooled rare levels, no useless features, a tuned penalty, and evidence for gaps and codes."""
    own = {name: {"cat_cutoff": 0.01} if name in categories else {"monotonic_trend": "auto_asc_desc"} for name in names}
    for name, values in codes.items():
        own[name]["special_codes"] = values
    binning = BinningProcess(
        names,
        categorical_variables=categories,
        binning_fit_params=own,
        min_prebin_size=least_share,
        selection_criteria={"iv": {"min": 0.01}},
    )
    folds, penalties = StratifiedKFold(shuffle=True, random_state=0), [0.01, 0.03, 0.1, 0.3, 1, 10]
    estimator = LogisticRegressionCV(Cs=penalties, cv=folds, scoring="neg_log_loss", max_iter=1000)
    return Scorecard(binning, estimator), {"metric_missing": "empirical", "metric_special": "empirical"}


def fine(names, categories, codes):
    """With bins as small as 1% of the rows in place of 5%, since breakeven's may be small too."""
    return careful(names, categories, codes, least_share=0.01)


def defaults(names, categories, codes):
    return Scorecard(BinningProcess(names, categorical_variables=categories), LogisticRegression(max_iter=1000)), {}


def fitted(setup, train, test, task):
    names = [name for name in train if name != task["target"]]
    card, options = setup(names, task["categories"], task["codes"])
    start = time.process_time()
    card.fit(train[names], train[task["target"]], **options)
    return {
        "seconds": time.process_time() - start,
        "bins": int((card.table(style="detailed")["Count"] > 0).sum()),
        "probabilities": card.predict_proba(test[names])[:, 1].tolist(),
    }


folder = Path(sys.argv[1])
task = json.loads((folder / "task.json").read_text())
reading = {"dtype": dict.fromkeys(task["categories"], object), "keep_default_na": False, "na_values": [""]}
train, test = (pd.read_csv(folder / f"{part}.csv", **reading) for part in ("train", "test"))
with warnings.catch_warnings(action="ignore"):
    results = {setup.__name__: fitted(setup, train, test, task) for setup in (careful, fine, defaults)}
(folder / "results.json").write_text(json.dumps(results))
