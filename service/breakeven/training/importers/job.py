"""The import job, from a fitted model and rows that it never saw to a published version."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from breakeven.datasets.dataset import Dataset, read_dataset
from breakeven.datasets.roles import column_uses
from breakeven.datasets.rows import Rows
from breakeven.errors import InputError, option
from breakeven.features.schema import Schema
from breakeven.model.model import Model
from breakeven.model.provenance import Choice, ColumnUse, Imported
from breakeven.options.keywords import ImportOptions
from breakeven.options.signatures import expand_options
from breakeven.options.spec import Spec
from breakeven.registry.catalog import DEFAULT_REGISTRY, valid_name_from
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination
from breakeven.tables import Table
from breakeven.tables.formats import open_source, path_of
from breakeven.training.fit import Learned, fit
from breakeven.training.importers import inputs
from breakeven.training.importers.calibration import calibrated
from breakeven.training.importers.check import check_copy, check_outputs
from breakeven.training.importers.classes import match_classes, reorder_outputs
from breakeven.training.importers.contract import Foreign
from breakeven.training.importers.privacy import refuse_identifiers, with_rare_levels_hidden
from breakeven.training.importers.readers import read_foreign
from breakeven.training.importers.score import ScoreImporter


@expand_options
def import_model(
    model: Any = None,
    *,
    held_out: Any,
    trust_pickle: bool = False,
    name: str | None = None,
    registry: Location | None = DEFAULT_REGISTRY,
    promote: bool = False,
    force: bool = False,
    **options: Unpack[ImportOptions],
) -> Model:
    """Import a model file, a fitted estimator or a Pipeline, and publish the version unless `registry` is None.

    `held_out` is a file or a frame of rows that the model never saw: one part calibrates, and the other tests.
    A joblib or pickle file runs code when it is opened, and so needs `trust_pickle`.
    Without a `model`, `score` names the column of any other model's score, which requests then carry.
    `name`, `promote` and `force` are as in `train`.
    """
    spec, path = Spec.of("import", **options), path_of(model)
    destination = Destination(valid_name_from(path.stem) if name is None and path else name, registry, promote, force)
    if (model is None) == (spec.score is None):
        raise InputError(f"give either a model or {option('score', 'COL')}, the column of another model's score")
    if spec.score is not None:
        # Only the score, and the columns that the options name, have to be readable.
        table = read_dataset(held_out, replace(spec, feature=(spec.score,)))
        return destination.publish(fit(table, spec, ScoreImporter(spec.score)))
    foreign = read_foreign(model, trust_pickle)
    stand_in, other_codes = _split_missing_codes(foreign, spec)
    table = read_dataset(held_out, replace(spec, missing=other_codes))
    importer = _Importer(foreign, table, spec, stand_in)
    imputed = (name for index, name in enumerate(importer.names) if foreign.imputes(index))
    spec = replace(spec, optional=tuple(dict.fromkeys((*spec.optional, *imputed))))
    cells = open_source(held_out, spec.reading, [column for column, _ in spec.roles()])
    by_name = {importer.names[index]: levels for index, levels in importer.categories.items()}
    return destination.publish(fit(inputs.with_raw_categories(table, cells, by_name), spec, importer))


def _split_missing_codes(foreign: Foreign, spec: Spec) -> tuple[float | None, tuple[str, ...]]:
    """Split the `missing` option into XGBoost's `missing=` value and the other codes.

    A model file omits that value, so it is then the first number given without a column. It is kept apart because
    XGBoost compares it in float32, and with category codes too.
    """
    stand_in, others = foreign.stand_in, []
    for text, code in zip(spec.missing, spec.missing_codes, strict=True):
        bare_number = not code.column and code.number is not None
        if foreign.library == "XGBoost" and bare_number and stand_in in (None, code.number):
            stand_in = code.number
        else:
            others.append(text)
    if stand_in is not None and not abs(stand_in) < 1e38:
        raise InputError(f"{option('missing')} for an XGBoost model must be a number that float32 can hold")
    return stand_in, tuple(others)


class _Importer:
    """The learner that `fit` runs for an import: it copies, checks and calibrates the model in place of training."""

    def __init__(self, foreign: Foreign, table: Table, spec: Spec, stand_in: float | None) -> None:
        self._foreign, self._stand_in = foreign, stand_in
        target = table.find(spec.target, option("target"))
        self.names = inputs.find_inputs(foreign, table, target, column_uses(table, spec))
        self.categories = inputs.find_categories(foreign, [table.frame[column] for column in self.names])

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]:
        """Take the imported model's inputs as the features, after checking the held-out columns against them."""
        foreign, frame = self._foreign, dataset.train.table.frame
        refuse_identifiers(dataset, self.names)
        inputs.check_inputs(foreign, [frame[column] for column in self.names], self.categories)
        features = inputs.bare_features(foreign, self.names, self.categories, self._stand_in)
        return inputs.schema_and_uses(dataset, features)

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        """Copy the imported model, check the copy against its library, and calibrate it if asked."""
        foreign, spec = self._foreign, dataset.spec
        columns = inputs.model_columns(len(self.names), self.categories, self._stand_in)
        scorer = foreign.export(rows.schema, columns, rows.matrix)
        margins = scorer.margins(rows.matrix)
        check_outputs(foreign, margins)
        order, remarks = match_classes(foreign.classes, dataset.classes, margins, rows.classes)
        scorer = reorder_outputs(scorer, order)
        error = check_copy(foreign, scorer, columns, order, rows)

        use = "only calibrate it" if spec.calibrate else "changed nothing, as calibration is off"
        matched = f"imported from {foreign.library}, whose probabilities it matched to {error:.1g}"
        if not foreign.takes_missing:
            remarks.append(f"the model takes no missing values; here one {foreign.missing_as}")
        if foreign.names is None:
            remarks.append("the model has no names for its inputs, so the columns are taken in their order")
        choice = Choice(
            chosen=foreign.kind,
            imported=Imported(foreign.library, spec.calibrate, error),
            remarks=[f"{matched}; the rows to train {use}", *foreign.remarks, *remarks],
            libraries={foreign.library.lower(): foreign.version, **foreign.libraries},
        )
        rows = inputs.with_typical_levels(rows, self.categories, margins)
        return calibrated(dataset, with_rare_levels_hidden(rows), scorer, choice)
