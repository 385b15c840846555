"""The fitted model as a scikit-learn classifier: exported for notebooks, and the reference for the served scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import joblib
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from breakeven.compiled import Floats
from breakeven.errors import BreakevenError, InputError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.model.predictor import Predictor
from breakeven.model.refusals import find_refusals, raise_refusals
from breakeven.policies.policy import Policy
from breakeven.scoring.averaging import Averaging
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.scorers import Binned, Blend, Scorer, Votes
from breakeven.scoring.trees import Trees
from breakeven.training.families.contract import Fit
from breakeven.training.families.scorecard import ScorecardFit

TOLERANCE = 1e-9
ROWS_CHECKED = 300


@dataclass(eq=False, repr=False)
class FittedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A trained model as a scikit-learn classifier on raw columns. This is what `estimator.joblib` holds.

    `predict_proba` has a column for each of `classes_`; with two classes the positive one is last. Like scikit-learn's
    `FrozenEstimator`, it stays as it is when it is cloned or fitted.
    """

    schema: Schema
    classes: Sequence[Label]
    fitted: Fit
    calibration: Calibration
    policy: Policy | None = None

    @property
    def classes_(self) -> Any:
        return np.array(self.classes)

    def fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        return self

    def predict_proba(self, frame: Any) -> Floats:
        return self.matrix_probabilities(encode_frame(Encoder(self.schema), frame).matrix)

    def predict(self, frame: Any) -> Any:
        """The version's decisions, rules included: labels, or the actions of a costs file."""
        if self.policy is None:
            raise InputError("this file is from a release that stored no policy in it; use breakeven.load to decide")
        batch = encode_frame(Encoder(self.schema, self.policy.columns), frame)
        probabilities = self.matrix_probabilities(batch.matrix)[:, int(len(self.classes) == 2) :]
        raise_refusals(find_refusals(self.policy, lambda matrix: probabilities, batch))
        decisions = self.policy.decide(np.ascontiguousarray(probabilities), batch.values)
        return np.array(self.policy.costs.actions or self.classes)[decisions.actions]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"FittedClassifier(classes={self.classes})"

    def matrix_probabilities(self, matrix: Floats) -> Floats:
        """Return calibrated probabilities for rows that are already encoded, with a column for each class."""
        score, is_scorecard = self.fitted.margins, isinstance(self.fitted, ScorecardFit)
        margins = score(matrix) if is_scorecard else Averaging(self.schema).apply(score, matrix)
        logits = self.calibration.floored(self.calibration.linear(margins))
        return np.asarray(expit(np.hstack((-logits, logits))) if logits.shape[1] == 1 else softmax(logits, axis=1))

    def to_joblib(self) -> bytes:
        buffer = BytesIO()
        joblib.dump(self, buffer)
        return buffer.getvalue()


def check_export(scorer: Scorer, estimator: FittedClassifier, held_out: Floats) -> None:
    """Raise unless the exported scorer gives the fitted estimator's probabilities, to within `TOLERANCE`."""
    probes = probe_rows(scorer, held_out)
    served = Predictor(tuple(estimator.classes), estimator.schema, scorer, estimator.calibration).probabilities(probes)
    gap = np.abs(served - estimator.matrix_probabilities(probes)[:, -served.shape[1] :]).max()
    if not gap <= TOLERANCE:
        raise BreakevenError(
            f"the exported model is up to {gap:.3g} off the fitted one, so nothing was published. "
            "Please report this, with the version of scikit-learn"
        )


def probe_rows(scorer: Scorer, held_out: Floats) -> Floats:
    """Build rows to test an export on: held-out rows, and copies with missing values or values at tree thresholds."""
    random = np.random.default_rng(0)
    rows = held_out[random.permutation(len(held_out))[:ROWS_CHECKED]]
    probes = [rows, np.where(random.random(rows.shape) < 0.2, np.nan, rows)]
    inner = scorer.shares if isinstance(scorer, Votes) else scorer
    trees = inner.trees if isinstance(inner, Blend | Binned) else inner
    if isinstance(trees, Trees):
        on_splits = rows.copy()
        numeric = (trees.category_set < 0) & np.isfinite(trees.threshold)
        for column in range(rows.shape[1]):
            if len(thresholds := trees.threshold[numeric & (trees.feature == column)]):
                beside = (np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf))
                on_splits[:, column] = random.choice(np.concatenate(beside), len(rows))
        probes.append(on_splits)
    return np.vstack(probes)
