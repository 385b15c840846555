"""Each prediction's main reasons, by the user's own column names or a lender's codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats, Ints
from breakeven.decisions.policy import ReasonCode
from breakeven.errors import InputError
from breakeven.features.encoder import Batch
from breakeven.features.schema import Schema
from breakeven.scoring.contributions import Explainer

ROWS_AT_ONCE = 4096


class Reason(msgspec.Struct, gc=False):
    feature: str
    value: str | float | bool | None
    contribution: float


class CodedReason(Reason, gc=False):
    code: str | None
    text: str | None


class Reasons(NamedTuple):
    """`outputs` and `base` are by row. Each field of a `kind` of reason is rows by reasons, the largest first."""

    outputs: Ints
    base: Floats
    kind: type[Reason]
    fields: dict[str, NDArray[Any]]

    def records(self) -> list[list[Reason]]:
        flat = list(map(self.kind, *(self.fields[name].ravel().tolist() for name in self.kind.__struct_fields__)))
        count = self.fields["feature"].shape[1]
        return [flat[first : first + count] for first in range(0, len(flat), count)]


class Ranker:
    """Features that share a code are one reason, which takes the name of the one that contributed most."""

    def __init__(self, explainer: Explainer, schema: Schema, codes: Sequence[ReasonCode]) -> None:
        self._explainer, self._schema = explainer, schema
        self._names = np.array(schema.names, dtype=object)
        places = {name: place for place, name in enumerate(schema.names)}
        members = [[places[name] for name in code.features] for code in codes]
        self._merged = [np.array(own) for own in members if len(own) > 1]
        self._most = len(places) - sum(len(own) - 1 for own in self._merged)
        self._wording = {field: np.full(len(places), None) for field in (("code", "text") if codes else ())}
        for field, by_feature in self._wording.items():
            for code, own in zip(codes, members, strict=True):
                by_feature[own] = getattr(code, field)

    def rank(self, batch: Batch, probabilities: Floats, count: int) -> Reasons:
        """With more than two classes, the reasons are for the most probable."""
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise InputError("reasons must be a whole number, 0 or more")
        outputs = probabilities.argmax(axis=1)
        shape = len(batch), min(count, self._most)
        features, contributions = np.empty(shape, np.int64), np.empty(shape)
        for first in range(0, len(batch), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            terms = self._explainer.terms(batch.matrix[part])
            rows = np.arange(len(terms))
            terms = terms[rows, :, outputs[part]]
            for own in self._merged:
                together = terms[:, own]
                terms[:, own] = -np.inf
                terms[rows, own[together.argmax(axis=1)]] = together.cumsum(axis=1)[:, -1]
            features[part] = np.argsort(-terms, axis=1, kind="stable")[:, : shape[1]]
            contributions[part] = terms[rows[:, None], features[part]]
        fields = {"feature": self._names[features], "value": self._values(batch, features)}
        fields["contribution"] = contributions
        for field, by_feature in self._wording.items():
            # Wording such as "income too low" would be untrue of a feature that counted in the row's favour.
            fields[field] = by_feature[features]
            fields[field][contributions <= 0] = None
        return Reasons(outputs, self._explainer.base[outputs], CodedReason if self._wording else Reason, fields)

    def _values(self, batch: Batch, features: Ints) -> Any:
        """A number as it was read, and a category as it was sent."""
        numbers = batch.matrix[np.arange(len(batch))[:, None], features]
        values = numbers.astype(object)
        values[np.isnan(numbers)] = None
        for place in set(features.ravel().tolist()):
            if (feature := self._schema.features[place]).kind == "category":
                if self._schema.variable(feature.name).formula is None:
                    sent = batch.submitted(feature.name)
                else:
                    sent = [
                        feature.levels[int(code)] if code >= 0 else None for code in batch.matrix[:, place].tolist()
                    ]
                rows, ranks = np.nonzero(features == place)
                own = map(sent.__getitem__, rows.tolist())
                values[rows, ranks] = [value.item() if isinstance(value, np.generic) else value for value in own]
        return values
