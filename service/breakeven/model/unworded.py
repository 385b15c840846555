"""Counts the main reasons of the declined test rows, and whether a reason code covers each (it is then "worded")."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from breakeven.compiled import Ints
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_ROWS, WORK
from breakeven.model.provenance import MainReason, MainReasons
from breakeven.model.reasons import ReasonRequest
from breakeven.policies.policy import ReasonCode

if TYPE_CHECKING:
    import polars as pl

MOST_DECLINES = 5000


def with_main_reasons(model: Model, test_rows: "pl.DataFrame") -> Model:
    """Record the main reasons of the test declines, or of a sample if they are many or slow to explain."""
    if len(model.classes) > 2:
        return model
    declines = _declines(model)
    most = int(np.clip(5 * WORK // max(model.predictor.explainer.work, 1), FEWEST_ROWS, MOST_DECLINES))
    counts, names = Counter[tuple[str | None, bool, bool]](), model.schema.names
    if len(declines):
        batch = model.encode(test_rows[np.random.default_rng(0).permutation(declines)[:most]])
        ranked = model.predictions(batch, ReasonRequest(1)).reasons
        assert ranked is not None
        for values, (reason,) in zip(batch.matrix, ranked.records(), strict=True):
            worded = getattr(reason, "code", None) is not None
            # A code is withheld if any of its features is missing, so look for the missing one among them all.
            sharing = (code.features for code in _codes_of(reason.feature, model.policy.reason_codes) if not code.when)
            suspects = (reason.feature, *(() if worded else next(sharing, ())))
            absent = next((name for name in suspects if np.isnan(values[names.index(name)])), None)
            counts[(absent or reason.feature) if reason.contribution > 0 else None, absent is not None, worded] += 1
    found = MainReasons([MainReason(*key, count) for key, count in counts.most_common()], len(declines))
    return replace(model, provenance=replace(model.provenance, main_reasons=found))


def with_restated_reasons(model: Model, before: Model) -> Model:
    """Carry the main reasons over to a new policy without the test rows. If they could change, they are estimates."""
    found, codes = model.provenance.main_reasons, model.policy.reason_codes
    same_codes = codes == before.policy.reason_codes
    if found is None or (same_codes and np.array_equal(_declines(model), _declines(before))):
        return model

    def is_worded(reason: MainReason) -> bool:
        if same_codes:
            return reason.worded
        conditions = [code.when for code in _codes_of(reason.feature, codes)]
        return any(when and "missing" in when for when in conditions) if reason.missing else None in conditions

    reasons = [replace(reason, worded=is_worded(reason)) for reason in found.reasons]
    found = MainReasons(reasons, len(_declines(model)), exact=False)
    return replace(model, provenance=replace(model.provenance, main_reasons=found))


def _declines(model: Model) -> Ints:
    """The test rows that are declined, other than by a rule whose `text` gives the reason."""
    decisions = model.policy.decide_on(model.evidence.test)
    lacks_text = np.array([*(not rule.text for rule in model.policy.rules), True])  # The last is for -1, no rule.
    return np.flatnonzero((decisions.actions == model.declining) & lacks_text[decisions.rules])


def _codes_of(feature: str | None, codes: Sequence[ReasonCode]) -> list[ReasonCode]:
    return [code for code in codes if feature in code.features]
