"""What selection asks of a candidate, and of the fit that it returns."""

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
    def margins(self, matrix: Floats) -> Floats:
        """By the fitting library, so that the export can be checked against it."""

    def export(self) -> Scorer: ...

    def describe(self, rows: Rows) -> FitSummary:
        """What `show` prints about this fit, given the rows that it was fitted on."""


class Candidate(ABC):
    """A family member with one setting to tune, such as a penalty or a number of trees, from simplest to freest."""

    name: str
    family: ClassVar[str]
    setting: ClassVar[str]
    settings: Sequence[float]

    @abstractmethod
    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """The margins of `scored`, as settings by rows by outputs."""

    @abstractmethod
    def fit(self, rows: Rows, setting: int) -> Fit:
        """Fit at `settings[setting]`."""

    def loss(self, margins: Floats, classes: Ints, weights: Floats) -> float:
        """What the setting is tuned on."""
        return log_loss(uncalibrated(margins.shape[1]).probabilities(margins), classes, weights)

    def survey(self, rows: Rows) -> Any:
        """Whatever `describe` needs from all the training rows."""
        return None

    def describe(self, trace: Floats, scored: Rows, fold_losses: Floats, best: int, survey: Any) -> Tuning:
        """What is kept of the tuning, win or lose. `fold_losses` is folds by settings."""
        return {}
