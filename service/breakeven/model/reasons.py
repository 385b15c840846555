"""Each prediction's main reasons, by the user's own column names or a lender's codes."""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.errors import InputError, option
from breakeven.features.batch import Batch
from breakeven.features.notes import UNSEEN_CATEGORY
from breakeven.features.schema import Schema
from breakeven.policies.policy import DecisionArrays, Policy
from breakeven.policies.reason_codes import NO_CODE, Coder
from breakeven.policies.typical import typical_cutoff
from breakeven.scoring.contributions import Explainer
from breakeven.stats.scores import Scores

ROWS_AT_ONCE = 4096
_NO_FEATURE = -1


class ReasonRequest(NamedTuple):
    """A request for reasons: at most how many per row, and whether only for rows that were not approved."""

    most: int
    adverse_only: bool = False


def reason_request(reasons: int, adverse_only: bool = False) -> ReasonRequest | None:
    """Validate the options that ask for reasons. Returns None if they ask for none."""
    if isinstance(reasons, bool) or not isinstance(reasons, (int, np.integer)) or reasons < 0:
        raise InputError("reasons must be a whole number, 0 or more")
    if adverse_only and not reasons:
        raise InputError(f"{option('adverse_only')} says which rows get reasons; ask for some with {option('reasons')}")
    return ReasonRequest(int(reasons), bool(adverse_only)) if reasons else None


class Reason(msgspec.Struct, gc=False):
    """One reason for a decision: a feature, the row's value of it, and its contribution to the log-odds."""

    feature: str
    value: str | float | bool | None
    contribution: float


class CodedReason(Reason, gc=False):
    code: str | None
    text: str | None


class Reasons(NamedTuple):
    """The ranked reasons of a batch, by column."""

    outputs: Ints  # By row, the index of the model output that is explained.
    base: Floats  # By row, the log-odds to which the contributions add.
    kind: type[Reason]
    width: int
    fields: dict[str, list[Any]]  # By field of `kind`: `width` values per row, largest first, padded with None.
    costs_decided: Ints | None

    def records(self) -> list[list[Reason]]:
        """Return each row's list of reasons, without the empty places."""
        flat = list(map(self.kind, *self.fields.values()))
        rows = [flat[first : first + self.width] for first in range(0, len(flat), self.width)]
        return [row if row[-1].feature is not None else [r for r in row if r.feature is not None] for row in rows]


class Ranker:
    """Picks each row's largest feature contributions as its reasons, with any reason codes."""

    def __init__(self, explainer: Explainer, schema: Schema, policy: Policy, scores: Scores) -> None:
        self._explainer, self._favourable, codes = explainer, policy.favourable, policy.reason_codes
        costs = policy.costs
        self._typical = typical_cutoff(policy, scores) if costs.columns and len(costs.cells) == 2 else None
        self._coder = Coder(schema, codes) if codes else None
        self._most = self._coder.most_reasons if self._coder else len(schema.features)
        # These lists end in None, which the index -1 (no feature, or no code) selects.
        self._names = [*schema.names, None]
        self._wording = {
            field: [*(getattr(code, field) for code in codes), None] for field in ("code", "text") if codes
        }
        # The levels of each derived category. Any other category has None, since it is shown as it was sent.
        self._categories = {
            index: feature.levels if schema.variable(feature.name).formula else None
            for index, feature in enumerate(schema.features)
            if feature.kind == "category"
        }

    def rank(self, batch: Batch, decisions: DecisionArrays, asked: ReasonRequest) -> Reasons:
        """Each row's top reasons. With more than two classes, they explain the most probable class."""
        outputs, width = decisions.probabilities.argmax(axis=1), min(asked.most, self._most)
        wanted = np.arange(len(batch))
        if asked.adverse_only:
            if len(self._explainer.base) > 1:
                raise InputError(f"{option('adverse_only')} needs two classes, of which one is the favourable")
            wanted = wanted[decisions.actions != self._favourable]
        # Three planes of rows by reasons: the feature's index, its value in the matrix and its contribution.
        ranked = np.full((3, len(batch), width), np.nan)
        codes = np.full((len(batch), width), NO_CODE) if self._coder else None
        holds = self._coder.conditions(batch) if self._coder and len(wanted) else None
        for first in range(0, len(wanted), ROWS_AT_ONCE):
            rows = wanted[first : first + ROWS_AT_ONCE]
            matrix = batch.matrix.take(rows, axis=0)
            terms = self._explainer.terms(matrix)
            terms = terms[:, :, 0] if terms.shape[2] == 1 else terms[np.arange(len(rows)), :, outputs[rows]]
            if self._coder and holds is not None:
                coded = self._coder.merge(terms, np.isnan(matrix) & (batch.notes[rows] != UNSEEN_CATEGORY), holds[rows])
            features = _keep_largest(np.ascontiguousarray(terms), matrix, rows, ranked)
            if codes is not None:
                codes[rows] = np.where(features == _NO_FEATURE, NO_CODE, np.take_along_axis(coded, features, axis=1))
        fields = self._fields(batch, ranked)
        if codes is not None:
            fields |= {name: [words[code] for code in codes.ravel().tolist()] for name, words in self._wording.items()}
        by_costs = self._typical.costs_decided(decisions).astype(np.int64) if self._typical else None
        kind = CodedReason if self._coder else Reason
        return Reasons(outputs, self._explainer.base.take(outputs), kind, width, fields, by_costs)

    def _fields(self, batch: Batch, ranked: Floats) -> dict[str, list[Any]]:
        """The reasons' features, values and contributions. Numbers appear as parsed, and categories as sent."""
        planes: list[list[Any]] = [[x if x == x else None for x in plane] for plane in ranked.reshape(3, -1).tolist()]
        indices, values, contributions = planes
        features = [_NO_FEATURE if index is None else int(index) for index in indices]
        sent: dict[int, list[Any]] = {}
        for slot, feature in enumerate(features):
            if feature not in self._categories:
                continue
            if (levels := self._categories[feature]) is not None:
                values[slot] = None if (code := values[slot]) is None else levels[int(code)]
                continue
            if feature not in sent:
                sent[feature] = batch.submitted(str(self._names[feature]))
            value = sent[feature][slot // ranked.shape[2]]
            values[slot] = value.item() if isinstance(value, np.generic) else value
        return {"feature": [self._names[slot] for slot in features], "value": values, "contribution": contributions}


@kernel
def _keep_largest(terms: Floats, matrix: Floats, rows: Ints, ranked: Floats) -> Ints:
    """Write each row's largest terms into `ranked`, and return their feature indices. Ties go to the earlier."""
    width = ranked.shape[2]
    features = np.full((len(rows), width), _NO_FEATURE)
    for row in range(len(rows)):
        kept = 0
        for feature in range(terms.shape[1]):
            rank, term = kept, terms[row, feature]
            while rank and terms[row, features[row, rank - 1]] < term:
                rank -= 1
            if rank < width and term > -math.inf:
                kept = min(kept + 1, width)
                for later in range(kept - 1, rank, -1):
                    features[row, later] = features[row, later - 1]
                features[row, rank] = feature
        for rank, feature in enumerate(features[row, :kept]):
            for plane, value in enumerate((float(feature), matrix[row, feature], terms[row, feature])):
                ranked[plane, rows[row], rank] = value
    return features
