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


ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Error}, "503": {"model": Error}}
