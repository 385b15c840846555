"""Reasons for a stored decision. A version is deterministic, so its logged inputs give them again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from breakeven.errors import NotFoundError
from breakeven.log.decoded import logged_batch
from breakeven.log.origins import origin_of
from breakeven.log.replies import Decision
from breakeven.model.model import Model
from breakeven.model.reasons import ReasonRequest

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog


def explain_decision(log: DecisionLog, decision_id: str, reasons: int, load: Callable[[str, int], Model]) -> Decision:
    """Return a logged decision with its reasons recomputed by the version that decided, which `load` fetches."""
    row = log.fetch_row(decision_id)
    try:
        model = load(row.model, row.version)
    except NotFoundError:
        model = None
    if model is None or not origin_of(model).made(row.checksum, row.decided_at):
        raise NotFoundError(
            f"the {row.model} version {row.version} that made this decision has left the registry, and no other can "
            "explain it. Restore it, or ask without reasons"
        )
    predictions = model.predictions(logged_batch(model, [row.inputs]), ReasonRequest(reasons))
    values = predictions.lists()
    explanation = {field.name: values[field.name][0] for field in predictions.fields if field.on_request}
    return cast(Decision, log.as_decisions([row])[0] | explanation)
