"""How a version is made. To add an option of `train` or `import`, add its field here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Self

from breakeven.errors import InputError, option
from breakeven.features.labels import Label
from breakeven.features.missing import MissingCode
from breakeven.options.ages import read_age
from breakeven.options.declaration import Names, Option, declared
from breakeven.options.rating import RatingOptions
from breakeven.options.reading import ReadOptions
from breakeven.options.terms import Terms
from breakeven.options.toml import Document, with_documents

FAMILIES = ("scorecard", "logistic", "lasso", "spline", "boosting", "knn")
MONOTONE = ("scorecard", "boosting")
CRITERIA = ("log-loss", "error", "cost", "auc")

Labels = tuple[Label, ...]


@dataclass(frozen=True, kw_only=True)
class Spec(RatingOptions, Terms):
    """Columns are named as the user typed them."""

    target: Annotated[str, Option("COL", "The column to predict.", topic="Labels and rows")]
    positive: Annotated[Labels, Option("LABEL", "The label to flag, such as fraud. Several form one class.")] = ()
    negative: Annotated[Labels, Option("LABEL", "A label of the other class. Rows of neither are left out.")] = ()
    where: Annotated[str | None, Option("FORMULA", 'Keep only the rows where it is true, such as "term == 36".')] = None
    weight: Annotated[str | None, Option("COL", "How many cases each row stands for.")] = None
    prevalence: Annotated[float | None, Option("P", "The true share of positives, if these were oversampled.")] = None

    feature: Annotated[Names, Option("COL", "Use only the columns that are named so.", "train", topic="Columns")] = ()
    derive: Annotated[Names, Option('"NAME = FORMULA"', 'A further column, such as "burden = debt / income".')] = ()
    missing: Annotated[Names, Option("[COL=]VALUE", "A code that stands for no value, in files and requests.")] = ()
    optional: Annotated[Names, Option("COL", "It may be null, although every row of the data had a value.")] = ()
    ignore: Annotated[Names, Option("COL", "Not a feature; a formula may still use it.")] = ()
    keep: Annotated[Names, Option("COL", "A feature, though it looks like an id or a leak.")] = ()
    id: Annotated[str | None, Option("COL", "Not a feature; returned with each prediction.")] = None
    audit: Annotated[Names, Option("COL", "Not a feature; report the figures by it.")] = ()
    audit_bands: Annotated[Names, Option("COL=A,B", "Where an audited number's bands start; by default, fifths.")] = ()
    audit_reference: Annotated[Names, Option("COL=VALUE", "The group that the others are compared with.")] = ()
    favourable: Annotated[Label | None, Option("CHOICE", "The label or action that lets a case through.")] = None
    reason_codes: Annotated[Document | None, Option("FILE.toml", "[reasons.CODE] tables of text and features.")] = None

    label_delay: Annotated[
        str | None, Option("AGE", "How long an outcome takes to be known, such as 90d.", topic="Outcomes")
    ] = None
    assume: Annotated[Label | None, Option("LABEL", "What a case counts as, once that old with no outcome.")] = None
    explore: Annotated[
        float | str | None, Option("SHARE", "Let through this share of the cases turned away; or a formula.")
    ] = None

    test_share: Annotated[
        float, Option("SHARE", "The share held out to test.", topic="Testing", default_in=("import", 0.5))
    ] = 0.25
    time: Annotated[str | None, Option("COL", "Test on the latest rows, and validate only forward in time.")] = None
    group: Annotated[str | None, Option("COL", "Keep each value, such as a customer, on one side of a split.")] = None
    test_on_seen: Annotated[bool, Option(None, "Let the test file hold training rows, which flatters.", "train")] = (
        False
    )
    seed: Annotated[int, Option("N", "The same seed and data give the same model.")] = 0

    model: Annotated[Names, Option("FAMILY", f"One of: {', '.join(FAMILIES)}.", "train", topic="The model")] = ()
    unpenalised: Annotated[bool, Option(None, "Fit logistic by plain maximum likelihood.", "train")] = False
    increasing: Annotated[Names, Option("COL", "The probability never falls as it rises.", "train")] = ()
    decreasing: Annotated[Names, Option("COL", "The probability never rises as it rises.", "train")] = ()
    select: Annotated[str, Option("BY", "log-loss, error (0-1 loss), cost or auc.", "train")] = "log-loss"
    folds: Annotated[int, Option("K", "1 is a single validation split.", "train")] = 5
    exhaustive: Annotated[bool, Option(None, "Take no sample, and skip no fold, on a large table.", "train")] = False

    score: Annotated[
        str | None, Option("COL", "In place of a model file: any model's score, which requests then carry.", "import")
    ] = None
    calibrate: Annotated[bool, Option(None, "Without it, the probabilities are the library's own.", "import")] = True

    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, command: str, **options: Any) -> Self:
        """From a caller's keywords, with the content of any TOML file in place of its path."""
        if stray := options.keys() - {"reading", *(own.name for own in declared(cls, command))}:
            raise TypeError(f"{command} got an unexpected keyword argument {stray.pop()!r}")
        defaults = {own.name: own.default for own in declared(cls, command) if own.option.default_in}
        spec = with_documents(cls(**defaults | options))
        if command == "train" and spec.label_delay is not None and spec.time is None:
            raise InputError(f"{option('label_delay')} needs {option('time')}, to tell which rows are too young")
        return spec

    def __post_init__(self) -> None:
        if isinstance(self.missing, Mapping):
            raise InputError(f'{option("missing")} takes a code or a list of them, such as [-999, "bureau=NO HIT"]')
        if isinstance(derived := self.derive, Mapping):
            object.__setattr__(self, "derive", [f"`{name}` = {formula}" for name, formula in derived.items()])
        super().__post_init__()
        if not all(isinstance(each, str) and each.split("=", 1)[-1].strip() for each in self.missing):
            raise InputError(f"{option('missing')} takes a number or a word, as VALUE or COL=VALUE")
        if unknown := [family for family in self.model if family not in FAMILIES]:
            raise InputError(f"{option('model', unknown[0])} is not a family; choose from: {', '.join(FAMILIES)}")
        if (self.increasing or self.decreasing) and (self.unpenalised or set(self.model) - set(MONOTONE)):
            raise InputError(
                f"only {' and '.join(MONOTONE)} hold {option('increasing')} and {option('decreasing')}; "
                "leave out the other families"
            )
        if self.unpenalised and self.model and "logistic" not in self.model:
            raise InputError(f"{option('unpenalised')} is for {option('model', 'logistic')}")
        if self.select not in CRITERIA:
            raise InputError(f"{option('select', self.select)} is not a criterion; choose from: {', '.join(CRITERIA)}")
        if not 1 <= self.folds <= 50:
            raise InputError(f"{option('folds')} must be from 2 to 50, or 1 for a single validation split")
        if not 0 < self.test_share < 1:
            raise InputError(f"{option('test_share')} must be between 0 and 1, such as 0.25")
        if self.label_delay is not None and read_age(self.label_delay) is None:
            raise InputError(f"{option('label_delay')} must be an age such as 90d, 12h or 30min")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"{option('seed')} must be a whole number from 0 to 4294967295")

    @property
    def delay(self) -> timedelta:
        return read_age(self.label_delay or "") or timedelta()

    @property
    def missing_codes(self) -> list[MissingCode]:
        return [MissingCode(*each.split("=", 1)) if "=" in each else MissingCode("", each) for each in self.missing]

    @property
    def unused(self) -> list[str]:
        """The columns whose values need not make sense."""
        return [*self.ignore, *filter(None, (self.id, self.group))]

    def roles(self) -> list[tuple[str, str]]:
        """Each column that has a part to play other than a feature's, with that part. The target is first."""
        single = [(getattr(self, role), role) for role in ("target", "weight", "time", "group", "id")]
        return [pair for pair in single if pair[0] is not None] + [(name, "audit") for name in self.audit]
