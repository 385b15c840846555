"""The interface that model selection needs from a candidate, and from the fit that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.model.provenance import FitSummary, Tuning
from breakeven.scoring.calibration import uncalibrated
from breakeven.scoring.scorers import Scorer
from breakeven.stats.rates import log_loss


class Fit(Protocol):
    """A fitted model of any family, which can be exported as a scorer."""

    def margins(self, matrix: Floats) -> Floats:
        """Score rows with the fitting library itself, so that the export can be checked against it."""

    def export(self) -> Scorer: ...

    def describe(self, rows: Rows) -> FitSummary:
        """Summarise the fit for `show`, given the rows that it was fitted on."""


class Candidate(ABC):
    """A model with one hyperparameter, such as a penalty. `settings` lists its values, simplest model first."""

    name: str
    family: ClassVar[str]
    setting: ClassVar[str]
    settings: Sequence[float]

    @abstractmethod
    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Fit on `fit` at every setting, and return the margins of `scored` as settings by rows by outputs."""

    @abstractmethod
    def fit(self, rows: Rows, setting: int) -> Fit:
        """Fit at `settings[setting]`."""

    def loss(self, margins: Floats, classes: Ints, weights: Floats) -> float:
        """Return the loss that tuning minimises. By default it is the log loss of the uncalibrated margins."""
        return log_loss(uncalibrated(margins.shape[1]).probabilities(margins), classes, weights)

    def survey(self, rows: Rows) -> Any:
        """Compute whatever `describe` needs from all the training rows, such as a coefficient path."""
        return None

    def describe(self, trace: Floats, scored: Rows, fold_losses: Floats, best: int, survey: Any) -> Tuning:
        """Return the tuning details to store, even if this candidate loses. `fold_losses` is folds by settings."""
        return {}
