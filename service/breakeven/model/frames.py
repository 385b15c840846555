"""Decisions as the flat columns of a table."""

from collections import Counter
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from breakeven.features.encoder import WARNINGS, Batch
from breakeven.model.reasons import Reasons

if TYPE_CHECKING:
    from breakeven.model.model import Decisions, Model


class FrameScorer:
    """Scores frame after frame, and counts their warnings by field."""

    def __init__(self, model: "Model", reasons: int = 0) -> None:
        self._model, self._reasons = model, reasons
        self._noted: Counter[tuple[int, int]] = Counter()
        self._lock = Lock()

    def __call__(self, rows: Any) -> pl.DataFrame:
        batch = self._model.encode(rows)
        for note in WARNINGS if batch.noted else ():
            counts = (batch.notes == note).sum(axis=0)
            with self._lock:
                self._noted.update({(column, note): int(counts[column]) for column in np.flatnonzero(counts).tolist()})
        return decision_frame(self._model, batch, self._model.decide(batch), self._reasons)

    def warnings(self) -> list[dict[str, Any]]:
        names = self._model.schema.names
        return [
            {"code": WARNINGS[note][0], "field": names[column], "rows": rows, "message": WARNINGS[note][1]}
            for (column, note), rows in sorted(self._noted.items())
        ]


def decision_frame(model: "Model", batch: Batch, decisions: "Decisions", reasons: int = 0) -> pl.DataFrame:
    names = ["probability"] if len(model.classes) == 2 else [f"probability_{label}" for label in model.classes]
    columns = [pl.Series(name, decisions.probabilities[:, at]) for at, name in enumerate(names)]
    if model.policy.costs.two_way:
        columns.append(pl.Series("threshold", decisions.thresholds))
    columns.append(pl.Series(model.choice_field, list(model.choices)).gather(decisions.actions))
    if reasons:
        columns += _reason_columns(model, model.ranker.rank(batch, decisions.probabilities, reasons))
    return pl.DataFrame(columns)


def _reason_columns(model: "Model", found: Reasons) -> list[pl.Series]:
    """A reason's value is text, since its column mixes numbers and categories."""
    columns = [pl.Series("reasons_for", model.classes).gather(found.outputs)] if len(model.classes) > 2 else []
    columns.append(pl.Series("base", found.base))
    for rank in range(found.fields["feature"].shape[1]):
        for field, values in found.fields.items():
            name, own = f"reason_{rank + 1}_{field}", values[:, rank]
            if field == "contribution":
                columns.append(pl.Series(name, own))
            else:
                columns.append(pl.Series(name, [*map(_text, own)] if field == "value" else own.tolist(), pl.String))
    return columns


def _text(value: Any) -> str | None:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return None if value is None else str(value)
