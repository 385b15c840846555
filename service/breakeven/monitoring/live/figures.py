"""The types of the reply of `/metrics/live`. Importing this loads no library for tables or databases."""

from typing import Annotated, Literal, NotRequired, TypedDict, get_args

from msgspec import Meta

from breakeven.errors import InputError, option
from breakeven.evaluation.figures import Figure, Interval, Money, Rates
from breakeven.log.replies import Notice
from breakeven.model.model import Metrics

PeriodLength = Literal["day", "week", "month"]
Biased = Annotated[list[str], Meta(description="The figures that uneven coverage distorts")]


def check_period_length(by: str | None) -> None:
    """Raise `InputError` unless `by` is day, week, month or None."""
    if by not in (None, *get_args(PeriodLength)):
        raise InputError(
            f"{option('by', by)} is not a length of period; choose from: {', '.join(get_args(PeriodLength))}"
        )


class ChoiceCoverage(TypedDict):
    """How many cases got a choice, and how many of them have an outcome."""

    decisions: int
    labelled: int
    share: Figure


class CaseCounts(TypedDict):
    """Counts of the cases that have no reported outcome, by the reason."""

    young: Annotated[int, Meta(description="Younger than the label delay")]
    awaited: Annotated[int, Meta(description="Mature, but with no outcome yet")]
    assumed: Annotated[int, Meta(description="Those among `rows` whose label is assumed")]
    not_explored: Annotated[int, Meta(description="Declined; the explored cases represent them")]
    never_let_through: Annotated[int, Meta(description="With propensity 0, so no realised figure covers them")]


class ExpectedMoney(TypedDict):
    """Costs and savings worked out from the probabilities rather than from outcomes."""

    total: Figure
    per_row: Figure
    saved: Figure
    savings: Figure


class Expected(TypedDict):
    """Costs and rates of all cases, young ones included, from the probabilities. They assume good calibration."""

    rows: int
    cost: ExpectedMoney
    rates: Rates


class Departures(TypedDict):
    """The explored or overridden cases, which did not get the policy's choice, and the cost that this added."""

    cases: int
    labelled: int
    cost: Annotated[float, Meta(description="The added cost of the cases that have an outcome")]
    expected_cost: Annotated[float, Meta(description="The added cost of all, from their probabilities")]


BandEdges = TypedDict("BandEdges", {"from": float, "to": float})


class ProbabilityBand(BandEdges):
    """Calibration in one band of probability. `predicted` and `observed` both cover the `rows` with an outcome."""

    decisions: int
    rows: int
    predicted: Figure
    observed: Figure
    observed_interval: Interval


class SharedFigures(TypedDict):
    """The live figures that are reported both for a version and for each period."""

    decisions: Annotated[int, Meta(description="How many cases there are, each counted once")]
    cases: CaseCounts
    expected: Expected
    exploration: Departures
    overrides: Departures
    biased: Biased


class PeriodFigures(SharedFigures):
    """The figures of one day, week or month. Each case is charged the costs of the version that decided it."""

    start: Annotated[str, Meta(description="The first day, in UTC. A week starts on Monday")]
    versions: list[int]
    rows: int
    cost: Money
    rates: Rates
    rate_intervals: dict[str, Interval]
    auc: Figure
    auc_interval: Interval


class VersionFigures(Metrics, SharedFigures):
    """A version's live figures. `rows` counts the cases whose outcome counts; at 0, realised figures are null."""

    unlabelled: int
    unlabelled_share: Figure
    coverage: dict[str, ChoiceCoverage]
    bands: list[ProbabilityBand]
    warnings: list[Notice]


class LiveMetrics(VersionFigures):
    """A version's figures on live cases. `rows` counts those whose outcome counts; at 0, realised figures are null."""

    periods: NotRequired[list[PeriodFigures]]
