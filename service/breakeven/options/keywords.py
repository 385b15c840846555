"""The options as editors and type checkers see them. Made from the code by `make reference`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Required, TypedDict

from breakeven.options.reading import ReadOptions


class CostOptions(TypedDict, total=False):
    cost_fp: float | str | None
    """Cost of a false alarm: a number, or a formula like "0.1*amount"."""
    cost_fn: float | str | None
    """Cost of a missed positive."""
    cost_tp: float | str | None
    """Cost of a correctly flagged positive; initially 0."""
    cost_tn: float | str | None
    """Cost of a true negative; initially 0. A gain is below 0."""
    costs: str | PathLike[str] | Mapping[str, Any] | None
    """Costs as [actions.NAME] tables of CLASS = COST, in place of the --cost options."""


class CutoffOptions(CostOptions, total=False):
    threshold: float | None
    """A fixed probability from which a case is flagged."""
    max_flag_rate: float | None
    """Flag at most this share of all rows."""
    max_false_positive_rate: float | None
    """Flag at most this share of negatives."""
    min_recall: float | None
    """Flag at least this share of the positives."""
    min_precision: float | None
    """Minimum share of positives among the flagged."""
    max_bad_rate: float | None
    """Highest share of positives among the approved."""


class TermOptions(CutoffOptions, total=False):
    rules: str | PathLike[str] | Mapping[str, Any] | None
    """Rules: [rules.NAME] tables of when, then and text."""
    max_rate: str | Sequence[str] | Mapping[str, float]
    """Cap on the share of cases given an action of --costs."""


class RevisableOptions(TermOptions, total=False):
    points: float | None
    """Give each row points, N at --odds; initially 600."""
    odds: float | None
    """Good-to-bad odds that --points represents; initially 50."""
    pdo: float | None
    """Points that double the odds; initially 20."""
    grades: str | dict[str, float] | None
    """Grades and their top probabilities."""
    field: str | Sequence[str]
    """A field for rules and the log, which requests and data may lack."""
    optional: str | Sequence[str]
    """A column that requests may leave null, though the data never did."""
    audit_reference: str | Sequence[str]
    """The group that an audit compares the others with."""
    favourable: bool | int | str | None
    """The label or action that approves a case."""
    reason_codes: str | PathLike[str] | Mapping[str, Any] | None
    """Reason codes: [reasons.CODE] tables of text and features."""
    label_delay: str | None
    """How long an outcome takes to be known, such as 90d."""
    assume: bool | int | str | None
    """Label assumed for mature approved cases with no outcome."""
    explore: float | str | None
    """Share of declined cases to approve at random: a number or a formula."""


class PolicyOptions(RevisableOptions, total=False):
    no_limits: bool
    """Drop the stored limits, caps or fixed threshold."""
    no_label_delay: bool
    """Drop the stored label delay, so that every case is mature at once."""
    no_assume: bool
    """Stop assuming a label for approved cases that have no outcome."""
    no_explore: bool
    """Stop approving a random share of the declined cases."""


class SpecOptions(RevisableOptions, total=False):
    target: Required[str]
    """The column to predict."""
    positive: bool | int | str | Sequence[bool | int | str]
    """The label to flag, such as fraud. Several form one class."""
    negative: bool | int | str | Sequence[bool | int | str]
    """A negative label. Rows of neither class are left out."""
    where: str | None
    """Keep only rows that match, such as "term == 36"."""
    weight: str | None
    """Column of weights: how many cases each row represents."""
    prevalence: float | None
    """The true share of positives, if these were oversampled."""
    derive: str | Sequence[str] | Mapping[str, str]
    """A computed column, such as "burden = debt / income"."""
    missing: str | Sequence[str] | float | Sequence[str | float]
    """A code for a missing value, in files and requests."""
    ignore: str | Sequence[str]
    """A column to leave out of the features. Formulas may still use it."""
    keep: str | Sequence[str]
    """A column to keep as a feature, though it looks like an id or a leak."""
    id: str | None
    """Column of case ids, returned with each prediction. Not a feature."""
    audit: str | Sequence[str]
    """A column to audit: figures are reported by its groups. Not a feature."""
    audit_bands: str | Sequence[str]
    """Band edges for a numeric audit; by default, quintiles."""
    time: str | None
    """Time column: test on the latest rows, and validate forward."""
    group: str | None
    """Column whose groups, such as customers, are never split."""
    seed: int
    """Random seed. The same seed and data give the same model."""
    reading: ReadOptions
    """How to read the file, where it is ambiguous."""


class ImportOptions(SpecOptions, total=False):
    test_share: float
    """Share of rows held out to test."""
    score: str | None
    """Column of scores to use in place of a model file. Requests carry it."""
    calibrate: bool
    """Calibrate the imported model's probabilities."""


class TrainOptions(SpecOptions, total=False):
    feature: str | Sequence[str]
    """Use only these columns as features."""
    history: str | Sequence[str]
    """Choose useful windows over this column, such as card."""
    as_of: str | None
    """When the outcomes were read. --label-delay runs back from it."""
    test_share: float
    """Share of rows held out to test."""
    test_on_seen: bool
    """Allow training rows in the test file (optimistic)."""
    model: str | Sequence[str]
    """Model to try: scorecard, logistic, lasso, spline, boosting, knn."""
    card: str | PathLike[str] | Sequence[Mapping[str, Any]] | None
    """A scorecard's bins and points. Empty points are fitted."""
    unpenalised: bool
    """Fit logistic regression with no penalty."""
    increasing: str | Sequence[str]
    """A feature whose rise never lowers the probability."""
    decreasing: str | Sequence[str]
    """A feature whose rise never raises the probability."""
    select: str
    """Model criterion: log-loss, error (0-1), cost, auc."""
    folds: int
    """Number of cross-validation folds; 1 is a single validation split."""
    exhaustive: bool
    """Fit on every row and fold, even of a large table."""
