"""Each workload's trees, fitted once by the peers' libraries and then given unchanged to breakeven."""

import hashlib
import subprocess
import sys
from dataclasses import replace

import joblib
import numpy as np

import breakeven
from breakeven.registry.versions import Destination
from breakeven.scoring.calibration import uncalibrated
from breakeven.training.export import Column
from breakeven.training.importers.readers import read_foreign
from harness.environments import BENCHMARKS, SCRATCH, exclusive, python, requirements
from harness.timing import one_core
from harness.workloads import TARGET

COSTS = {"cost_fp": 0.25, "cost_fn": 1}
TRAINING = {"target": TARGET, "positive": 1, **COSTS}
TRAINING_OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in TRAINING.items()]


def built(workload, *steps):
    """The folder of the peers' files, after those steps of `peers.build` that have not yet run."""
    table = workload.table().write_csv().encode()
    recipe = (BENCHMARKS / "peers" / "build.py").read_bytes() + requirements("peers").read_bytes()
    digest = hashlib.sha256(table + recipe).hexdigest()[:8]
    folder = SCRATCH / "models" / f"{workload.name}-{workload.trees}x{workload.depth}-{digest}"
    with exclusive(folder):
        folder.mkdir(exist_ok=True)
        for step in ("pipeline", *steps):
            if not (done := folder / f"{step}.done").exists():
                print(f"Building {step} for {workload.name}", file=sys.stderr)
                (folder / "table.csv").write_bytes(table)
                command = [python("peers"), "-m", "peers.build", step, folder, str(workload.trees), str(workload.depth)]
                subprocess.run(command, cwd=BENCHMARKS, stdout=sys.stderr, check=True)
                done.touch()
    return folder


def pipeline(workload):
    return joblib.load(built(workload) / "pipeline.joblib")


def shell(name, table, **options):
    """The quickest of trainings, for all of a Model but its scorer."""
    options = {"model": "logistic", "folds": 1, "test_share": 0.05, "keep": table.drop(TARGET).columns} | options
    # On one core it starts no worker processes.
    with one_core():
        return breakeven.train(table, name=name, registry=None, **options, **TRAINING)


def with_trees(workload, fitted, table=None, model=None, **options):
    """A Model whose probabilities are those of `fitted`, an estimator or a model file, on the Pipeline's ordinal codes.

    `table` is the workload's with further columns, for `options` of training that read them. A `model` that has been
    trained on those features already replaces the options.
    """
    table, encoder = workload.table() if table is None else table, pipeline(workload)[0]
    features, model = table.drop(TARGET), model or shell(workload.name, table, **options)
    ours, theirs = model.encode(features).matrix, encoder.transform(features.to_pandas())
    columns = []
    for name, ordinals in zip(encoder.get_feature_names_out(), theirs.T, strict=True):
        at, numbers = model.schema.names.index(name), None
        if levels := model.schema.features[at].levels:
            known, numbers = ~np.isnan(ours[:, at]), np.full(len(levels) + 1, np.nan)
            numbers[ours[known, at].astype(int)] = ordinals[known]
        columns.append(Column(at, numbers))
    scorer = read_foreign(fitted).export(model.schema, columns, ours)
    return replace(model, predictor=replace(model.predictor, scorer=scorer, calibration=uncalibrated(1)))


def twin(workload):
    """The Pipeline as a Model. It is never cached, so it follows changes to breakeven."""
    return with_trees(workload, pipeline(workload)[-1])


def lightgbm_twin(workload, table=None, **options):
    return with_trees(workload, built(workload, "booster") / "lightgbm.txt", table, **options)


def published(model, registry):
    Destination(None, registry).publish(model)
    return registry


def check_answers(side, theirs, ours, *, float32=False):
    """In float32 a row beside a split may take the other branch, so one row in twenty may differ."""
    if np.shape(theirs) != np.shape(ours):
        raise SystemExit(f"{side} gave {np.shape(theirs)} answers where breakeven gave {np.shape(ours)}")
    differing = np.mean(~(np.abs(np.subtract(theirs, ours)) <= (1e-4 if float32 else 1e-9)))
    if differing > (0.05 if float32 else 0):
        raise SystemExit(f"{side} differs from breakeven on {differing:.1%} of the rows, so it was not timed")
