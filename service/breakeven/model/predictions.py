"""A prediction's fields, declared once. JSON, Arrow, V2, frames, the log and OpenAPI are all made from `fields_of`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np

from breakeven.compiled import Ints
from breakeven.features.batch import Batch
from breakeven.features.encoder import Encoder
from breakeven.features.labels import Label
from breakeven.features.notes import RowWarning, row_warnings
from breakeven.model.predictor import Predictor
from breakeven.model.reasons import CodedReason, Reason, Reasons
from breakeven.policies.exploration import Exploration
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.policies.rating import Rating, whole_points
from breakeven.scoring.additive import Points


@dataclass(frozen=True, slots=True)
class Field:
    """One field of a prediction. Subclasses say what form its column has; here it is an array of numbers."""

    name: str
    column: Callable[["Predictions"], Any]  # Gets the values of all the rows.
    about: str  # The description in OpenAPI.
    _: KW_ONLY
    type: Any = float
    tabular: bool = True  # Whether it is added to a scored table.
    on_request: bool = False  # Whether it comes only when reasons are asked for.

    def as_list(self, column: Any) -> list[Any]:
        """Convert the column to a list of plain Python values."""
        return column.tolist()  # type: ignore[no-any-return]


class Text(Field):
    """A field whose column is already a list, usually of strings."""

    def as_list(self, column: list[Any]) -> list[Any]:
        return column


@dataclass(frozen=True, slots=True)
class OneOf(Field):
    """A categorical field, whose column holds indices into `options`."""

    options: Sequence[Label]

    def as_list(self, column: Any) -> list[Any]:
        return list(map(self.options.__getitem__, column.tolist()))


@dataclass(frozen=True, slots=True)
class ByClass(Field):
    """A field with a value per class, held as a matrix. In a table, its columns' names start with `prefix`."""

    classes: Sequence[str]
    prefix: str

    def as_list(self, column: Any) -> list[Any]:
        return [dict(zip(self.classes, row, strict=True)) for row in column.tolist()]


class Ranked(Field):
    """The field that holds each row's reasons, the largest first."""

    def as_list(self, column: Reasons) -> list[Any]:
        return column.records()


def fields_of(predictor: Predictor, policy: Policy, *, reasons: bool, logged: bool) -> Iterator[Field]:
    """The fields that this model's predictions have, in order. To add a field, add it here."""
    classes, actions = predictor.classes, policy.costs.actions
    if predictor.schema.identifier:
        yield Text("id", Predictions.ids, "The row's own id, as it was sent", type=str | int | None, tabular=False)
    if len(classes) == 2:
        yield Field("probability", lambda p: p.decisions.probabilities[:, 0], f"The probability of {classes[1]}")
    else:
        labels, column = list(map(str, classes)), attrgetter("decisions.probabilities")
        yield ByClass("probabilities", column, "One for each class", labels, "probability_", type=dict[str, float])
    if policy.costs.two_way:
        yield Field("threshold", attrgetter("decisions.thresholds"), "The probability from which this row is flagged")
    decision = "action" if actions else "label"
    yield _enumerated_field(decision, "decisions.actions", "What was decided", actions or classes)
    if rules := policy.rules:
        names, texts = [*(rule.name for rule in rules), None], [*(rule.text for rule in rules), None]
        yield Text("rule", _rule_lookup(names), "The rule that decided, if one did", type=str | None)
        yield Text("rule_text", _rule_lookup(texts), "That rule's own wording", type=str | None)
    yield from _rating_fields(predictor, policy.rating)
    yield Field("expected_cost", attrgetter("decisions.expected_costs"), "The decision's expected cost", tabular=False)
    if reasons:
        if len(classes) > 2:
            about = "The class that the reasons explain"
            yield _enumerated_field("reasons_for", "reasons.outputs", about, classes, on_request=True)
        yield Field("base", attrgetter("reasons.base"), "The log-odds to which contributions add", on_request=True)
        kind = list[CodedReason] if policy.reason_codes else list[Reason]
        yield Ranked("reasons", attrgetter("reasons"), "The largest contribution first", type=kind, on_request=True)
        if len(classes) == 2 and policy.costs.columns:
            about = "Whether its own costs kept it from approval: at this probability most cases are approved"
            yield _enumerated_field("costs_decided", "reasons.costs_decided", about, (False, True), on_request=True)
    if logged and policy.feedback.explore is not None:
        about = "Whether it was approved at random, although the policy declined it"
        yield _enumerated_field("explored", "explored", about, (False, True))
    if logged:
        yield Text("decision_id", attrgetter("decision_ids"), "Its key in the decision log", type=str, tabular=False)


def _rating_fields(predictor: Predictor, rating: Rating) -> Iterator[Field]:
    """Yield the `points` and `grade` fields of a prediction, for a model that has them."""
    scorer, scale, names = predictor.scorer, rating.scale, tuple(grade.name for grade in rating.grades)
    if isinstance(scorer, Points):
        # From the card itself: near 0 and 1, a probability has too few digits to give them back.
        yield Field("points", lambda p: scorer.points(p.batch.matrix), "The card's sum; higher is safer", type=int)
    elif scale:
        about = "The odds on the policy's scale; higher is safer"
        yield Field("points", lambda p: whole_points(scale, p.decisions.probabilities[:, 0]), about, type=int)
    if names:
        about, kind = "The first grade whose upper bound the probability does not exceed", Literal[names]
        yield OneOf("grade", lambda p: rating.grades_of(p.decisions.probabilities[:, 0]), about, names, type=kind)


def _rule_lookup(by_rule: Sequence[str | None]) -> Callable[["Predictions"], list[str | None]]:
    """A column getter that looks up each row's deciding rule in `by_rule`, whose last entry is for no rule."""
    return lambda predictions: list(map(by_rule.__getitem__, predictions.decisions.rules.tolist()))


def _enumerated_field(name: str, column: str, about: str, options: Sequence[Label], on_request: bool = False) -> Field:
    """Build a field whose value is one of `options`, picked by the index in the attribute `column`."""
    kind = bool if isinstance(options[0], bool) else Literal[tuple(options)]
    return OneOf(name, attrgetter(column), about, options, type=kind, on_request=on_request)


@dataclass(slots=True)
class Predictions:
    """A batch's predictions, held by column and converted to records on demand."""

    fields: Sequence[Field]
    encoder: Encoder
    batch: Batch
    decisions: DecisionArrays
    reasons: Reasons | None
    decision_ids: list[str] | None
    exploration: Exploration | None = None
    _lists: dict[str, list[Any]] | None = None

    @property
    def explored(self) -> Ints:
        """Whether exploration approved each row, as 1 or 0."""
        exploration = self.exploration
        return np.zeros(len(self.batch), np.int64) if exploration is None else exploration.explored.astype(int)

    def ids(self) -> list[str | int | None]:
        return self.encoder.identifiers(self.batch)

    def lists(self) -> dict[str, list[Any]]:
        """Each field's values as plain objects."""
        if self._lists is None:
            self._lists = {field.name: field.as_list(field.column(self)) for field in self.fields}
        return self._lists

    def records(self) -> list[Any]:
        return as_records(self.lists())

    def warnings(self) -> list[RowWarning]:
        return row_warnings(self.batch.notes, self.encoder.schema.names) if self.batch.noted else []


class Reply(msgspec.Struct, gc=False):
    """The response body of `/predict`."""

    model: str
    version: int | None
    warnings: list[RowWarning]
    predictions: list[Any]


def as_records(columns: Mapping[str, list[Any]]) -> list[Any]:
    """One object for each row, with a field for each column: quick to build and to serialise."""
    return list(map(_struct_with_fields(*columns), *columns.values()))


@cache
def _struct_with_fields(*names: str) -> Any:
    return msgspec.defstruct("Record", names, gc=False)
