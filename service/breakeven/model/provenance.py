"""Where a version came from. It is stored in the manifest as `training`, and is quick to import."""

from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from breakeven.evaluation.figures import Proxy
from breakeven.features.text import fold
from breakeven.model.card import Card, Readability
from breakeven.options.spec import Spec


@dataclass(frozen=True)
class SourceTable:
    name: str | None
    sha256: str
    rows: int


@dataclass(frozen=True)
class ColumnUse:
    """How a column of the table was read, and what became of it. `auc` is a feature's by itself."""

    name: str
    kind: str
    use: str
    note: str | None
    auc: float | None = None


class FitSummary(TypedDict, total=False):
    """With more than two classes, each term has a coefficient for each class.

    Only an unpenalised fit has `standard_errors`. One is None where the rows do not determine the term.
    """

    coefficients: dict[str, float | dict[str, float]]
    standard_errors: dict[str, float | None]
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
    """What a family keeps of its search."""

    path: NotRequired[LassoPath]
    lambda_min: NotRequired[Penalty]
    lambda_1se: NotRequired[Penalty]
    by_k: NotRequired[ErrorByK]


class Measures(TypedDict):
    """The cost is under the limits or threshold, and None if no cutoff holds them.

    Format 1 had no AUC if all the scored rows of a class had no weight.
    """

    log_loss: float
    zero_one_loss: float
    cost_per_row: float | None
    auc: float | None


class Compared(Measures, Tuning):
    """A candidate at its best setting, out of fold."""

    name: str
    family: str
    setting: dict[str, int | float]


@dataclass(frozen=True)
class Imported:
    library: str
    calibrated: bool
    largest_difference: float


@dataclass(frozen=True)
class ShapePoint:
    """`bin` is a level's code, a bin of the feature's histogram, or None for missing."""

    bin: int | None
    contributions: list[float]


@dataclass(frozen=True)
class FeatureProfile:
    name: str
    importance: float
    shape: list[ShapePoint]


@dataclass(frozen=True)
class Profile:
    """The most important feature is first."""

    rows: int
    features: list[FeatureProfile]


@dataclass(frozen=True)
class Divergence:
    """How far apart two sets of rows are over the same bins, and whether that is more than chance gives."""

    index: float
    significant: bool


@dataclass(frozen=True)
class Sample:
    """`classes` counts the training rows. `information` and `stability` are by feature, the largest first.

    The information value is between the two classes, and stability between the training and the test rows.
    Either is left out where a side has too few rows.
    """

    classes: list[int]
    information: dict[str, Divergence]
    stability: dict[str, Divergence]
    score_stability: Divergence | None
    # False in versions that compared the test scores with those of the fitted rows, which overfitting alone moves.
    out_of_fold_baseline: bool = False


@dataclass(frozen=True)
class Timeline:
    """The first and the last time of each part, and the names of the periods, in order."""

    training: tuple[str, str]
    test: tuple[str, str]
    periods: list[str]


@dataclass(frozen=True, kw_only=True)
class Choice:
    """How the classifier was arrived at. `folds` is how many were scored."""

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
    """`left_out` counts rows by reason. `revised_from` is the version whose probabilities these are.

    `proxies` are by audited column. Format 1 kept no `sample` or `timeline`.
    """

    spec: Spec
    data: SourceTable
    test_data: SourceTable | None
    training_rows: int
    test_rows: int
    columns: list[ColumnUse]
    profile: Profile
    left_out: dict[str, int] = field(default_factory=dict)
    revised_from: int | None = None
    retrained_from: int | None = None
    # The options of `spec` that did not apply to the rows it was retrained on, as `prevalence` does not to a log's.
    skipped_options: tuple[str, ...] = ()
    # Where it was retrained on a log: the `time` and `tie` (log/cases.py) of the first case it was tested on.
    tested_from: tuple[float, str] | None = None
    proxies: dict[str, list[Proxy]] = field(default_factory=dict)
    sample: Sample | None = None
    timeline: Timeline | None = None

    @property
    def applied_spec(self) -> Spec:
        """The options that describe this version's own rows."""
        return replace(self.spec, **dict.fromkeys(self.skipped_options))  # type: ignore[arg-type]

    def column(self, name: str) -> ColumnUse | None:
        """By its name as an option gave it, in any letter case."""
        alike = [column for column in self.columns if fold(column.name) == fold(name)]
        return next((column for column in alike if column.name == name), next(iter(alike), None))

    def strongest(self) -> list[tuple[str, float]]:
        """Each feature with its AUC alone, the highest first."""
        return sorted(((c.name, c.auc) for c in self.columns if c.auc is not None), key=lambda pair: -pair[1])
