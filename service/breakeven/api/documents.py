"""The replies' main fields, for OpenAPI. A reply may hold more; docs/http.md lists them all."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from breakeven.errors import Detail
from breakeven.features.labels import Label


class Problem(BaseModel):
    code: str
    message: str
    details: list[Detail]


class Error(BaseModel):
    error: Problem


class Named(BaseModel):
    model: str
    version: int


class ConfusionMatrix(BaseModel):
    labels: list[Label]
    rows: Literal["actual"]
    columns: Literal["predicted", "action"]
    counts: list[list[int]]
    weighted_counts: list[list[float]]


class Money(BaseModel):
    total: float
    per_row: float
    saved: float = Field(description="The cost of the cheapest single choice for everyone, less `total`")
    savings: float | None = Field(description="`saved` as a share of what perfect foresight would save")
    savings_interval: list[float] | None


class Metrics(Named):
    rows: int
    threshold: float | None
    confusion_matrix: ConfusionMatrix
    rates: dict[str, float | None]
    rate_intervals: dict[str, list[float] | None]
    auc: float | None
    log_loss: float
    brier: float
    cost: Money


class Roc(Named):
    auc: float | None = None
    points: list[dict[str, float | None]] = []


class Empirical(BaseModel):
    threshold: float
    cost_per_row: float
    range: list[float] = Field(description="The cutoffs whose cost cannot be told from the least")


class Threshold(Named):
    threshold: float | None = Field(description="Null where each row has its own, or there are bands")
    method: Literal["bayes", "limit", "fixed"]
    costs: dict[str, Any]
    limits: dict[str, float]
    cost_per_row: float
    flag_rate: float | None
    empirical: Empirical | None


class Curve(Named):
    threshold: float | None
    points: list[dict[str, float | None]]


class Notice(BaseModel):
    code: str
    message: str


class LiveMetrics(Named):
    """The fields of `Metrics`, which are null until there is an outcome, and these."""

    rows: int = Field(description="The decisions that have an outcome")
    confusion_matrix: ConfusionMatrix
    rates: dict[str, float | None]
    decisions: int
    unlabelled: int
    unlabelled_share: float | None
    coverage: dict[str, dict[str, float | None]] = Field(description="How often each label or action has an outcome")
    biased: list[str] = Field(description="The figures that uneven coverage distorts")
    warnings: list[Notice]


class Stability(BaseModel):
    psi: float | None
    drifted: bool


class FeatureStability(Stability):
    missing_rate: float | None
    training_missing_rate: float
    unseen_rate: float | None
    out_of_range_rate: float | None


class Drift(Named):
    rows: int
    enough_rows: bool
    drifted: list[str] = Field(description="The features that moved, the furthest first")
    score: Stability
    features: dict[str, FeatureStability]
    warnings: list[Notice]


class Outcome(BaseModel):
    label: Label
    recorded_at: str


class Decision(Named):
    """With the fields of the prediction as it was answered, such as `probability`, `threshold` and `label`."""

    decision_id: str
    decided_at: str
    id: str | int | None = Field(description="The caller's own")
    inputs: dict[str, Any]
    outcome: Outcome | None


class Decisions(BaseModel):
    decisions: list[Decision]


class Recorded(BaseModel):
    recorded: int
    corrected: int
    unchanged: int
    skipped: int


_OUTCOME = {
    "type": "object",
    "properties": {
        "decision_id": {"type": "string"},
        "id": {"type": ["string", "integer"], "description": "Your own id, in place of `decision_id`"},
        "label": {"type": ["string", "integer", "boolean"]},
    },
    "required": ["label"],
    "additionalProperties": False,
}
_OUTCOMES = {
    "type": "object",
    "properties": {
        "outcomes": {"type": "array", "items": _OUTCOME},
        "model": {"type": "string", "description": "Label only this model's decisions"},
        "skip_unknown": {"type": "boolean", "description": "Pass over ids that are not in the log"},
    },
    "required": ["outcomes"],
    "additionalProperties": False,
}
OUTCOMES_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _OUTCOMES}}}}

ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Error}, "503": {"model": Error}}
