"""The types of the reply of `/metrics/live`. Importing this loads no library for tables or databases."""

from typing import Annotated, TypedDict

from msgspec import Meta

from breakeven.evaluation.figures import Audit, Figure, Interval, ModelFigures, Money, Rates
from breakeven.features.labels import Label
from breakeven.log.replies import Notice, Withheld
from breakeven.model.model import Named

BandEdges = TypedDict("BandEdges", {"from": float, "to": float})


class LiveFinding(Notice):
    """Something that needs attention. It is `urgent` if it concerns what is being served; `command` is a next step."""

    urgent: bool
    command: str | None


class ActualTotals(TypedDict):
    """What happened to some cases, at the action really taken. Young cases count, and nothing is weighted."""

    cases: int
    with_outcome: Annotated[int, Meta(description="Those with a recorded or an assumed outcome")]
    assumed: int
    positives: Annotated[int | None, Meta(description="Those of the positive class; null with more than two classes")]
    cost: Annotated[float, Meta(description="The cost of those with an outcome")]
    expected_cost: Annotated[
        float, Meta(description="The forecast, when they were decided, of those with an outcome and those due one")
    ]
    unobserved_cost: Annotated[float, Meta(description="The expected cost of the declines that have no outcome")]
    young: Annotated[int, Meta(description="Not declined, younger than the label delay, and with no outcome")]
    awaited: Annotated[int, Meta(description="Not declined, mature, and with no outcome")]
    withdrawn: int


class Actual(ActualTotals):
    """What happened, in total and by the label or action really taken."""

    by_action: dict[str, ActualTotals]


class ReviewEndings(TypedDict):
    """What `cost` does not show of the reviews, since it charges each by the costs' own formula for a review."""

    missed: Annotated[int, Meta(description="Those that ended in approval, and turned out to be dearer to approve")]
    missed_charged: Annotated[float, Meta(description="What `cost` holds for them")]
    missed_cost: Annotated[float, Meta(description="What they cost as approvals")]
    unpriced: Annotated[int, Meta(description="Those that ended in a decline and have no outcome, so no `cost`")]
    unpriced_least_cost: Annotated[float, Meta(description="What they cost whatever their outcome, such as a fee")]


class ActualByVersion(Actual):
    """What happened under every version, and under each."""

    by_version: dict[str, ActualTotals]
    reviews: Annotated[ReviewEndings | None, Meta(description="Null if no review has a `taken`")]


class Segment(Actual):
    """What happened to the cases with one value of a field."""

    value: str | float | bool | None


class ApprovedRates(TypedDict):
    """The mature `cases` that the policy itself approved. The rates are those of the `rows` that have an outcome."""

    cases: int
    rows: int
    predicted_rate: Figure
    observed_rate: Figure
    observed_rate_interval: Interval
    auc: Figure
    auc_interval: Interval
    withheld: Annotated[Withheld | None, Meta(description="Why the rates are null, if too many outcomes are missing")]


class ApprovedBand(BandEdges, ApprovedRates):
    """The approved cases in one range of probability."""


class Approved(ApprovedRates):
    """Predicted against observed on approved cases: by version, and by grade or else by the test rows' deciles."""

    by_version: dict[str, ApprovedRates]
    by_grade: dict[str, ApprovedBand] | None
    by_decile: list[ApprovedBand] | None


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


class ProbabilityBand(BandEdges):
    """Calibration in one band of probability. `predicted` and `observed` both cover the `rows` with an outcome."""

    decisions: int
    rows: int
    predicted: Figure
    observed: Figure
    observed_interval: Interval


class SharedFigures(TypedDict):
    """What accompanies the estimates, both of the whole range and of each period."""

    decisions: Annotated[int, Meta(description="How many cases there are, each counted once")]
    rows: Annotated[int, Meta(description="The cases whose outcome counts in the estimates; at 0, those are null")]
    cases: CaseCounts
    expected: Expected
    forecast_per_row: Annotated[Figure, Meta(description="What was expected of `cost.per_row`, on the same cases")]
    exploration: Departures
    overrides: Departures
    biased: Annotated[list[str], Meta(description="The figures that uneven coverage distorts")]
    withheld: Annotated[Withheld | None, Meta(description="Why the command and the report show no estimate")]


class PeriodFigures(SharedFigures):
    """The figures of one hour, day, week or month. Each case is charged the costs of the version that decided it."""

    start: Annotated[str, Meta(description="The first day or the hour, in UTC. A week starts on Monday")]
    versions: list[int]
    partial: Annotated[bool, Meta(description="Whether cases or outcomes are still to come, or lie outside the range")]
    actual: Actual
    approved: ApprovedRates | None
    cost: Money
    rates: Rates
    rate_intervals: dict[str, Interval]
    auc: Figure
    auc_interval: Interval


class RequiredLiveMetrics(Named, ModelFigures, SharedFigures):
    """The live figures that every answer has."""

    favourable: Annotated[Label | None, Meta(description="The label or action that approves")]
    findings: list[LiveFinding]
    actual: ActualByVersion
    approved: Annotated[Approved | None, Meta(description="Null with more than two classes")]
    versions: Annotated[list[int], Meta(description="The versions whose cases the estimates cover")]
    unlabelled: int
    unlabelled_share: Figure
    coverage: dict[str, ChoiceCoverage]
    bands: list[ProbabilityBand]
    warnings: list[Notice]


class LiveMetrics(RequiredLiveMetrics, total=False):
    """A model's live figures: the findings, the facts of every version, and estimates for one fitted model."""

    mean_probability: Figure
    audit: dict[str, Audit]
    periods: list[PeriodFigures]
    segments: list[Segment]
