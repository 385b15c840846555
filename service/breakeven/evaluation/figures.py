"""The types of a policy's figures, as served and stored. Manifests need this module, so it is quick to import."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

from breakeven.features.labels import Label
from breakeven.options.terms import Band, CostTable

# None where it is undefined, as a rate is with nothing to divide by.
Figure = float | None
Interval = list[float] | None
Rates = dict[str, Figure]


class ConfusionMatrix(TypedDict):
    """Plain and weighted counts of actual class by predicted class or action. `tn` to `tp` are for two labels."""

    labels: list[Label]
    rows: Literal["actual"]
    columns: Literal["predicted", "action"]
    counts: list[list[int]]
    weighted_counts: list[list[float]]
    actions: NotRequired[list[str]]
    tn: NotRequired[int]
    fp: NotRequired[int]
    fn: NotRequired[int]
    tp: NotRequired[int]


class Money(TypedDict):
    """What the decisions cost and save, with 95% intervals. `blankets` is the cost of each single choice for all."""

    total: Figure
    per_row: Figure
    saved: Annotated[Figure, Meta(description="The cost of the cheapest single choice for everyone, less `total`")]
    savings: Annotated[Figure, Meta(description="`saved` as a share of what perfect foresight would save")]
    total_interval: Interval
    per_row_interval: Interval
    saved_interval: Interval
    savings_interval: Interval
    blankets: dict[str, Figure]
    perfect_foresight: Figure
    at_half: NotRequired[Figure]


class AuditedGroup(TypedDict):
    """One group's size, cost and rates in the fairness audit, with their intervals."""

    group: str
    rows: int
    small: bool
    cost_per_row: Figure
    calibration_gap: Figure
    flag_rate: NotRequired[Figure]
    false_positive_rate: NotRequired[Figure]
    false_negative_rate: NotRequired[Figure]
    zero_one_loss: NotRequired[Figure]
    prevalence: NotRequired[Figure]
    mean_probability: NotRequired[Figure]
    favourable_rate: NotRequired[Figure]
    adverse_impact_ratio: NotRequired[Figure]
    p_value: NotRequired[Annotated[Figure, Meta(description="Fisher's one-sided test against the reference")]]
    adverse: NotRequired[Annotated[bool, Meta(description="The ratio is under 0.8, and chance does not explain it")]]
    intervals: dict[str, Interval]


class Proxy(TypedDict):
    """A feature's association with an audited column, as Cramér's V: from 0 (none) to 1 (a perfect proxy)."""

    feature: str
    cramers_v: float


class Audit(TypedDict):
    """The fairness audit of one column: each group's figures, against those of a reference group."""

    reference: str | None
    favourable_choice: NotRequired[int]
    favourable: NotRequired[Label]
    significance_level: NotRequired[float]
    proxies: NotRequired[list[Proxy]]
    groups: list[AuditedGroup]


class RulePrice(TypedDict):
    """What one rule decides and saves on labelled rows."""

    when: str
    then: str
    text: str | None
    rows: Annotated[int, Meta(description="The number of rows that the rule decides")]
    changed: Annotated[int, Meta(description="How many of its rows the model alone would decide otherwise")]
    saved: Annotated[float, Meta(description="The cost without this rule, less the cost with it")]
    saved_interval: Interval
    against_model: Annotated[float, Meta(description="The model's cost minus the rule's, on the rule's rows")]
    against_model_interval: Interval
    never_true: bool
    hidden_by: Annotated[list[str], Meta(description="The earlier rules, if they decide every row where it is true")]


class CapFigures(TypedDict):
    """An action's share of the cases under a cap, and what raising the cap would be worth."""

    share: float
    worth_of_one_more: Annotated[float, Meta(description="What one more of this action is expected to save")]


class ActionFigures(TypedDict):
    """How a set of decisions fared against the outcomes: confusion matrix, rates, AUC and money."""

    confusion_matrix: ConfusionMatrix
    rates: Rates
    rate_intervals: dict[str, Interval]
    auc: Figure
    auc_interval: Interval
    cost: Money
    by_class: NotRequired[dict[str, Rates]]


class ModelFigures(ActionFigures):
    """The figures of a model's decisions, plus its cutoff, log loss and Brier score."""

    threshold: Figure
    log_loss: Figure
    brier: Figure


class OptionalFigures(TypedDict, total=False):
    """The figures that only some evaluations have: the mean probability, the audits and what each rule costs."""

    mean_probability: Figure
    audit: dict[str, Audit]
    rules: dict[str, RulePrice]


class Evaluation(ModelFigures, OptionalFigures):
    """All the figures of `/metrics` for a policy on labelled rows."""

    rows: int


class EmpiricalCutoff(TypedDict):
    """The cutoff that would have cost least, and the `range` of cutoffs that do not cost significantly more."""

    threshold: float
    cost_per_row: Figure
    range: list[float]


class PolicyAnalysis(TypedDict):
    """What `/threshold` reports: the cutoff, how it was chosen, its cost, and the best cutoff in hindsight."""

    threshold: Annotated[Figure, Meta(description="Null where each row has its own, or there are bands")]
    method: Literal["bayes", "limit", "fixed"]
    costs: CostTable
    limits: dict[str, float]
    rows: int
    cost_per_row: Figure
    flag_rate: Figure
    empirical: EmpiricalCutoff | None
    inferred_rows: NotRequired[Annotated[int, Meta(description="The rows that are declines, with inferred outcomes")]]
    rates: NotRequired[Rates]
    least_gain: NotRequired[Figure]
    threshold_range: NotRequired[Annotated[list[float], Meta(description="The lowest and highest row threshold")]]
    bands: NotRequired[list[Band] | None]
    action_rates: NotRequired[Rates]
    max_rate: NotRequired[dict[str, CapFigures]]
