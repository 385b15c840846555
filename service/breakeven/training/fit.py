"""Fit a Model to a table, with no I/O. `train` and `import` share these steps and differ only in their learner."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Protocol

from breakeven.datasets.audits import proxies, with_audit_groups
from breakeven.datasets.cautions import cautions
from breakeven.datasets.characteristics import sample_of
from breakeven.datasets.dataset import Dataset, split_dataset
from breakeven.datasets.declined import Declined
from breakeven.datasets.leaks import univariate_aucs
from breakeven.datasets.required import complete_fields
from breakeven.datasets.rows import Rows
from breakeven.datasets.timeline import with_periods
from breakeven.datasets.variables import with_variables
from breakeven.errors import option
from breakeven.features.schema import Schema
from breakeven.history.definitions import with_text_keys
from breakeven.model.model import Evidence, Model
from breakeven.model.predictor import Predictor
from breakeven.model.profile import profile_of
from breakeven.model.provenance import Choice, ColumnUse, Provenance, SourceTable
from breakeven.model.refusals import with_optional
from breakeven.model.rule_notes import with_rule_notes
from breakeven.model.unworded import with_main_reasons
from breakeven.options.card import is_imported
from breakeven.options.rating import Scale
from breakeven.options.spec import Spec
from breakeven.policies.favourable import with_audits
from breakeven.policies.feedback import feedback_options
from breakeven.policies.rating import check_rating, rating_for
from breakeven.policies.reason_codes import read_reason_codes
from breakeven.policies.terms import make_policy, terms_of
from breakeven.registry.catalog import valid_name_from
from breakeven.stats.scores import Scores
from breakeven.tables import Table

_LIBRARIES = ("breakeven", "glum", "joblib", "numba", "numpy", "polars", "scikit-learn", "scipy")


@dataclass(frozen=True)
class Learned:
    """A learner's result. `scores` are for training rows, each from a classifier that was not fitted on it."""

    predictor: Predictor
    scores: Scores
    choice: Choice
    declined: Scores | None = None  # As in `Model`, if the learner knows of any that the table lacks.


class Learner(Protocol):
    """The part of a job that chooses the features and produces a predictor, by training or by import."""

    def choose_features(self, dataset: Dataset) -> tuple[Schema, list[ColumnUse]]: ...

    def learn(self, dataset: Dataset, rows: Rows, strength: Mapping[str, float]) -> Learned:
        """Produce a calibrated predictor from the training rows. `strength` is each feature's univariate AUC."""


def fit(
    table: Table, spec: Spec, learner: Learner, test: Table | None = None, declined: Declined | None = None
) -> Model:
    """Build a Model: split the data, run the learner, set the policy, and test on `test` or else on held-out rows.

    Any `declined` rows count in the schema, the fit and the limits, but in no figure that needs an outcome.
    """
    applicants, audits = with_audit_groups(split_dataset(table, test, spec))
    dataset = declined.booked(applicants) if declined else applicants
    check_rating(dataset.classes, spec, card="scorecard" in spec.model)
    schema, columns = learner.choose_features(applicants)
    # A request's time is read in the same form as the table's.
    dated = [column.name for column in columns if column.use == "time" and column.kind == "date"]
    trained_on, target = applicants.train.table.take(applicants.train.rows), table.find(spec.target, option("target"))
    schema = with_variables(schema, trained_on, (*dataset.policy.columns, *dated), target)
    schema = with_text_keys(schema, dataset.policy.formulas)
    codes = () if spec.reason_codes is None else read_reason_codes(spec.reason_codes, schema, table.frame.columns)
    everyone, test_matrix = applicants.rows(schema), dataset.test.matrix(schema)
    frames = (part.table.frame[part.rows] for part in (applicants.train, applicants.test))
    schema = replace(everyone.schema, required=complete_fields(schema, dataset.policy.columns, frames))
    everyone = replace(everyone, schema=with_optional(schema, spec.optional, table.frame.columns))
    rows = declined.training_rows(applicants, everyone) if declined else everyone
    strength = univariate_aucs(rows)
    learned = learner.learn(dataset, rows, strength)
    predictor, choice = learned.predictor, learned.choice
    inferred = declined.scores(applicants, predictor, learned.scores) if declined else learned.declined
    rating = rating_for(spec, card=predictor.is_scorecard)
    # Keep a scorecard's scale, so that a retrained version gives points whichever family wins.
    scaling: dict[str, Any] = vars(rating.scale) if rating.scale else {}
    if is_imported(spec.card_rows):
        slope, (intercept,), odds = predictor.calibration.slope, predictor.calibration.intercepts, scaling["odds"]
        rating, scaling = replace(rating, scale=Scale.of(slope, intercept, odds)), {"points": None, "pdo": None}
    policy = replace(dataset.policy, rating=rating, reason_codes=codes)
    policy = make_policy(policy, spec, learned.scores.joined(inferred))
    policy = with_audits(policy, audits, spec, predictor.classes, learned.scores)
    remarks = [*table.remarks, *cautions(dataset, schema, strength), *choice.remarks]
    if floor := predictor.calibration.floor:
        remarks.append(
            f"no case gets a probability under {floor:.2g}, since even those that look safest were "
            f"{predictor.classes[1]} about that often"
        )
    positive = predictor.classes[1:] + tuple(map(str, spec.positive[1:])) if spec.positive else ()
    libraries = {name: version(name) for name in _LIBRARIES} | choice.libraries
    tested = dataset.test.scores(predictor.probabilities(test_matrix), spec.prevalence)
    evidence, timeline = with_periods(Evidence(learned.scores, tested), dataset)
    model = Model(
        name=valid_name_from(table.name),
        predictor=predictor,
        policy=policy,
        evidence=evidence,
        declined=inferred,
        fingerprints=dataset.fingerprints(rows, table.digest),
        provenance=Provenance(
            **vars(replace(choice, remarks=remarks, libraries=libraries)),
            # The label as the table has it, and the costs as they were read.
            spec=replace(
                spec,
                **vars(terms_of(policy, predictor.classes)),
                **feedback_options(policy.feedback, predictor.classes),
                **scaling,
                positive=positive,
                negative=tuple(map(str, spec.negative)),
            ),
            data=_table_provenance(table),
            test_data=None if test is None else _table_provenance(test),
            training_rows=len(dataset.train.rows),
            test_rows=len(dataset.test.rows),
            imputed_rows=len(everyone) - len(rows),
            columns=[
                replace(column, auc=strength.get(column.name)) for column in columns if column.name not in table.inline
            ],
            proxies=proxies(applicants, everyone),
            left_out=dataset.left_out,
            profile=profile_of(predictor, everyone.matrix, everyone.weights),
            sample=sample_of(dataset, rows, predictor, test_matrix, evidence),
            timeline=timeline,
            history_start=table.history_start,
        ),
    )
    return with_main_reasons(with_rule_notes(model), dataset.test.table.frame[dataset.test.rows])


def _table_provenance(table: Table) -> SourceTable:
    return SourceTable(table.name, table.digest, len(table.frame))
