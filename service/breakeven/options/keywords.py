"""The options as editors and type checkers see them. Made from the code by `make reference`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Required, TypedDict

from breakeven.options.reading import ReadOptions


class CostOptions(TypedDict, total=False):
    cost_fp: float | str | None
    """Of a false alarm: a number, or a formula such as "0.1*amount"."""
    cost_fn: float | str | None
    """Of a miss."""
    cost_tp: float | str | None
    """Of rightly flagging a positive; at first 0."""
    cost_tn: float | str | None
    """Of rightly passing a negative; at first 0. A gain is below 0."""
    costs: str | PathLike[str] | Mapping[str, Any] | None
    """[actions.NAME] tables of CLASS = COST, in their place."""


class CutoffOptions(CostOptions, total=False):
    threshold: float | None
    """Fix the cutoff by hand."""
    max_flag_rate: float | None
    """Flag at most this share of all rows."""
    max_false_positive_rate: float | None
    """Flag at most this share of the negatives."""
    min_recall: float | None
    """Flag at least this share of the positives."""
    min_precision: float | None
    """At least this share of the flagged must be positive."""


class TermOptions(CutoffOptions, total=False):
    rules: str | PathLike[str] | Mapping[str, Any] | None
    """[rules.NAME] tables of when, then and text."""
    max_rate: str | Sequence[str] | Mapping[str, float]
    """With a costs file, a cap on an action's share."""


class RevisableOptions(TermOptions, total=False):
    points: float | None
    """Give each row points: this many at --odds; at first 600."""
    odds: float | None
    """Good rows to each bad one at --points; at first 50."""
    pdo: float | None
    """The points that double the odds; at first 20."""
    grades: str | dict[str, float] | None
    """Each grade's highest probability."""
    optional: str | Sequence[str]
    """It may be null, although every row of the data had a value."""
    audit_reference: str | Sequence[str]
    """The group that the others are compared with."""
    favourable: bool | int | str | None
    """The label or action that lets a case through."""
    reason_codes: str | PathLike[str] | Mapping[str, Any] | None
    """[reasons.CODE] tables of text and features."""
    label_delay: str | None
    """How long an outcome takes to be known, such as 90d."""
    assume: bool | int | str | None
    """What a case counts as, once that old with no outcome."""
    explore: float | str | None
    """Approved this share of the declined cases; or a formula."""


class PolicyOptions(RevisableOptions, total=False):
    no_limits: bool
    """Drop the stored limits, caps or fixed threshold."""
    no_label_delay: bool
    """Take outcomes to be known at once."""
    no_assume: bool
    """Assume no outcome."""
    no_explore: bool
    """Stop exploring."""


class SpecOptions(RevisableOptions, total=False):
    target: Required[str]
    """The column to predict."""
    positive: bool | int | str | Sequence[bool | int | str]
    """The label to flag, such as fraud. Several form one class."""
    negative: bool | int | str | Sequence[bool | int | str]
    """A label of the other class. Rows of neither are left out."""
    where: str | None
    """Keep only the rows where it is true, such as "term == 36"."""
    weight: str | None
    """How many cases each row stands for."""
    prevalence: float | None
    """The true share of positives, if these were oversampled."""
    derive: str | Sequence[str] | Mapping[str, str]
    """A further column, such as "burden = debt / income"."""
    missing: str | Sequence[str] | float | Sequence[str | float]
    """A code that stands for no value, in files and requests."""
    ignore: str | Sequence[str]
    """Not a feature; a formula may still use it."""
    keep: str | Sequence[str]
    """A feature, though it looks like an id or a leak."""
    id: str | None
    """Not a feature; returned with each prediction."""
    audit: str | Sequence[str]
    """Not a feature; report the figures by it."""
    audit_bands: str | Sequence[str]
    """Where an audited number's bands start; by default, fifths."""
    time: str | None
    """Test on the latest rows, and validate only forward in time."""
    group: str | None
    """Keep each value, such as a customer, on one side of a split."""
    seed: int
    """The same seed and data give the same model."""
    reading: ReadOptions
    """What the file itself leaves open."""


class ImportOptions(SpecOptions, total=False):
    test_share: float
    """The share held out to test."""
    score: str | None
    """In place of a model file: any model's score, which requests then carry."""
    calibrate: bool
    """Without it, the probabilities are the library's own."""


class TrainOptions(SpecOptions, total=False):
    feature: str | Sequence[str]
    """Use only the columns that are named so."""
    test_share: float
    """The share held out to test."""
    test_on_seen: bool
    """Let the test file hold training rows, which flatters."""
    model: str | Sequence[str]
    """One of: scorecard, logistic, lasso, spline, boosting, knn."""
    unpenalised: bool
    """Fit logistic by plain maximum likelihood."""
    increasing: str | Sequence[str]
    """The probability never falls as it rises."""
    decreasing: str | Sequence[str]
    """The probability never rises as it rises."""
    select: str
    """log-loss, error (0-1 loss), cost or auc."""
    folds: int
    """1 is a single validation split."""
    exhaustive: bool
    """Take no sample, and skip no fold, on a large table."""
