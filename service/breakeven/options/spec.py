"""The options of `train` and `import`. To add one, add its field here."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Any, Self

from breakeven.errors import InputError, option
from breakeven.features.dates import is_iso_date, iso_seconds
from breakeven.features.durations import parse_duration
from breakeven.features.labels import Label
from breakeven.features.missing import MissingCode
from breakeven.options.card import CardRow
from breakeven.options.declaration import Names, Option, declared
from breakeven.options.rating import RatingOptions
from breakeven.options.reading import ReadOptions
from breakeven.options.terms import Terms
from breakeven.options.toml import Document, with_documents

FAMILIES = ("scorecard", "logistic", "lasso", "spline", "boosting", "knn")
MONOTONE = ("scorecard", "boosting")
CRITERIA = ("log-loss", "error", "cost", "auc")

MOST_DERIVED = 200

Labels = tuple[Label, ...]

_DEFINITION = re.compile(r"\s*+(?:`([^`]+)`|([^`=<>!]+))\s*=(?!=)(.+)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Spec(RatingOptions, Terms):
    """All the options that a version is trained or imported with. Columns are named as the user typed them."""

    target: Annotated[str, Option("COL", "The column to predict.", topic="Labels and rows")]
    positive: Annotated[Labels, Option("LABEL", "The label to flag, such as fraud. Several form one class.")] = ()
    negative: Annotated[Labels, Option("LABEL", "A negative label. Rows of neither class are left out.")] = ()
    where: Annotated[str | None, Option("FORMULA", 'Keep only rows that match, such as "term == 36".')] = None
    weight: Annotated[str | None, Option("COL", "Column of weights: how many cases each row represents.")] = None
    prevalence: Annotated[float | None, Option("P", "The true share of positives, if these were oversampled.")] = None

    feature: Annotated[Names, Option("COL", "Use only these columns as features.", "train", topic="Columns")] = ()
    derive: Annotated[Names, Option('"NAME = FORMULA"', 'A computed column, such as "burden = debt / income".')] = ()
    history: Annotated[Names, Option("KEY", "Choose useful windows over this column, such as card.", "train")] = ()
    field: Annotated[Names, Option("COL", "A field for rules and the log, which requests and data may lack.")] = ()
    missing: Annotated[Names, Option("[COL=]VALUE", "A code for a missing value, in files and requests.")] = ()
    optional: Annotated[Names, Option("COL", "A column that requests may leave null, though the data never did.")] = ()
    ignore: Annotated[Names, Option("COL", "A column to leave out of the features. Formulas may still use it.")] = ()
    keep: Annotated[Names, Option("COL", "A column to keep as a feature, though it looks like an id or a leak.")] = ()
    id: Annotated[str | None, Option("COL", "Column of case ids, returned with each prediction. Not a feature.")] = None
    audit: Annotated[Names, Option("COL", "A column to audit: figures are reported by its groups. Not a feature.")] = ()
    audit_bands: Annotated[Names, Option("COL=A,B", "Band edges for a numeric audit; by default, quintiles.")] = ()
    audit_reference: Annotated[Names, Option("COL=VALUE", "The group that an audit compares the others with.")] = ()
    favourable: Annotated[Label | None, Option("CHOICE", "The label or action that approves a case.")] = None
    reason_codes: Annotated[
        Document | None, Option("FILE.toml", "Reason codes: [reasons.CODE] tables of text and features.")
    ] = None

    label_delay: Annotated[
        str | None, Option("AGE", "How long an outcome takes to be known, such as 90d.", topic="Outcomes")
    ] = None
    as_of: Annotated[
        str | None, Option("DATE", "When the outcomes were read. --label-delay runs back from it.", "train")
    ] = None
    assume: Annotated[Label | None, Option("LABEL", "Label assumed for mature approved cases with no outcome.")] = None
    explore: Annotated[
        float | str | None, Option("SHARE", "Share of declined cases to approve at random: a number or a formula.")
    ] = None

    test_share: Annotated[
        float, Option("SHARE", "Share of rows held out to test.", topic="Testing", default_in=("import", 0.5))
    ] = 0.25
    time: Annotated[str | None, Option("COL", "Time column: test on the latest rows, and validate forward.")] = None
    group: Annotated[str | None, Option("COL", "Column whose groups, such as customers, are never split.")] = None
    test_on_seen: Annotated[bool, Option(None, "Allow training rows in the test file (optimistic).", "train")] = False
    seed: Annotated[int, Option("N", "Random seed. The same seed and data give the same model.")] = 0

    model: Annotated[Names, Option("FAMILY", f"Model to try: {', '.join(FAMILIES)}.", "train", topic="The model")] = ()
    card: Annotated[
        str | list[CardRow] | None,
        Option("FILE.csv", "A scorecard's bins and points. Empty points are fitted.", "train"),
    ] = None
    unpenalised: Annotated[bool, Option(None, "Fit logistic regression with no penalty.", "train")] = False
    increasing: Annotated[Names, Option("COL", "A feature whose rise never lowers the probability.", "train")] = ()
    decreasing: Annotated[Names, Option("COL", "A feature whose rise never raises the probability.", "train")] = ()
    select: Annotated[str, Option("BY", "Model criterion: log-loss, error (0-1), cost, auc.", "train")] = "log-loss"
    folds: Annotated[int, Option("K", "Number of cross-validation folds; 1 is a single validation split.", "train")] = 5
    exhaustive: Annotated[bool, Option(None, "Fit on every row and fold, even of a large table.", "train")] = False

    score: Annotated[
        str | None, Option("COL", "Column of scores to use in place of a model file. Requests carry it.", "import")
    ] = None
    calibrate: Annotated[bool, Option(None, "Calibrate the imported model's probabilities.", "import")] = True

    reading: ReadOptions = ReadOptions()

    @classmethod
    def of(cls, command: str, **options: Any) -> Self:
        """Build a command's spec from a caller's keywords, replacing each TOML file's path with its content."""
        if stray := options.keys() - {"reading", *(entry.name for entry in declared(cls, command))}:
            raise TypeError(f"{command} got an unexpected keyword argument {stray.pop()!r}")
        defaults = {entry.name: entry.default for entry in declared(cls, command) if entry.option.default_in}
        spec = with_documents(cls(**defaults | options))
        if command == "train" and spec.label_delay is not None and spec.time is None:
            raise InputError(f"{option('label_delay')} needs {option('time')}, to tell which rows are too young")
        spec.check_as_of()
        if spec.history and spec.time is None:
            raise InputError(f"{option('history')} needs {option('time')}, to tell which cases came earlier")
        return spec

    def __post_init__(self) -> None:
        if isinstance(self.missing, Mapping):
            raise InputError(f'{option("missing")} takes a code or a list of them, such as [-999, "bureau=NO HIT"]')
        if isinstance(derived := self.derive, Mapping):
            object.__setattr__(self, "derive", [f"`{name}` = {formula}" for name, formula in derived.items()])
        if isinstance(self.as_of, date):
            object.__setattr__(self, "as_of", self.as_of.isoformat())
        super().__post_init__()
        if self.as_of is not None and not is_iso_date(self.as_of):
            raise InputError(
                f"{option('as_of')} must be a date such as 2026-01-31, or a time such as 2026-01-31T09:00Z"
            )
        if not all(isinstance(code, str) and code.split("=", 1)[-1].strip() for code in self.missing):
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
        if self.label_delay is not None and parse_duration(self.label_delay) is None:
            raise InputError(f"{option('label_delay')} must be an age such as 90d, 12h or 30min")
        if not all(isinstance(name, str) and name.strip() and name.isprintable() for name in self.field):
            raise InputError(f"{option('field')} takes a column's name, which must be printable text")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"{option('seed')} must be a whole number from 0 to 4294967295")

    def check_as_of(self) -> None:
        if self.as_of is not None and self.label_delay is None:
            raise InputError(f"{option('as_of')} needs {option('label_delay')}, which runs back from it")
        # A day's grace, since a date has no time zone.
        if self.as_of is not None and iso_seconds(self.as_of.strip()) > time.time() + 86_400:
            raise InputError(
                f"{option('as_of', self.as_of)} is in the future, so young cases would count as mature. Give the day "
                "on which the outcomes were read"
            )

    @property
    def card_rows(self) -> list[CardRow]:
        """The rows of `card`, once its file has been read, or none."""
        return self.card if isinstance(self.card, list) else []

    @property
    def delay(self) -> timedelta:
        """The label delay, or zero if there is none."""
        return parse_duration(self.label_delay or "") or timedelta()

    @property
    def definitions(self) -> list[tuple[str, str]]:
        """The `derive` options as (name, formula) pairs."""
        if len(self.derive) > MOST_DERIVED:
            raise InputError(f"{option('derive')} can add at most {MOST_DERIVED} columns")
        pairs = []
        for text in self.derive:
            if not (match := _DEFINITION.fullmatch(str(text))) or not (name := (match[1] or match[2]).strip()):
                shown = option("derive", str(text)[:60])
                raise InputError(f'{shown} must be NAME = FORMULA, as in "ratio = debt / income"')
            pairs.append((name, match[3]))
        return pairs

    @property
    def missing_codes(self) -> list[MissingCode]:
        return [MissingCode(*code.split("=", 1)) if "=" in code else MissingCode("", code) for code in self.missing]

    @property
    def unused(self) -> list[str]:
        """The ignored, id and group columns, whose values need not be valid."""
        return [*self.ignore, *filter(None, (self.id, self.group))]

    def roles(self) -> list[tuple[str, str]]:
        """List (column, role) for each column with a role other than feature. The target comes first."""
        single = [(name, role) for role in ("weight", "time", "group", "id") if (name := getattr(self, role))]
        fields, audited = ([(name, role) for name in getattr(self, role)] for role in ("field", "audit"))
        return [(self.target, "target"), *fields, *single, *audited]
