"""The record of how a version was trained. The manifest stores it as `training`, so it is quick to import."""

from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from breakeven.evaluation.figures import Proxy
from breakeven.features.text import fold
from breakeven.model.card import Card, Readability
from breakeven.options.spec import Spec

# The note on a `--field` that the training table lacked.
NOT_IN_THE_DATA = "not in the data"
# The use of a column that `--card` leaves out.
NOT_ON_THE_CARD = "not on the card"


@dataclass(frozen=True)
class SourceTable:
    """The name, hash and size of a table that a version was trained or tested on."""

    name: str | None
    sha256: str
    rows: int


@dataclass(frozen=True)
class ColumnUse:
    """How a column of the table was read and used. `auc` is that of the feature by itself."""

    name: str
    kind: str
    use: str
    note: str | None
    auc: float | None = None


class FitSummary(TypedDict, total=False):
    """The parameters and statistics of the final fit."""

    coefficients: dict[str, float | dict[str, float]]  # With more than two classes, one for each class.
    standard_errors: dict[str, float | None]  # Only for an unpenalised fit. None for an undetermined term.
    deviance: float
    aic: float
    bic: float
    parameters: int
    trees: int
    stored_rows: int
    card: Card


LassoPath = TypedDict(
    "LassoPath",
    {
        "lambda": list[float],
        "measure": str,
        "loss": list[float],
        "standard_error": list[float],
        "non_zero": list[int],
        "standardised_coefficients": dict[str, list[float | None]],
    },
)
Penalty = TypedDict("Penalty", {"lambda": float, "non_zero": int})


class ErrorByK(TypedDict):
    k: list[int]
    zero_one_loss: list[float]


class Tuning(TypedDict):
    """What a model family records of its hyperparameter search."""

    path: NotRequired[LassoPath]
    lambda_min: NotRequired[Penalty]
    lambda_1se: NotRequired[Penalty]
    by_k: NotRequired[ErrorByK]


class Measures(TypedDict):
    """A candidate's out-of-fold losses, cost and AUC."""

    log_loss: float
    zero_one_loss: float
    cost_per_row: float | None  # Under the limits or threshold. None if no cutoff meets them.
    auc: float | None  # None in format 1, if all the scored rows of a class had no weight.


class Compared(Measures, Tuning):
    """A candidate model's out-of-fold results at its best hyperparameters."""

    name: str
    family: str
    setting: dict[str, int | float]


@dataclass(frozen=True)
class Imported:
    """A record of a model fitted elsewhere. `largest_difference` is between its predictions and breakeven's."""

    library: str
    calibrated: bool
    largest_difference: float


@dataclass(frozen=True)
class ShapePoint:
    """A feature's mean contributions in one `bin`: a level's code, a histogram bin, or None for missing."""

    bin: int | None
    contributions: list[float]


@dataclass(frozen=True)
class FeatureProfile:
    """A feature's importance, and its mean contribution in each of its bins."""

    name: str
    importance: float
    shape: list[ShapePoint]


@dataclass(frozen=True)
class Profile:
    """The features' importances and shapes, the most important first, measured on a sample of `rows`."""

    rows: int
    features: list[FeatureProfile]


@dataclass(frozen=True)
class Divergence:
    """The PSI or information value between two sets of rows, and whether it is statistically significant."""

    index: float
    significant: bool


@dataclass(frozen=True)
class Sample:
    """Statistics of the development sample. The dicts are by feature, largest first, and omit too small samples."""

    classes: list[int]  # The number of training rows in each class.
    information: dict[str, Divergence]  # The information value, between the two classes.
    stability: dict[str, Divergence]  # The PSI, between the training and the test rows.
    score_stability: Divergence | None
    # False in versions that compared the test scores with those of the fitted rows, which overfitting alone moves.
    out_of_fold_baseline: bool = False


@dataclass(frozen=True)
class Timeline:
    """The first and last times of the training and test rows, and the names of the periods, in order."""

    training: tuple[str, str]
    test: tuple[str, str]
    periods: list[str]


@dataclass(frozen=True)
class MainReason:
    """How many test declines had this main reason. `feature` is None where none counted against the row."""

    feature: str | None
    missing: bool
    worded: bool
    declines: int


@dataclass(frozen=True)
class MainReasons:
    """The main reasons of the test rows' `declines`, or of a sample. Not `exact` once the policy has changed."""

    reasons: list[MainReason]
    declines: int
    exact: bool = True


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The result of model selection: the chosen classifier and its rivals. `folds` counts the folds scored."""

    chosen: str
    fit: FitSummary = field(default_factory=FitSummary)
    candidates: list[Compared] = field(default_factory=list)
    folds: int = 0
    readability: Readability | None = None
    imported: Imported | None = None
    remarks: list[str] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Provenance(Choice):
    """How a version was made: its options, data, columns and model selection."""

    spec: Spec
    data: SourceTable
    test_data: SourceTable | None
    training_rows: int
    test_rows: int
    columns: list[ColumnUse]
    profile: Profile
    left_out: dict[str, int] = field(default_factory=dict)  # The number of rows excluded, by reason.
    imputed_rows: int = 0  # How many declined cases were also fitted on, with inferred labels.
    main_reasons: MainReasons | None = None
    revised_from: int | None = None  # The version whose fitted model this one shares.
    retrained_from: int | None = None
    # The options of `spec` that did not apply to the rows it was retrained on, as `prevalence` does not to a log's.
    skipped_options: tuple[str, ...] = ()
    # Where it was retrained on a log: the `time` and `tie` (log/cases.py) of the first case it was tested on.
    tested_from: tuple[float, str] | None = None
    proxies: dict[str, list[Proxy]] = field(default_factory=dict)  # By audited column.
    sample: Sample | None = None  # Format 1 kept neither this nor `timeline`.
    timeline: Timeline | None = None
    history_start: float | None = None  # The time of the first case that training's windows read, in Unix seconds.
    rule_notes: dict[str, str] = field(default_factory=dict)  # By rule, why the test figures leave it out.
    overrun: str | None = None  # The cap or limit that the rules alone exceed.

    @property
    def applied_spec(self) -> Spec:
        """The options that describe this version's own rows."""
        return replace(self.spec, **dict.fromkeys(self.skipped_options))  # type: ignore[arg-type]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str) -> ColumnUse | None:
        """Find a column by name, preferring an exact match to one in another letter case."""
        alike = [column for column in self.columns if fold(column.name) == fold(name)]
        return next((column for column in alike if column.name == name), next(iter(alike), None))

    def strongest(self) -> list[tuple[str, float]]:
        """Each feature with its AUC alone, the highest first."""
        return sorted(((c.name, c.auc) for c in self.columns if c.auc is not None), key=lambda pair: -pair[1])
