"""The answer of `/metrics/live`. Importing this loads no library for tables or databases."""

from typing import Annotated, Literal, NotRequired, TypedDict, get_args

from msgspec import Meta

from breakeven.errors import InputError, option
from breakeven.evaluation.figures import Figure, Interval, Money, Rates
from breakeven.log.replies import Notice
from breakeven.model.model import Metrics

Every = Literal["day", "week", "month"]
Biased = Annotated[list[str], Meta(description="The figures that uneven coverage distorts")]


def check_length(by: str | None) -> None:
    if by not in (None, *get_args(Every)):
        raise InputError(f"{option('by', by)} is not a length of period; choose from: {', '.join(get_args(Every))}")


class ChoiceCoverage(TypedDict):
    decisions: int
    labelled: int
    share: Figure


class CaseCounts(TypedDict):
    young: Annotated[int, Meta(description="Under the label delay")]
    awaited: Annotated[int, Meta(description="Old enough to count, but with no outcome")]
    assumed: Annotated[int, Meta(description="Among `rows`, with the assumed label")]
    not_explored: Annotated[int, Meta(description="Turned away; the explored cases stand for them")]
    never_let_through: Annotated[int, Meta(description="Of propensity 0, so that no realised figure covers them")]


class ExpectedMoney(TypedDict):
    total: Figure
    per_row: Figure
    saved: Figure
    savings: Figure


class Expected(TypedDict):
    """Of every case, young or old, from the probabilities alone. It is right only while they are."""

    rows: int
    cost: ExpectedMoney
    rates: Rates


class Departures(TypedDict):
    """Cases that did not get the policy's choice, and what that added to its cost."""

    cases: int
    labelled: int
    cost: Annotated[float, Meta(description="Of those that have an outcome")]
    expected_cost: Annotated[float, Meta(description="Of all of them, from their probabilities")]


Edges = TypedDict("Edges", {"from": float, "to": float})


class ProbabilityBand(Edges):
    """`predicted` and `observed` are both of the `rows` that have an outcome."""

    decisions: int
    rows: int
    predicted: Figure
    observed: Figure
    observed_interval: Interval


class Common(TypedDict):
    decisions: Annotated[int, Meta(description="How many cases there are, each counted once")]
    cases: CaseCounts
    expected: Expected
    exploration: Departures
    overrides: Departures
    biased: Biased


class PeriodFigures(Common):
    """Each case is charged the costs of the version that decided it."""

    start: Annotated[str, Meta(description="The first day, in UTC. A week starts on Monday")]
    versions: list[int]
    rows: int
    cost: Money
    rates: Rates
    rate_intervals: dict[str, Interval]
    auc: Figure
    auc_interval: Interval


class VersionFigures(Metrics, Common):
    unlabelled: int
    unlabelled_share: Figure
    coverage: dict[str, ChoiceCoverage]
    bands: list[ProbabilityBand]
    warnings: list[Notice]


class LiveMetrics(VersionFigures):
    """`rows` counts the cases whose outcome counts. Until there is one, the realised figures are null."""

    periods: NotRequired[list[PeriodFigures]]
