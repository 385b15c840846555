"""`policy`, `threshold` and a what-if over HTTP, against scikit-learn's threshold search, on one core."""

from functools import partial

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, confusion_matrix_at_thresholds, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import breakeven
from harness.commands import BREAKEVEN, run
from harness.load import Load, one_row_each
from harness.models import COSTS, TRAINING, TRAINING_OPTIONS, check_answers
from harness.part import run_part
from harness.results import OURS, Table, Target, spread, spreads, unzip
from harness.servers import breakeven_server
from harness.timing import alternate, one_core, seconds
from harness.workloads import NARROW_NUMBERS, TARGET

ROWS, SCORES = 100_000, 1_000_000
SEARCH = "`TunedThresholdClassifierCV`"
WHOLE, BY_MATRIX = "With intervals and curve", "The same, by `confusion_matrix`"


class Given(ClassifierMixin, BaseEstimator):
    """Its input is its probability, so that the search alone is timed."""

    def fit(self, scores, outcomes):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, scores):
        return np.hstack((1 - scores, scores))


def cost(actual, flagged):
    errors = flagged - actual
    return COSTS["cost_fp"] * np.count_nonzero(errors > 0) + COSTS["cost_fn"] * np.count_nonzero(errors < 0)


def cost_by_matrix(actual, flagged):
    """The usual way to write it, and the slower."""
    return (confusion_matrix(actual, flagged) * [[0, COSTS["cost_fp"]], [COSTS["cost_fn"], 0]]).sum()


def search(estimator, features, outcomes, cost=cost, **options):
    scoring = make_scorer(cost, greater_is_better=False)
    return TunedThresholdClassifierCV(estimator, scoring=scoring, **options).fit(features, outcomes)


def least_cost(scores, outcomes):
    _, false_positives, false_negatives, _, _ = confusion_matrix_at_thresholds(outcomes, scores)
    return (COSTS["cost_fp"] * false_positives + COSTS["cost_fn"] * false_negatives).min()


def timed(calls, command, rounds):
    """Each call's seconds, the first being ours and warmed, and then those of our whole command."""
    calls[OURS]()
    with one_core():
        sides = {name: partial(seconds, call) for name, call in calls.items()}
        return alternate(sides | {"The command": lambda: run(*BREAKEVEN, *command).seconds}, rounds)


def policy(table, registry, plan):
    features, outcomes = table.drop(TARGET).to_pandas(), table[TARGET].to_numpy()
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    peers = {"logistic": make_pipeline(encoder, LogisticRegression()), "boosting": HistGradientBoostingClassifier()}
    calls = {OURS: partial(breakeven.policy, registry=registry, cost_fn=2)}
    calls |= {family: partial(search, estimator, features, outcomes) for family, estimator in peers.items()}
    taken = timed(calls, ["policy", "--registry", registry, "--cost-fn", 2], plan.rounds)
    target = Target(f"`policy`, {ROWS:,} rows", f"fitting {SEARCH} again", 10)
    for family in peers:
        target.record(family, taken[family], taken[OURS])
    return target, Table(f"`policy` on {ROWS:,} rows, and {SEARCH} on two models: seconds.", [spreads(taken)])


def threshold(plan):
    target = Target(f"A cutoff for {SCORES:,} scores, without its figures", f"{SEARCH}, prefit, with a NumPy scorer", 5)
    usual = Target(
        f"A cutoff for {SCORES:,} scores, with all its figures", "the same, scoring by `confusion_matrix`", 5
    )
    table = Table(f"A cutoff for {SCORES:,} scores: seconds. The search tries 100 cutoffs; the others try all.")
    random = np.random.default_rng(0)
    chances = random.beta(1, 6, SCORES)
    outcomes = (random.random(SCORES) < chances).astype(int)
    for name, scores in {"distinct": chances, "tied": chances.round(3)}.items():
        frame = pl.DataFrame({"score": scores, TARGET: outcomes})
        frame.write_csv(source := plan.folder / "scores.csv")
        calls = {
            OURS: partial(breakeven.threshold, frame, score="score", figures=False, **TRAINING),
            WHOLE: partial(breakeven.threshold, frame, score="score", **TRAINING),
            SEARCH: partial(search, Given().fit(scores, outcomes), scores[:, None], outcomes, cv="prefit", refit=False),
            "`confusion_matrix_at_thresholds`": partial(least_cost, scores, outcomes),
        }
        calls[BY_MATRIX] = partial(calls[SEARCH], cost=cost_by_matrix)
        check_answers("scikit-learn", least_cost(scores, outcomes) / SCORES, calls[OURS]()["cost_per_row"])
        taken = timed(calls, ["threshold", source, "--score", "score", *TRAINING_OPTIONS], min(plan.rounds, 2))
        target.record(name, taken[SEARCH], taken[OURS])
        usual.record(name, taken[BY_MATRIX], taken[WHOLE])
        table.add(Scores=name, **spreads(taken))
    return [target, usual], table


def what_if(table, registry, plan):
    with breakeven_server(registry) as server:
        predict = Load(server, one_row_each(table.head(1000).drop(TARGET).to_dicts()))
        ask = Load(server, [f"cost_fn={1 + step / 100}" for step in range(1000)], "/threshold", method="GET")
        ask.replies(1)
        sides = {"asked": ask.in_turn, "alone": partial(predict.concurrently, connections=1)}
        rates, p99s = unzip(alternate(sides | {"beside": partial(predict.beside, ask)}, plan.rounds))
    cells = {
        "A what-if": spread([1 / rate for rate in rates["asked"]], 1e3),
        "One-row p99, alone": spread(p99s["alone"], 1e3),
        "One-row p99, while what-ifs run": spread(p99s["beside"], 1e3),
    }
    return Table(f"`/threshold` for a model trained on {ROWS:,} rows: milliseconds.", [cells])


def measure(plan):
    table, registry = NARROW_NUMBERS.sample(ROWS), plan.folder / "models"
    # `policy` and `/threshold` read only the stored scores, so the family makes no difference to them.
    breakeven.train(table, name="policy", registry=registry, model="logistic", **TRAINING)
    targets, tables = zip(policy(table, registry, plan), threshold(plan), strict=True)
    return [targets[0], *targets[1]], [*tables, what_if(table, registry, plan)]


if __name__ == "__main__":
    run_part(measure, __doc__)
