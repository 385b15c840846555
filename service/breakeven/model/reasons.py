"""Each prediction's main reasons, by the user's own column names or a lender's codes."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats, Ints
from breakeven.decisions.policy import Decisions, Policy
from breakeven.decisions.scores import Scores
from breakeven.decisions.typical import typical_cutoff
from breakeven.errors import InputError
from breakeven.features.encoder import Batch
from breakeven.features.notes import UNSEEN_CATEGORY
from breakeven.features.schema import Schema
from breakeven.model.reason_codes import Coder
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
    """`outputs` and `base` are by row. Each field of a `kind` of reason is rows by reasons, the largest first.

    A row that has fewer reasons than others ends in some with no feature.
    """

    outputs: Ints
    base: Floats
    kind: type[Reason]
    fields: dict[str, NDArray[Any]]
    costs_decided: Ints | None

    def records(self) -> list[list[Reason]]:
        flat = list(map(self.kind, *(self.fields[name].ravel().tolist() for name in self.kind.__struct_fields__)))
        count = self.fields["feature"].shape[1]
        rows = [flat[first : first + count] for first in range(0, len(flat), count)]
        return [row if row[-1].feature is not None else [r for r in row if r.feature is not None] for row in rows]


class Ranker:
    def __init__(self, explainer: Explainer, schema: Schema, policy: Policy, scores: Scores) -> None:
        self._explainer, self._schema, codes = explainer, schema, policy.reason_codes
        self._typical = (
            typical_cutoff(policy, scores) if policy.costs.columns and len(policy.costs.cells) == 2 else None
        )
        self._names = np.array(schema.names, dtype=object)
        self._coder = Coder(schema, codes) if codes else None
        self._most = self._coder.most_reasons if self._coder else len(schema.features)
        # The last is for a reason without a code.
        self._wording = {
            field: np.array([*(getattr(code, field) for code in codes), None]) for field in ("code", "text") if codes
        }

    def rank(self, batch: Batch, decisions: Decisions, count: int) -> Reasons:
        """With more than two classes, the reasons are for the most probable."""
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise InputError("reasons must be a whole number, 0 or more")
        outputs = decisions.probabilities.argmax(axis=1)
        shape = len(batch), min(count, self._most)
        features, codes, contributions = np.empty(shape, np.int64), np.empty(shape, np.int64), np.empty(shape)
        holds = self._coder.conditions(batch) if self._coder else np.empty((len(batch), 0), bool)
        for first in range(0, len(batch), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            terms = self._explainer.terms(batch.matrix[part])
            rows = np.arange(len(terms))
            terms = terms[rows, :, outputs[part]]
            if self._coder:
                missing = np.isnan(batch.matrix[part]) & (batch.notes[part] != UNSEEN_CATEGORY)
                coded = self._coder.merge(terms, missing, holds[part])
            features[part] = np.argsort(-terms, axis=1, kind="stable")[:, : shape[1]]
            contributions[part] = terms[rows[:, None], features[part]]
            if self._coder:
                codes[part] = coded[rows[:, None], features[part]]
        fields = {"feature": self._names[features], "value": self._values(batch, features)}
        fields["contribution"] = contributions
        if self._coder and (merged := np.isinf(contributions)).any():
            for values in fields.values():
                values[merged] = None
        fields |= {field: by_code[codes] for field, by_code in self._wording.items()}
        by_costs = self._typical.costs_decided(decisions).astype(np.int64) if self._typical else None
        return Reasons(outputs, self._explainer.base[outputs], CodedReason if self._coder else Reason, fields, by_costs)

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
