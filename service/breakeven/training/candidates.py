"""Which candidates a table gets."""

from collections.abc import Mapping, Sequence

from breakeven.errors import InputError
from breakeven.training.families.additive import Logistic, Spline
from breakeven.training.families.boosting import Boosting
from breakeven.training.families.contract import Candidate, Rows
from breakeven.training.families.knn import Knn
from breakeven.training.families.lasso import Lasso, LinearLasso

FAMILIES = ("logistic", "lasso", "spline", "boosting", "knn")


def check_families(families: Sequence[str], *, monotone: bool, unpenalised: bool) -> tuple[str, ...]:
    """The families that the options ask for or imply; none means the default ones."""
    if unknown := [family for family in families if family not in FAMILIES]:
        raise InputError(f"--model {unknown[0]} is not a family; choose from: {', '.join(FAMILIES)}")
    if monotone and (unpenalised or set(families) - {"boosting"}):
        raise InputError("only boosting holds --increasing and --decreasing; leave out the other families")
    if unpenalised and families and "logistic" not in families:
        raise InputError("--unpenalised is for --model logistic")
    return tuple(families) or (("boosting",) if monotone else ("logistic",) if unpenalised else ())


def default_families(rows: Rows) -> list[str]:
    """The LASSO and kNN are tried on small tables only: on large ones they are slow and seldom win."""
    features = rows.schema.features
    width = sum(max(len(feature.levels), 1) for feature in features)
    families = ["logistic", "spline", "boosting"]
    if len(rows) <= 10_000 and width <= 300 and rows.outputs == 1:
        families.append("lasso")
    if len(rows) <= 10_000 and len(features) <= 100:
        families.append("knn")
    return families


def candidates_for(
    rows: Rows, families: Sequence[str], *, fewest_rows: int, seed: int, monotone: Mapping[str, int], unpenalised: bool
) -> list[Candidate]:
    """Simplest first, which is how ties are settled. `fewest_rows` is the least that any fold fits on."""
    wanted = families or default_families(rows)
    candidates: list[Candidate] = []
    if "logistic" in wanted:
        candidates.append(Logistic(rows, penalised=not unpenalised))
    if "lasso" in wanted:
        candidates += [Lasso(rows), LinearLasso(rows)]
    if "spline" in wanted:
        candidates.append(Spline(rows))
    if "boosting" in wanted:
        candidates += [Boosting(rows, seed, monotone, deep=deep) for deep in (False, True)]
    if "knn" in wanted:
        candidates.append(Knn(fewest_rows, seed))
    return candidates
