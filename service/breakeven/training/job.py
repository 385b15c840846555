"""The training job, from a table and costs to a published version."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from breakeven.decisions.policy import Policy
from breakeven.errors import InputError
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.model.documents import Document
from breakeven.model.model import Model
from breakeven.model.profile import with_profile
from breakeven.model.reason_codes import read_reason_codes
from breakeven.model.terms import Terms, make_policy
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry, check_name, name_from
from breakeven.registry.store import Location
from breakeven.registry.versions import publish
from breakeven.tables import ReadOptions, read_table
from breakeven.training.candidates import candidates_for, check_families
from breakeven.training.estimator import FittedClassifier, check_export
from breakeven.training.labelled import Roles
from breakeven.training.sample import Sample, draw_sample
from breakeven.training.screening import choose_features, refuse_giveaways
from breakeven.training.selection import CRITERIA, Judge, Progress, compare, refit
from breakeven.training.workers import alone

Names = str | Sequence[str]


def train(
    data: Any,
    *,
    target: str,
    positive: Label | None = None,
    name: str | None = None,
    registry: Location | None = DEFAULT_REGISTRY,
    promote: bool = False,
    test: Any = None,
    test_share: float = 0.25,
    ignore: Names = (),
    keep: Names = (),
    weight: str | None = None,
    prevalence: float | None = None,
    time: str | None = None,
    group: str | None = None,
    id: str | None = None,
    audit: Names = (),
    reason_codes: Document | None = None,
    model: Names = (),
    unpenalised: bool = False,
    increasing: Names = (),
    decreasing: Names = (),
    select: str = "log-loss",
    folds: int = 5,
    seed: int = 0,
    reading: ReadOptions = ReadOptions(),  # noqa: B008  It is frozen.
    progress: Progress = lambda step, done, total: None,
    **terms: Unpack[Terms],
) -> Model:
    """Train on a file or a frame, and publish the version unless `registry` is None.

    The options are those of `breakeven train`; `terms` are its costs, limits and threshold.
    """
    ignore, keep, audit, model, increasing, decreasing = (
        (names,) if isinstance(names, str) else tuple(names)
        for names in (ignore, keep, audit, model, increasing, decreasing)
    )
    families = check_families(model, monotone=bool(increasing or decreasing), unpenalised=unpenalised)
    if select not in CRITERIA:
        raise InputError(f"--select {select} is not a criterion; choose from: {', '.join(CRITERIA)}")
    if not 1 <= folds <= 50:
        raise InputError("--folds must be from 2 to 50, or 1 for a single validation split")
    name = None if name is None else check_name(name)
    catalog = None if registry is None else Registry(registry)

    progress("Reading the table", 0, 1)
    roles = Roles(target=target, weight=weight, time=time, group=group, id=id, audit=tuple(audit))
    unused = [*ignore, *filter(None, (id, group))]
    table = read_table(data, reading, expect=[column for column, _ in roles.named()], unused=unused)
    test_table = None
    if test is not None:
        # A column of the test file must mean what it means in training, whatever its few rows suggest.
        categories = [column for column, kind in table.kinds.items() if kind == "category"]
        test_table = _read_test(test, reading, categories, target, unused)
    sample = draw_sample(
        table,
        test_table,
        roles,
        positive=positive,
        terms=terms,
        prevalence=prevalence,
        test_share=test_share,
        seed=seed,
    )
    schema, columns = choose_features(sample, ignore, keep)
    codes = [] if reason_codes is None else read_reason_codes(reason_codes, schema, table.frame.columns)
    monotone = _directions(sample, schema, increasing, decreasing)
    rows, positions, test_matrix = sample.rows(schema), sample.train.rows, sample.test.matrix(schema)
    schema = rows.schema
    refuse_giveaways(schema, rows.matrix, rows.classes, [table.find(column, "--keep") for column in keep])

    splits = [
        (np.searchsorted(positions, fit), np.searchsorted(positions, scored))
        for fit, scored in sample.splitter.folds(positions, folds)
    ]
    scored = np.concatenate([places for _, places in splits])
    out_of_fold = partial(replace(sample.train, rows=positions[scored]).scores, prevalence=prevalence)
    judge = Judge(rows.take(scored), out_of_fold, Policy(sample.costs), prevalence, select)
    fewest = min(len(fit) for fit, _ in splits)
    candidates = candidates_for(
        rows, families, fewest_rows=fewest, seed=seed, monotone=monotone, unpenalised=unpenalised
    )
    entries = alone(partial(compare, candidates, rows, splits, judge, progress))
    best = min(entries, key=lambda entry: judge.loss(entry.measures))
    scores = out_of_fold(best.calibration.probabilities(best.margins))
    policy = make_policy(sample.costs, terms, scores)

    progress(f"Refitting {best.name} on all training rows", 0, 1)
    fit = refit(best, rows)
    scorer = alone(fit.export)
    estimator = FittedClassifier(schema, sample.classes, fit, best.calibration)
    alone(partial(check_export, scorer, estimator, test_matrix))
    record = {
        "chosen": best.name,
        "fit": fit.describe(rows),
        "criterion": select,
        "folds": len(splits),
        "monotone": monotone,
        "candidates": [entry.describe() for entry in entries],
        "columns": columns,
        "reason_codes": codes,
    }
    trained = Model(
        name=name or name_from(table.name),
        classes=sample.classes,
        schema=schema,
        scorer=scorer,
        calibration=best.calibration,
        policy=policy,
        out_of_fold=scores,
        test=sample.test.scores(best.calibration.probabilities(scorer.margins(test_matrix)), prevalence),
        training=sample.describe(reading) | record,
    )
    trained = with_profile(trained, rows.matrix, rows.weights)
    return trained if catalog is None else publish(trained, catalog, estimator=estimator.dumped(), promote=promote)


def _read_test(test: Any, reading: ReadOptions, categories: Sequence[str], target: str, unused: Sequence[str]) -> Any:
    try:
        first = read_table(
            test, replace(reading, categorical=(), numeric=()), expect=[target], unused=[*unused, *categories]
        )
        differing = tuple(c for c in categories if first.kinds.get(c, "category") != "category")
        if not differing and not reading.numeric:
            return first
        return read_table(test, replace(reading, categorical=differing), expect=[target], unused=unused)
    except InputError as error:
        raise InputError(f"--test: {error}") from None


def _directions(
    sample: Sample, schema: Schema, increasing: Sequence[str], decreasing: Sequence[str]
) -> Mapping[str, int]:
    numbers = [feature.name for feature in schema.features if feature.kind == "number"]
    directions: dict[str, int] = {}
    for option, columns, direction in (("--increasing", increasing, 1), ("--decreasing", decreasing, -1)):
        for column in (sample.train.table.find(typed, option) for typed in columns):
            if len(sample.classes) > 2 or column not in numbers:
                raise InputError(f"{option} {column} needs two classes and a feature that is a number")
            if directions.setdefault(column, direction) != direction:
                raise InputError(f"{column} cannot be both --increasing and --decreasing")
    return directions
