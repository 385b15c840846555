"""The import job, from a fitted model and rows that it never saw to a published version."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from treelite import TreeliteError

from breakeven.compiled import Floats
from breakeven.errors import InputError, on_command_line, option
from breakeven.features.schema import Schema
from breakeven.model.model import Model
from breakeven.model.predictor import Predictor
from breakeven.model.provenance import Choice, ColumnUse, Imported
from breakeven.options.keywords import ImportOptions
from breakeven.options.signatures import spelled_out
from breakeven.options.spec import Spec
from breakeven.registry.catalog import DEFAULT_REGISTRY, name_from
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination
from breakeven.scoring.calibration import uncalibrated
from breakeven.scoring.scorers import Votes
from breakeven.tables import Table
from breakeven.tables.formats import open_source, path_of
from breakeven.training.calibrate import at_prevalence, fit_calibration
from breakeven.training.data.dataset import Dataset, read_dataset
from breakeven.training.data.roles import column_uses, note_on
from breakeven.training.estimator import probe_rows
from breakeven.training.export import Column, read_columns
from breakeven.training.families.contract import Rows
from breakeven.training.fit import Learned, fit
from breakeven.training.importers import inputs
from breakeven.training.importers.classes import in_order, match_classes
from breakeven.training.importers.contract import Exported, Foreign
from breakeven.training.importers.readers import read_foreign

# Half a vote in a forest of the usual hundred trees, so that a unanimous forest does not sway the calibration.
_VOTE_SMOOTHING = 0.005
_LEAST_SPREAD = 1e-9
_PLEASE_REPORT = "Please report this, with the model's parameters"


@spelled_out
def import_model(
    model: Any,
    *,
    held_out: Any,
    name: str | None = None,
    registry: Location | None = DEFAULT_REGISTRY,
    promote: bool = False,
    force: bool = False,
    **options: Unpack[ImportOptions],
) -> Model:
    """Import a model file or a fitted estimator, and publish the version unless `registry` is None.

    `held_out` is a file or a frame of rows that the model never saw: one part calibrates, and the other tests.
    `name`, `promote` and `force` are as in `train`.
    """
    spec, path = Spec.of("import", **options), path_of(model)
    destination = Destination(name_from(path.stem) if name is None and path else name, registry, promote, force)
    foreign = read_foreign(model)
    stand_in, others = _stand_in(foreign, spec)
    table = read_dataset(held_out, replace(spec, missing=others))
    importer = _Importer(foreign, table, spec, stand_in)
    cells = open_source(held_out, spec.reading, [column for column, _ in spec.roles()])
    by_name = {importer.names[at]: each for at, each in importer.categories.items()}
    return destination.publish(fit(inputs.as_written(table, cells, by_name), spec, importer))


def _stand_in(foreign: Foreign, spec: Spec) -> tuple[float | None, tuple[str, ...]]:
    """XGBoost's own `missing=`, and the other codes. Its file omits it, so there it is the first bare number.

    It stands apart since XGBoost compares it in float32, and with the codes of categories too.
    """
    stand_in, others = foreign.stand_in, []
    for given, code in zip(spec.missing, spec.missing_codes, strict=True):
        if (
            foreign.library == "XGBoost"
            and not code.column
            and code.number is not None
            and stand_in in (None, code.number)
        ):
            stand_in = code.number
        else:
            others.append(given)
    if stand_in is not None and not abs(stand_in) < 1e38:
        raise InputError(f"{option('missing')} for an XGBoost model must be a number that float32 can hold")
    return stand_in, tuple(others)


class _Importer:
    """The learner of `import`. `names` are the table's columns for the model's inputs."""

    def __init__(self, foreign: Foreign, table: Table, spec: Spec, stand_in: float | None) -> None:
        self._foreign, self._uses, self._stand_in = foreign, column_uses(table, spec), stand_in
        self.names = inputs.find_inputs(foreign, table, table.find(spec.target, option("target")), self._uses)
        self.categories = inputs.find_categories(foreign, [table.frame[column] for column in self.names])

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        table, id = dataset.train.table, dataset.spec.id
        inputs.check_inputs(self._foreign, [table.frame[column] for column in self.names], self.categories)
        features = inputs.bare_features(self.names, self.categories, self._stand_in)
        kinds = table.kinds | {f.name: f.kind for f in features if table.kinds[f.name] != "boolean"}
        uses = self._uses | dict.fromkeys(self.names, "feature")
        columns = [
            ColumnUse(name, kind, uses.get(name, "not an input"), note_on(table, name)) for name, kind in kinds.items()
        ]
        return Schema(tuple(features), None if id is None else table.find(id, option("id"))), columns

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        foreign, spec = self._foreign, dataset.spec
        columns = inputs.model_columns(len(self.names), self.categories, self._stand_in)
        try:
            scorer = foreign.export(rows.schema, columns, rows.matrix)
        except TreeliteError as error:
            raise foreign.refusal(f"Treelite says: {str(error).splitlines()[0]}", "Refit it without that") from None
        margins = scorer.margins(rows.matrix)
        _check_outputs(foreign, margins)
        order, remarks = match_classes(foreign.classes, dataset.classes, margins, rows.classes)
        scorer = in_order(scorer, order)
        gap = _check(foreign, scorer, columns, order, rows.matrix)

        calibration = uncalibrated(rows.outputs)
        if spec.calibrate:
            scorer = replace(scorer, smoothing=_VOTE_SMOOTHING) if isinstance(scorer, Votes) else scorer
            calibration = fit_calibration(scorer.margins(rows.matrix), rows.classes, rows.weights)
            calibration = at_prevalence(calibration, rows.classes, rows.weights, spec.prevalence)
        predictor = Predictor(dataset.classes, rows.schema, scorer, calibration)
        scores = dataset.train.scores(predictor.probabilities(rows.matrix), spec.prevalence)
        if spec.calibrate:
            _refuse_constant(scores.probabilities)

        use = "only calibrate it" if spec.calibrate else "changed nothing, as calibration is off"
        matched = (
            f"imported from {foreign.library}, whose probabilities it matched to {gap:.1g}; the rows to train {use}"
        )
        if foreign.names is None:
            remarks.append("the model has no names for its inputs, so the columns are taken in their order")
        choice = Choice(
            chosen=foreign.kind,
            imported=Imported(foreign.library, spec.calibrate, gap),
            remarks=[matched, *foreign.remarks, *remarks],
            libraries={foreign.library.lower(): foreign.version},
        )
        return Learned(predictor, scores, choice)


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
        switch = "--no-calibrate" if on_command_line.get() else option("calibrate", False)
        raise InputError(
            f"the model does no better than chance on the rows of {option('held_out')} that calibrate it, so every "
            "case would get the same probability. Check that the target is coded, and the columns are ordered, as "
            f"they were for fitting; or give more rows, or {switch}"
        )


def _check(foreign: Foreign, scorer: Exported, columns: Sequence[Column], order: Sequence[int], rows: Floats) -> float:
    """The largest difference from the library's own probabilities, on rows with gaps and values on splits too."""
    # Libraries that work in float32 refuse what it cannot hold.
    probes = probe_rows(scorer, rows).clip(-1e38, 1e38)
    if not foreign.takes_missing:
        probes = probes[~np.isnan(probes).any(axis=1)]
    theirs = np.asarray(foreign.probabilities(read_columns(columns, probes)), np.float64).reshape(len(probes), -1)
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
