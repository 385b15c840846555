"""Fill Numba's cache by doing a little of everything that training, importing and serving do.

The image runs this. Given a folder, it leaves its models there.
"""

import importlib
import json
import pkgutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numba.extending import is_jitted
from sklearn.ensemble import RandomForestClassifier

import breakeven
from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.datasets.rows import Rows
from breakeven.log.history.pages import warm_kernels
from breakeven.options.spec import FAMILIES
from breakeven.scoring.scorers import Blend
from breakeven.stats.running_sums import sum_by
from breakeven.training.covers import with_weighted_covers
from breakeven.training.importers import import_model

TWO_CLASSES = {"target": "bad", "positive": True, "ignore": "grade"}
COSTS = {"cost_fp": 1, "cost_fn": 4}
ACTIONS = {
    "actions": {"pass": {"false": 0, "true": 9}, "review": {"false": 1, "true": 2}, "stop": {"false": 4, "true": 0}}
}


def table() -> pl.DataFrame:
    random = np.random.default_rng(0)
    amount, age, noise = random.uniform(1, 2, (3, 240))
    risk = amount - age + noise
    columns = {"amount": amount, "age": age, "kind": random.choice(["a", "b", "c"], len(risk))}
    return pl.DataFrame(columns | {"bad": risk > 1.6, "grade": np.digitize(risk, [1.3, 1.7])})


def publish_every_kind(rows: pl.DataFrame, registry: str) -> None:
    kinds = {family: {"model": family, **TWO_CLASSES, **COSTS} for family in FAMILIES}
    kinds |= {
        "by-row": {
            "model": "logistic",
            **TWO_CLASSES,
            "cost_fp": 1,
            "cost_fn": "2*amount",
            "derive": "r = amount / age",
        },
        "actions": {"model": "logistic", **TWO_CLASSES, "costs": ACTIONS},
        "grades": {"model": ("logistic", "boosting", "knn"), "target": "grade", "ignore": "bad"},
    }
    for name, options in kinds.items():
        breakeven.train(rows, name=name, registry=registry, folds=2, **options)
    forest = RandomForestClassifier(3, random_state=0).fit(rows.select("amount", "age"), rows["bad"])
    import_model(forest, held_out=rows, name="forest", registry=registry, **TWO_CLASSES, **COSTS)


def serve_every_kind(rows: pl.DataFrame, registry: str) -> None:
    live = Service(Settings(registry=registry)).worker.models.live
    blend = Blend(live["spline"].model.predictor.scorer, live["boosting"].model.predictor.scorer, 0.5, 0.5)
    model = live["spline"].model
    replace(model, predictor=replace(model.predictor, scorer=blend)).predict(rows, reasons=1)
    for served in live.values():
        for part in (rows[:1], rows):
            served.reader.read(json.dumps({"rows": part.to_dicts()}).encode()).encode(slice(None))
            served.model.predict(part, reasons=2)


def reweigh_trees(rows: pl.DataFrame) -> None:
    """Training does so only after it has sampled a large table."""
    model = breakeven.train(rows, model="boosting", folds=1, registry=None, **TWO_CLASSES, **COSTS)
    classes, weights = rows["bad"].to_numpy().astype(np.int64), np.ones(len(rows))
    training = Rows(model.schema, model.classes, model.encode(rows).matrix, classes, weights)
    with_weighted_covers(model.predictor.scorer, training)


def compute_windows(rows: pl.DataFrame) -> None:
    """The server's calls have types of their own, which it warms when it first meets a window."""
    timed = rows.with_columns(at=pl.from_epoch(1_700_000_000 + 600 * pl.int_range(pl.len())))
    windows = {"total": 'sum(amount, by=kind, over="1h")', "ages": 'distinct(age, by=kind, over="1h")'}
    breakeven.train(timed, time="at", derive=windows, model="logistic", folds=2, registry=None, **TWO_CLASSES, **COSTS)
    warm_kernels()


def uncompiled() -> list[str]:
    names = []
    for found in pkgutil.walk_packages(breakeven.__path__, "breakeven."):
        if "@kernel" in Path(found.module_finder.find_spec(found.name).origin).read_text(encoding="utf-8"):
            for kernel in filter(is_jitted, vars(importlib.import_module(found.name)).values()):
                if not any(Path(kernel.stats.cache_path).glob(f"*.{kernel.__name__}-*.nbi")):
                    names.append(f"{kernel.__module__}.{kernel.__name__}")
    return names


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv[1] if sys.argv[1:] else scratch
        publish_every_kind(table(), folder)
        serve_every_kind(table(), folder)
    reweigh_trees(table())
    compute_windows(table())
    sum_by(table(), ["kind"])
    if names := uncompiled():
        sys.exit(f"{__file__} does not reach these kernels: {', '.join(names)}")
