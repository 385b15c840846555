"""`train` against the fitting libraries' calls that it makes."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from glum import GeneralizedLinearRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import breakeven
from harness.commands import BREAKEVEN, run
from harness.models import TRAINING, TRAINING_OPTIONS
from harness.part import run_part
from harness.results import Table, Target, figure, spreads
from harness.timing import one_core, seconds
from harness.workloads import NARROW_NUMBERS

FEW, MANY = 1000, 100_000
ESTIMATORS = (GeneralizedLinearRegressor, HistGradientBoostingClassifier, LogisticRegression)


@contextmanager
def timed_fits():
    """Yields a list that gains the seconds of each `fit`. On one core, `train` makes them all in this process."""
    taken = []

    def timed(fit):
        def timed_fit(estimator, *arguments, **options):
            taken.append(seconds(fit, estimator, *arguments, **options))
            return estimator

        return timed_fit

    with ExitStack() as stack:
        for estimator in ESTIMATORS:
            stack.enter_context(patch.object(estimator, "fit", timed(estimator.fit)))
        yield taken


def train(source):
    """The seconds of the whole call, from file to registry, and of its fits."""
    with one_core(), timed_fits() as fits:
        whole = seconds(breakeven.train, source, registry=source.parent / "models", **TRAINING)
    return whole, sum(fits)


def measure(plan):
    table = Table("`train`: seconds, warm and on one core; and those of the command, on every core.")
    source, targets = plan.folder / "table.csv", []
    NARROW_NUMBERS.sample(300).write_csv(source)
    train(source)
    # Both times come from the same call, so their ratio is steady without many rounds.
    for rows, workloads, rounds in ((FEW, plan.pair, min(plan.rounds, 2)), (MANY, [NARROW_NUMBERS], 1)):
        targets.append(Target(f"`train`, {rows:,} rows", "its own fits alone", 1.2, at_most=True))
        for workload in workloads:
            workload.sample(rows).write_csv(source)
            whole, fits = zip(*(train(source) for _ in range(rounds)), strict=True)
            command = run(*BREAKEVEN, "train", source, "--registry", plan.folder / "models", *TRAINING_OPTIONS)
            targets[-1].record(workload.name, whole, fits)
            cells = spreads({"Whole call": whole, "Its fits": fits})
            table.add(Workload=workload.name, Rows=f"{rows:,}", **cells, Command=figure(command.seconds))
    return targets, [table]


if __name__ == "__main__":
    run_part(measure, __doc__)
