"""Choose the candidate models to compare on a table."""

from collections.abc import Mapping

from breakeven.datasets.rows import Rows
from breakeven.options.rating import Scale
from breakeven.options.spec import MONOTONE, Spec
from breakeven.policies.rating import positive_is_favourable
from breakeven.training.families.additive import Logistic, Spline
from breakeven.training.families.boosting import Boosting
from breakeven.training.families.contract import Candidate
from breakeven.training.families.knn import Knn
from breakeven.training.families.lasso import Lasso, LinearLasso
from breakeven.training.families.scorecard import ScorecardCandidate


def default_families(rows: Rows) -> list[str]:
    """List the families to try. The LASSO and kNN are for small tables: on large ones they are slow and seldom win."""
    features = rows.schema.features
    width = sum(max(len(feature.known_levels), 1) for feature in features)
    families = ["logistic", "spline", "boosting"]
    if rows.outputs == 1:
        families.append("scorecard")
    if len(rows) <= 10_000 and width <= 300 and rows.outputs == 1:
        families.append("lasso")
    if len(rows) <= 10_000 and len(features) <= 100:
        families.append("knn")
    return families


def candidates_for(rows: Rows, spec: Spec, fewest_rows: int, monotone: Mapping[str, int]) -> list[Candidate]:
    """Build the candidates, simplest first so that it wins ties. `fewest_rows` is the smallest fold's training size."""
    wanted = spec.model or (MONOTONE if monotone else ["logistic"] if spec.unpenalised else default_families(rows))
    candidates: list[Candidate] = []
    if "scorecard" in wanted and not positive_is_favourable(spec):
        candidates.append(ScorecardCandidate(monotone, Scale(**spec.scaling()), spec.prevalence, spec.feature))
    if "logistic" in wanted:
        candidates.append(Logistic(rows, penalised=not spec.unpenalised))
    if "lasso" in wanted:
        candidates += [Lasso(rows), LinearLasso(rows)]
    if "spline" in wanted:
        candidates.append(Spline(rows))
    if "boosting" in wanted:
        candidates += [Boosting(rows, spec.seed, monotone, deep=deep) for deep in (False, True)]
    if "knn" in wanted:
        candidates.append(Knn(fewest_rows, spec.seed))
    return candidates
