"""A trained model with its policy. The Python API, the command line and HTTP all decide through this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import msgspec
import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.decisions.policy import Policy
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError
from breakeven.features.encoder import Batch, Encoder
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.model.evaluation import evaluate, roc
from breakeven.model.reasons import Ranker
from breakeven.model.replies import Reply, as_records
from breakeven.model.terms import Terms, revised_policy
from breakeven.model.thresholds import analyse, curve
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.contributions import Explainer, calibrated_explainer
from breakeven.scoring.scorers import Scorer

if TYPE_CHECKING:
    import polars as pl


class Decisions(NamedTuple):
    """By row. `probabilities` has a column for each class, or with two classes only the positive one's."""

    probabilities: Floats
    actions: Ints
    thresholds: Floats
    expected_costs: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """With two classes, `classes` is (negative, positive).

    `version`, `checksum` and `created` are those of its manifest, and None until it is in a registry.
    """

    name: str
    version: int | None = None
    checksum: str | None = field(default=None, repr=False)
    created: str | None = field(default=None, repr=False)
    classes: tuple[Label, ...]
    schema: Schema = field(repr=False)
    scorer: Scorer = field(repr=False)
    calibration: Calibration = field(repr=False)
    policy: Policy
    out_of_fold: Scores = field(repr=False)
    test: Scores = field(repr=False)
    training: Mapping[str, Any] = field(repr=False)

    def predict(self, rows: Any, *, reasons: int = 0) -> dict[str, Any]:
        """What `/predict` answers, for a dict, a list of dicts, `{"rows": ...}`, or a pandas or Polars frame."""
        batch = self.encode(rows)
        reply: dict[str, Any] = msgspec.to_builtins(self.reply(batch, self.columns(batch, self.decide(batch), reasons)))
        return reply

    def score(self, rows: Any, *, reasons: int = 0) -> "pl.DataFrame":
        """The same decisions as a Polars frame, with a row for each row given: the quick way for many rows."""
        from breakeven.model.frames import FrameScorer

        return FrameScorer(self, reasons)(rows)

    def metrics(self, threshold: float | None = None) -> dict[str, Any]:
        """What `/metrics` answers: the test rows under the policy, or under another threshold."""
        if threshold is None:
            return self._named(self.evaluation)
        return self.with_policy(threshold=threshold).metrics()

    def roc(self) -> dict[str, Any]:
        """What `/metrics/roc` answers."""
        return self._named(roc(self.test, self.classes))

    def threshold(self, **terms: Unpack[Terms]) -> dict[str, Any]:
        """What `/threshold` answers: the policy on the out-of-fold scores, or a what-if on other terms."""
        return self._named(analyse(self.out_of_fold, self.with_policy(**terms).policy, self.classes))

    def curve(self, **terms: Unpack[Terms]) -> dict[str, Any]:
        """What `/threshold/curve` answers: cost and rates by cutoff, on the out-of-fold scores."""
        return self._named(curve(self.out_of_fold, self.with_policy(**terms).policy))

    def with_policy(self, **terms: Unpack[Terms]) -> "Model":
        """The same probabilities under other costs or limits. Nothing is stored."""
        if all(value is None for value in terms.values()):
            return self
        return replace(self, policy=revised_policy(self.policy, terms, self.classes, self.out_of_fold))

    @cached_property
    def evaluation(self) -> dict[str, Any]:
        return evaluate(self.test, self.policy, self.classes)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema, self.policy.costs.columns)

    @cached_property
    def explainer(self) -> Explainer:
        return calibrated_explainer(self.scorer, self.calibration)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self.explainer, self.schema, self.training.get("reason_codes", ()))

    @cached_property
    def choices(self) -> Sequence[Label]:
        """What `Decisions.actions` indexes: the policy's actions, or else the classes."""
        return self.policy.costs.actions or self.classes

    @cached_property
    def choice_field(self) -> str:
        return "action" if self.policy.costs.actions else "label"

    def encode(self, rows: Any) -> Batch:
        if isinstance(rows, list | tuple):
            return self.encoder.encode_rows(rows)
        if isinstance(rows, Mapping):
            if isinstance(rows.get("rows"), list):
                return self.encoder.encode_rows(rows["rows"])
            if isinstance(rows.get("columns"), Mapping):
                return self.encoder.encode_columns(rows["columns"])
            return self.encoder.encode_rows([rows])
        if not hasattr(rows, "columns"):
            raise InputError("rows must be a dict, a list of dicts, or a pandas or Polars frame")
        from breakeven.features.frames import encode_frame

        return encode_frame(self.encoder, rows)

    def decide(self, batch: Batch) -> Decisions:
        probabilities = self.calibration.probabilities(self.scorer.margins(batch.matrix))
        return Decisions(probabilities, *self.policy.choose(probabilities, batch.costs))

    def columns(self, batch: Batch, decisions: Decisions, reasons: int = 0) -> dict[str, list[Any]]:
        """The fields of the predictions, a list each. A caller may add more before `reply`."""
        columns: dict[str, list[Any]] = {}
        if self.schema.identifier:
            columns["id"] = self.encoder.identifiers(batch)
        if len(self.classes) == 2:
            columns["probability"] = decisions.probabilities.ravel().tolist()
        else:
            names = [str(label) for label in self.classes]
            columns["probabilities"] = [dict(zip(names, row, strict=True)) for row in decisions.probabilities.tolist()]
        if self.policy.costs.two_way:
            columns["threshold"] = decisions.thresholds.tolist()
        columns[self.choice_field] = list(map(self.choices.__getitem__, decisions.actions.tolist()))
        columns["expected_cost"] = decisions.expected_costs.tolist()
        if reasons:
            found = self.ranker.rank(batch, decisions.probabilities, reasons)
            if len(self.classes) > 2:
                columns["reasons_for"] = list(map(self.classes.__getitem__, found.outputs.tolist()))
            columns["base"], columns["reasons"] = found.base.tolist(), found.records()
        return columns

    def reply(self, batch: Batch, columns: Mapping[str, list[Any]]) -> Reply:
        warnings = self.encoder.warnings(batch.notes) if batch.noted else []
        return Reply(self.name, self.version, warnings, as_records(columns))

    def example(self) -> dict[str, Any]:
        """A request row that succeeds. Its values are typical ones, not any one customer's."""
        row: dict[str, Any] = {feature.name: feature.example for feature in self.schema.features}
        return row | {name: float(np.median(self.out_of_fold.columns[name])) for name in self.policy.costs.columns}

    def _named(self, answer: Mapping[str, Any]) -> dict[str, Any]:
        return {"model": self.name, "version": self.version, **answer}
