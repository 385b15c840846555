"""A trained model with its policy. The Python API, the command line and HTTP all decide through this."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import msgspec
import numpy as np

from breakeven.errors import InputWarning
from breakeven.evaluation.audit import audits
from breakeven.evaluation.figures import Evaluation, PolicyAnalysis
from breakeven.evaluation.metrics import RocCurves, evaluate, roc
from breakeven.evaluation.thresholds import CostCurve, analyse_policy, curve
from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder, FieldEncoder
from breakeven.features.labels import Label
from breakeven.features.notes import RowWarning, WarningCounts, field_warnings
from breakeven.features.request import RequestFields
from breakeven.features.rows import encode_any
from breakeven.features.schema import Schema
from breakeven.history.windows import Windows
from breakeven.model.context import Context, context_of
from breakeven.model.fingerprints import Fingerprints
from breakeven.model.history import Fetched
from breakeven.model.predictions import Field, Predictions, Reply, fields_of
from breakeven.model.predictor import PickledByFields, Predictor
from breakeven.model.provenance import Provenance
from breakeven.model.reasons import Ranker, ReasonRequest, reason_request
from breakeven.model.refusals import Refusal, find_refusals, raise_refusals
from breakeven.model.summary import Summary
from breakeven.options.keywords import TermOptions
from breakeven.options.signatures import expand_options
from breakeven.options.terms import Terms
from breakeven.policies.exploration import Draw, explore
from breakeven.policies.favourable import declining_choice, with_audits
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.policies.terms import revised_policy
from breakeven.stats.scores import Scores

if TYPE_CHECKING:
    import polars as pl

    from breakeven.history.tables import Computed


class Evidence(NamedTuple):
    """A model's scores on rows that it was not fitted on, with the columns that the policy reads."""

    out_of_fold: Scores  # The policy may be chosen on these.
    test: Scores  # Nothing is chosen on these.


class Stored(NamedTuple):
    """A model's identity in the registry, from its version's manifest."""

    version: int
    checksum: str
    created: str


class Named(TypedDict):
    """The model name and version with which a reply starts."""

    model: str
    version: int | None


class Predicted(Named):
    """The answer of `/predict`. `Model.fields` says what a prediction holds."""

    warnings: list[RowWarning]
    predictions: list[dict[str, Any]]


class Metrics(Named, Evaluation):
    """How the policy does on the test rows."""


class Roc(Named, RocCurves):
    """The ROC curve on the test rows. With more than two classes, `by_class` holds one for each."""


class Threshold(Named, PolicyAnalysis):
    """A policy, and what it gives on the out-of-fold scores."""


class Curve(Named, CostCurve):
    """Cost and rates by cutoff, on the out-of-fold scores."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(PickledByFields):
    """A trained classifier with its decision policy, its test results and a record of how it was made."""

    name: str
    predictor: Predictor
    policy: Policy
    evidence: Evidence
    provenance: Provenance
    # After retraining on booked loans: the declined cases that go with the out-of-fold rows, with inferred classes.
    declined: Scores | None = None
    fingerprints: Fingerprints | None = None
    stored: Stored | None = None

    def predict(self, rows: Any, *, reasons: int = 0, adverse_only: bool = False) -> Predicted:
        """Decide rows as `/predict` does: a dict, a list of dicts, `{"rows": ...}`, or a pandas or Polars frame.

        It has no history, so each row must hold the values of any windows. Lists count as empty.
        """
        result = self.predictions(self.encode(rows), reason_request(reasons, adverse_only))
        reply: Predicted = msgspec.to_builtins(Reply(self.name, self.version, result.warnings(), result.records()))
        return reply

    def score(self, rows: Any, *, reasons: int = 0, adverse_only: bool = False, earlier: Any = None) -> "pl.DataFrame":
        """Decide rows as `predict` does, but return a Polars frame with a row for each. This is faster for many rows.

        A row with a null that `predict` would refuse has empty results, and the cause in the column `error`.
        A frame has no place for warnings, so each field's are raised as an `InputWarning`.
        Windows are computed from the rows themselves and from the `earlier` ones, which take the same forms.
        """
        computed = None
        if windows := self.windows:
            from breakeven.history.tables import compute_windows, read_history

            before = [] if earlier is None else [read_history(windows, earlier)]
            computed = compute_windows(windows, read_history(windows, rows), before)
        frame, noted = self.tabulate(*self.encode_table(rows, computed), reason_request(reasons, adverse_only))
        for warning in field_warnings(noted, self.schema.names):
            text = "{code}: {field}, in {rows:,} row(s): {message}".format_map(warning)
            warnings.warn(text, InputWarning, stacklevel=2)
        return frame

    def metrics(self, threshold: float | None = None) -> Metrics:
        """What `/metrics` answers: the test rows under the policy, or under another threshold."""
        return {**self.named(), **deepcopy(self.with_policy(threshold=threshold).evaluation)}

    def roc(self) -> Roc:
        """What `/metrics/roc` answers."""
        return {**self.named(), **roc(self.evidence.test, self.classes)}

    @expand_options
    def threshold(self, **options: Unpack[TermOptions]) -> Threshold:
        """What `/threshold` answers: the policy on the out-of-fold scores, or a what-if on other costs or limits."""
        return {**self.named(), **analyse_policy(self.applicants, self.with_policy(**options).policy, self.classes)}

    @expand_options
    def curve(self, **options: Unpack[TermOptions]) -> Curve:
        """What `/threshold/curve` answers: cost and rates by cutoff, on the out-of-fold scores."""
        return {**self.named(), **curve(self.applicants, self.with_policy(**options).policy)}

    @expand_options
    def with_policy(self, **options: Unpack[TermOptions]) -> "Model":
        """An unversioned copy of the model with other costs or limits. With no options, it is this model itself."""
        if (terms := Terms.given(options)) == Terms():
            return self
        scores, overruns = self.applicants, self.provenance.overrun is not None
        policy = revised_policy(
            self.policy, terms, self.classes, self.schema, scores, self.provenance.column_names, may_overrun=overruns
        )
        policy = with_audits(policy, self.policy.audits, self.provenance.spec, self.classes, scores)
        return replace(self, policy=policy, stored=None)

    def __repr__(self) -> str:
        return f"<Model {self._summary.line()}>"

    def _repr_html_(self) -> str:
        return self._summary.html(self.threshold(), self.evaluation)

    @property
    def _summary(self) -> Summary:
        return Summary(self.name, self.version, self.classes, self.provenance, list(self.request.kinds))

    def requiring(self, fields: tuple[str, ...] | None) -> "Model":
        """A copy of the model in which these fields may not be null (`Schema.required`)."""
        return replace(self, predictor=replace(self.predictor, schema=replace(self.schema, required=fields)))

    def named(self) -> Named:
        """The model's name and version, with which every answer starts."""
        return {"model": self.name, "version": self.version}

    def example(self, *, windows: bool = False) -> dict[str, float | str | None]:
        """A request row that succeeds. Its values are typical, and no one customer's. `predict` needs `windows` too."""
        # The first format kept no example of a cost's column.
        typical = {
            name: float(np.median(self.evidence.out_of_fold.columns[name])) for name in self.policy.costs.columns
        }
        examples = {feature.name: feature.example for feature in self.schema.features} | typical
        # A rule that was added without the data has no examples of its own.
        examples |= {
            v.name: v.example for v in self.schema.variables if v.example is not None or v.name not in examples
        }
        return {
            name: value for name, value in examples.items() if name in (self.encoder if windows else self).request.kinds
        }

    @property
    def training(self) -> Any:
        """The provenance as plain data, as `breakeven show --json` gives it."""
        return msgspec.to_builtins(self.provenance)

    @cached_property
    def version(self) -> int | None:
        return self.stored.version if self.stored else None

    @cached_property
    def classes(self) -> tuple[Label, ...]:
        return self.predictor.classes

    @cached_property
    def schema(self) -> Schema:
        return self.predictor.schema

    @cached_property
    def applicants(self) -> Scores:
        """The scores on which a policy is set: the out-of-fold ones, with any `declined`."""
        return self.evidence.out_of_fold.joined(self.declined)

    @property
    def population(self) -> Scores:
        """Scores that stand for all who apply: the test rows', unless those are only of booked loans."""
        return self.evidence.test if self.declined is None else self.applicants

    @cached_property
    def choices(self) -> Sequence[Label]:
        """What `DecisionArrays.actions` indexes: the policy's actions, or else the classes."""
        return self.policy.costs.actions or self.classes

    @cached_property
    def declining(self) -> int:
        """With two classes, the index of the choice that declines."""
        return declining_choice(self.policy, self.evidence.out_of_fold)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema, self.policy.columns, self.context.roles)

    @cached_property
    def request_encoder(self) -> Encoder:
        """The encoder of what callers send. If the model has windows or lists, `fetched` finishes its batches."""
        return (
            FieldEncoder(self.schema, self.policy.columns, self.context.roles) if self.encoder.fetched else self.encoder
        )

    @cached_property
    def request(self) -> RequestFields:
        return self.request_encoder.request

    @cached_property
    def fetched(self) -> Fetched | None:
        return (
            Fetched(self.encoder, self.request_encoder, self.provenance, self.classes) if self.encoder.fetched else None
        )

    @property
    def windows(self) -> Windows | None:
        return self.fetched.windows if self.fetched and self.fetched.windows.by_name else None

    @cached_property
    def context(self) -> Context:
        return context_of(self.provenance, self.schema)

    @cached_property
    def fields(self) -> dict[tuple[bool, bool], tuple[Field, ...]]:
        """The fields of a prediction, keyed by (whether it has reasons, whether it is logged)."""
        cases = product((False, True), repeat=2)
        return {(a, b): tuple(fields_of(self.predictor, self.policy, reasons=a, logged=b)) for a, b in cases}

    def encode(self, rows: Any) -> Batch:
        """Convert rows, in any form that `predict` takes, to a numeric batch."""
        return encode_any(self.encoder, rows)

    def encode_table(self, rows: Any, computed: "Computed | None") -> tuple[Batch, list[Refusal]]:
        """Encode a table's rows with their windows, and find those that cannot be decided.

        Any lists' answers follow the windows in `computed`. Without them, the lists are empty.
        """
        if (fetched := self.fetched) is None:
            return (batch := self.encode(rows)), self.refusals(batch)
        fields = encode_any(self.request_encoder, rows)
        values = np.zeros((len(fields), len(fetched.names)))
        if computed:
            values[:, : computed.values.shape[1]] = computed.values
        batch = fetched.complete(fields, values)
        return batch, [*self.refusals(batch), *(fetched.refusals(computed.times, computed.start) if computed else ())]

    def refusals(self, batch: Batch) -> list[Refusal]:
        """The nulls for which `decide` would raise a `RowError`."""
        return find_refusals(self.policy, self.predictor.probabilities, batch)

    def decide(self, batch: Batch) -> DecisionArrays:
        """Score an encoded batch and apply the policy. Raise if a row has a null that the model refuses."""
        if batch.gaps:
            raise_refusals(self.refusals(batch))
        return self.policy.decide(self.predictor.probabilities(batch.matrix), batch.values)

    def predictions(
        self,
        batch: Batch,
        reasons: ReasonRequest | None = None,
        decision_ids: list[str] | None = None,
        draw: Draw | None = None,
    ) -> Predictions:
        """Decide a batch, with any reasons. A server with a log gives `decision_ids`, and `draw` to explore."""
        decisions, exploration = self.decide(batch), None
        if draw is not None:
            decisions, exploration = explore(self.policy, self.declining, decisions, batch.values, draw)
        ranked = self._ranker.rank(batch, decisions, reasons) if reasons else None
        fields = self.fields[ranked is not None, decision_ids is not None]
        return Predictions(fields, self.encoder, batch, decisions, ranked, decision_ids, exploration)

    def tabulate(
        self, batch: Batch, refusals: Sequence[Refusal], reasons: ReasonRequest | None
    ) -> tuple["pl.DataFrame", WarningCounts]:
        """Decide a batch into the columns that `score` adds, and count its warnings."""
        from breakeven.model.frames import results_frame

        return results_frame(batch, refusals, lambda decided: self.predictions(decided, reasons))

    @cached_property
    def evaluation(self) -> Evaluation:
        """The policy's figures on the test rows. If those are only of booked loans, the audit is of all applicants."""
        figures = evaluate(self.evidence.test, self.policy, self.classes)
        if self.declined is not None and "audit" in figures:
            figures["audit"] |= audits(self.population, self.policy, self.classes)
        for column, proxies in self.provenance.proxies.items():
            figures["audit"][column]["proxies"] = proxies
        for rule in self.policy.untested_rules(self.evidence.test):
            del figures["rules"][rule.name]
        return figures

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self.predictor.explainer, self.schema, self.policy, self.applicants)
