"""The import job, from a fitted model and rows that it never saw to a published version."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from treelite import TreeliteError

from breakeven.compiled import Floats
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
from breakeven.scoring.calibration import uncalibrated
from breakeven.scoring.scorers import Votes
from breakeven.tables import ReadOptions, read_table
from breakeven.tables.formats import open_source, path_of
from breakeven.training.calibrate import at_prevalence, fit_calibration
from breakeven.training.estimator import probe_rows
from breakeven.training.export import Column
from breakeven.training.imports import inputs
from breakeven.training.imports.classes import in_order, match_classes
from breakeven.training.imports.contract import Exported, Foreign
from breakeven.training.imports.readers import read_foreign
from breakeven.training.labelled import Roles
from breakeven.training.sample import draw_sample

# Half a vote in a forest of the usual hundred trees, so that a unanimous forest does not sway the calibration.
_VOTE_SMOOTHING = 0.005
_LEAST_SPREAD = 1e-9
_PLEASE_REPORT = "Please report this, with the model's parameters"


def import_model(
    model: Any,
    *,
    held_out: Any,
    target: str,
    positive: Label | None = None,
    name: str | None = None,
    registry: Location | None = DEFAULT_REGISTRY,
    promote: bool = False,
    calibrate: bool = True,
    missing: float | None = None,
    test_share: float = 0.5,
    ignore: str | Sequence[str] = (),
    weight: str | None = None,
    prevalence: float | None = None,
    time: str | None = None,
    group: str | None = None,
    id: str | None = None,
    audit: str | Sequence[str] = (),
    reason_codes: Document | None = None,
    seed: int = 0,
    reading: ReadOptions = ReadOptions(),  # noqa: B008  It is frozen.
    **terms: Unpack[Terms],
) -> Model:
    """Import a model file or a fitted estimator, and publish the version unless `registry` is None.

    `held_out` is a file or a frame of rows that the model never saw: one part calibrates, and the other tests.
    Without `calibrate`, the probabilities are the library's own. The options are those of `breakeven import`.
    """
    ignore, audit = ((names,) if isinstance(names, str) else tuple(names) for names in (ignore, audit))
    name = None if name is None else check_name(name)
    catalog = None if registry is None else Registry(registry)
    foreign = read_foreign(model)
    stand_in = foreign.stand_in if missing is None or np.isnan(missing) else missing
    if stand_in is not None and (foreign.library != "XGBoost" or not abs(stand_in) < 1e38):
        raise InputError("--missing is the finite number that an XGBoost model was fitted with as missing=")

    roles = Roles(target=target, weight=weight, time=time, group=group, id=id, audit=tuple(audit))
    unused = [*ignore, *filter(None, (id, group))]
    expect = [column for column, _ in roles.named()]
    table = read_table(held_out, reading, expect=expect, unused=unused)
    uses = roles.uses(table, ignore)
    names = inputs.find_inputs(foreign, table, table.find(target, "--target"), uses)
    uses |= dict.fromkeys(names, "feature")
    categories = inputs.find_categories(foreign, [table.frame[column] for column in names])
    by_name = {names[at]: each for at, each in categories.items()}
    table = inputs.as_written(table, open_source(held_out, reading, expect), by_name)
    inputs.check_inputs(foreign, [table.frame[column] for column in names], categories)
    sample = draw_sample(
        table, None, roles, positive=positive, terms=terms, prevalence=prevalence, test_share=test_share, seed=seed
    )
    rows = sample.rows(inputs.bare_schema(names, categories, stand_in))
    features = rows.schema.features
    schema = Schema(features, None if id is None else table.find(id, "--id"))

    columns = inputs.model_columns(len(names), categories, stand_in)
    try:
        scorer = foreign.export(schema, columns, rows.matrix)
    except TreeliteError as error:
        raise foreign.refusal(f"Treelite says: {str(error).splitlines()[0]}", "Refit it without that") from None
    margins = scorer.margins(rows.matrix)
    _check_outputs(foreign, margins)
    order, remarks = match_classes(foreign.classes, sample.classes, margins, rows.classes)
    scorer = in_order(scorer, order)
    gap = _check(foreign, scorer, columns, order, rows.matrix)

    calibration = uncalibrated(rows.outputs)
    if calibrate:
        scorer = replace(scorer, smoothing=_VOTE_SMOOTHING) if isinstance(scorer, Votes) else scorer
        calibration = fit_calibration(scorer.margins(rows.matrix), rows.classes, rows.weights)
        calibration = at_prevalence(calibration, rows.classes, rows.weights, prevalence)
    scores, test = (
        part.scores(calibration.probabilities(scorer.margins(matrix)), prevalence)
        for part, matrix in ((sample.train, rows.matrix), (sample.test, sample.test.matrix(schema)))
    )
    if calibrate:
        _refuse_constant(scores.probabilities)

    record = sample.describe(reading)
    record["libraries"][foreign.library.lower()] = foreign.version
    record["remarks"] += [
        f"imported from {foreign.library}, whose probabilities it matched to {gap:.1g}; the rows to train "
        + ("only calibrate it" if calibrate else "changed nothing, as calibration is off"),
        *foreign.remarks,
        *remarks,
    ]
    if foreign.names is None:
        record["remarks"].append("the model has no names for its inputs, so the columns are taken in their order")
    kinds = table.kinds | {f.name: f.kind for f in features if table.kinds[f.name] != "boolean"}
    record |= {
        "chosen": foreign.kind,
        "imported": {"library": foreign.library, "calibrated": calibrate, "largest_difference": gap},
        "reason_codes": [] if reason_codes is None else read_reason_codes(reason_codes, schema, table.frame.columns),
        "fit": {},
        "candidates": [],
        "columns": [
            {"name": column, "kind": kind, "use": uses.get(column, "not an input"), "note": table.notes.get(column)}
            for column, kind in kinds.items()
        ],
    }
    path = path_of(model)
    imported = Model(
        name=name or name_from(path.stem if path else table.name),
        classes=sample.classes,
        schema=schema,
        scorer=scorer,
        calibration=calibration,
        policy=make_policy(sample.costs, terms, scores),
        out_of_fold=scores,
        test=test,
        training=record,
    )
    imported = with_profile(imported, rows.matrix, rows.weights)
    return imported if catalog is None else publish(imported, catalog, promote=promote)


def _check_outputs(foreign: Foreign, margins: Floats) -> None:
    """All that follows reads two classes from one output. A copy with two could be exact, and yet be read backwards."""
    classes, outputs = len(foreign.classes), margins.shape[1]
    if outputs != (1 if classes == 2 else classes):
        raise foreign.refusal(
            f"the copy has {outputs} output(s) for {classes} classes, so nothing was published", _PLEASE_REPORT
        )


def _refuse_constant(calibrated: Floats) -> None:
    """Calibration gives no weight to scores that run against the labels, which would hide whatever caused that."""
    if not np.ptp(calibrated, axis=0).max() > _LEAST_SPREAD:
        raise InputError(
            "the model does no better than chance on the rows of --held-out that calibrate it, so every case would "
            "get the same probability. Check that the target is coded, and the columns are ordered, as they were for "
            "fitting; or give more rows, or --no-calibrate"
        )


def _check(foreign: Foreign, scorer: Exported, columns: Sequence[Column], order: Sequence[int], rows: Floats) -> float:
    """The largest difference from the library's own probabilities, on rows with gaps and values on splits too."""
    probes = probe_rows(scorer, rows)
    # Libraries that work in float32 refuse what it cannot hold.
    probes = probes.clip(-1e38, 1e38)
    if not foreign.takes_missing:
        probes = probes[~np.isnan(probes).any(axis=1)]
    theirs = foreign.probabilities(np.column_stack([column.read(probes) for column in columns]))
    if theirs.shape[1] == 1:
        theirs = np.hstack((1 - theirs, theirs))
    margins = scorer.margins(probes)
    ours = uncalibrated(margins.shape[1]).probabilities(margins)
    gap = float(np.abs(ours - theirs[:, order[-ours.shape[1] :]]).max())
    if not gap <= foreign.tolerance:
        raise foreign.refusal(
            f"the copy is up to {gap:.3g} off its probabilities, so nothing was published", _PLEASE_REPORT
        )
    return gap
