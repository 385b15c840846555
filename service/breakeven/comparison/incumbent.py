"""Compare a version with the score in use today, cut so that it gives each action as often as the version does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from breakeven.comparison.pairs import IncumbentSide, Pair
from breakeven.compiled import Floats, Ints
from breakeven.datasets.levels import level_codes
from breakeven.datasets.population import Cases
from breakeven.errors import InputError, option
from breakeven.evaluation.difference import Swaps, Verdict, actions_by_risk, bad_class, cost_difference, swap_sets
from breakeven.evaluation.metrics import confusion_matrix, measure_actions
from breakeven.features.missing import MissingCode
from breakeven.features.text import fold
from breakeven.features.values import Codes
from breakeven.model.model import Model
from breakeven.options.spec import Spec
from breakeven.policies.costs import Costs
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import read_model
from breakeven.stats.delong import AucDifference, auc_difference
from breakeven.stats.scores import Scores
from breakeven.training.families.special_codes import codes_among, format_code

MOST_GRADES = 100

_GRADE = re.compile(r"(\D*?)\s*([0-9]{0,9})")


class IncumbentResult(NamedTuple):
    """A comparison with an existing score: that score's figures, the verdicts on cost and AUC, and the swap sets."""

    side: IncumbentSide
    verdict: Verdict
    swaps: Swaps
    auc_difference: AucDifference | None
    remarks: list[str]


@dataclass(frozen=True)
class Incumbent:
    """The score in use today: a column of numbers, or of grades, which `order` lists from the safest."""

    column: str
    high_is_good: bool | None = None
    order: Sequence[str] = ()
    missing: Sequence[MissingCode] = ()

    def missing_codes(self, model: Model) -> list[MissingCode]:
        """Return the codes for no score: those given here, and those that training had for this column or for all."""
        codes = (*model.provenance.spec.missing_codes, *self.missing)
        return [code._replace(column=self.column) for code in codes if fold(code.column) in ("", fold(self.column))]

    def scored_cases(self, cases: Cases) -> Cases:
        """Drop the cases that have no score, from both sides. A code such as 9999 would rank as the safest."""
        column = cases.table.strictly(cases.table.find(self.column, option("baseline_score")))
        if column.dtype.is_temporal():
            raise InputError(f"{option('baseline_score', column.name)} holds dates; name a column of scores or grades")
        if column.n_unique() - column.has_nulls() < 2:
            raise InputError(f"{option('baseline_score', column.name)} must hold two values or more, to rank the rows")
        cases = cases.without(column.is_null().to_numpy(), f"with no {column.name}")
        if column.dtype.is_numeric() and not self.order:
            # Search all the table's rows, since a code is easier to detect when it repeats.
            codes = codes_among(cases.source.frame[column.name].to_numpy().astype(np.float64))
            reason = (
                f"where {column.name} is {' or '.join(map(format_code, codes))}, which is taken as a code for no score"
            )
            cases = cases.without(np.isin(column.drop_nulls().to_numpy(), codes), reason)
        return cases

    def compare(
        self, cases: Cases, scores: Scores, model: Model, costs: Costs, actions: Ints, typical_weight: float | None
    ) -> IncumbentResult:
        """Measure this score against a version's `scores` and `actions`, with each action given the same share."""
        favourable = model.policy.favourable
        risk, remarks = self._risk(cases, scores, bad_class(scores, costs, favourable))
        rows, assigned, shares = _allocate_actions(risk, scores.weights, actions, actions_by_risk(scores, costs))
        divided = replace(
            scores.take(rows),
            probabilities=risk[rows, None],
            weights=scores.weights[rows] * shares,
            groups=rows if scores.groups is None else scores.groups[rows],
        )
        figures = measure_actions(divided, assigned, costs, model.classes)
        # The confusion matrix counts whole rows, so tied rows are spread over their actions.
        whole = np.zeros((2, len(model.choices)))
        np.add.at(whole, (divided.classes, assigned), shares)
        counts = np.diff(whole.cumsum(axis=1).round(), prepend=0).astype(np.int64)
        weighted = np.array(figures["confusion_matrix"]["weighted_counts"])
        figures["confusion_matrix"] = confusion_matrix(counts, weighted, costs, model.classes)
        if (tied := int((np.bincount(rows) > 1).sum())) >= len(model.choices):
            remarks.append(f"{tied:,} rows tie at a cutoff of {self.column}, and are shared out in proportion")
        verdict = cost_difference(divided, costs, assigned, actions[rows], typical_weight)
        verdict["changed"] = round(float(shares @ (assigned != actions[rows])))
        side: IncumbentSide = {
            "version": None,
            "score": self.column,
            "threshold": None,
            "log_loss": None,
            "brier": None,
            **figures,
        }
        swaps = swap_sets(divided, costs, assigned, actions[rows], favourable, shares)
        return IncumbentResult(
            side, verdict, swaps, auc_difference(replace(scores, probabilities=risk[:, None]), scores), remarks
        )

    def _risk(self, cases: Cases, scores: Scores, bad: int) -> tuple[Floats, list[str]]:
        """Convert the column to numbers that rise toward the positive class, with remarks on what was assumed."""
        column, toward_positive = cases.column(self.column, "baseline_score"), 1.0 if bad else -1.0
        if column.dtype.is_numeric() and not self.order:
            values = column.to_numpy().astype(np.float64)
        else:
            names, codes = level_codes(column)
            if self.order:
                return toward_positive * self._ranks_in_given_order(names)[codes], []
            if (ranks := _customary_ranks(names)) is None:
                ranks = self._bad_rate_by_grade(names, codes, scores, bad)
                listed = ", ".join(names[index] for index in np.argsort(ranks))
                remark = (
                    f"the grades of {self.column} are ranked by their bad rates on these rows, which flatters it: "
                    f"{listed}. {option('baseline_order')} gives their true order"
                )
                return toward_positive * ranks[codes], [remark]
            values = ranks[codes]
        remarks = []
        if (high_is_good := self.high_is_good) is None:
            auc = replace(scores, probabilities=toward_positive * values[:, None]).sweeps[0].auc
            high_is_good = bool(auc < 0.5)
            which = "higher" if column.dtype.is_numeric() else "later"
            remarks.append(f"a {which} {self.column} is taken as {'safer' if high_is_good else 'riskier'}, as it ranks")
        return (-toward_positive if high_is_good else toward_positive) * values, remarks

    def _ranks_in_given_order(self, names: Sequence[str]) -> Floats:
        """Return each grade's position in the order that the user gave. Raise if one is not listed."""
        codes = Codes(self.order)
        if strays := [name for name in names if not codes[name] >= 0]:
            raise InputError(f"{option('baseline_order')} must list every grade, but lacks: {', '.join(strays[:20])}")
        return np.array([codes[name] for name in names])

    def _bad_rate_by_grade(self, names: Sequence[str], codes: Ints, scores: Scores, bad: int) -> Floats:
        if len(names) > MOST_GRADES:
            raise InputError(
                f"{option('baseline_score', self.column)} holds {len(names):,} different texts; it must hold numbers, "
                f"or at most {MOST_GRADES} grades"
            )
        weights = np.bincount(codes, scores.weights).clip(1e-300)
        return np.asarray(np.bincount(codes, scores.weights * (scores.classes == bad)) / weights)


def read_incumbent(
    column: str | None, order: str | Sequence[str] | None, high_is_good: bool | None, missing: Any, baseline: int | None
) -> Incumbent | None:
    """Validate the `baseline_score` options of `compare`, and return the score that they describe, if any."""
    if column is None:
        options = {"baseline_order": order, "high_is_good": high_is_good, "missing": missing}
        if stray := [name for name, value in options.items() if value is not None]:
            raise InputError(f"{option(stray[0])} is for {option('baseline_score')}; give that too, or leave it out")
        return None
    if baseline is not None:
        raise InputError(f"{option('baseline_score')} is the baseline; name the version with {option('candidate')}")
    if order and high_is_good is not None:
        raise InputError(f"{option('baseline_order')} starts at the safest; leave out {option('high_is_good')}")
    grades = order.split(",") if isinstance(order, str) else list(map(str, order or ()))
    return Incumbent(column, high_is_good, grades, Spec(target="", missing=missing).missing_codes)


def load_candidate(catalog: Registry, name: str | None, version: int | None) -> Pair:
    """Load the version to compare with an incumbent score, by default the newest, as both sides of a pair."""
    name = catalog.resolve(name)
    model = read_model(catalog, name, version or catalog.versions(name)[-1])
    if len(model.classes) > 2:
        raise InputError(f"{option('baseline_score')} separates two classes, but {name} has {len(model.classes)}")
    return Pair(model, model)


def _customary_ranks(names: Sequence[str]) -> Floats | None:
    """Rank grades such as A1 to G5, or R1 to R12. Return None where sorting could be wrong, as for AAA, AA, A.

    >>> _customary_ranks(["A10", "A2", "B1"]).tolist(), _customary_ranks(["A", "AA", "B"])
    ([1.0, 0.0, 2.0], None)
    """
    matches = [match for name in names if (match := _GRADE.fullmatch(fold(name)))]
    letters = {match[1] for match in matches}
    if len(matches) < len(names) or not (len(letters) == 1 or {"a"} <= letters <= set("abcdefghijk")):
        return None
    keys = [(match[1], int(match[2] or 0)) for match in matches]
    ranks = {key: float(rank) for rank, key in enumerate(sorted(keys))}
    return np.array([ranks[key] for key in keys])


def _allocate_actions(risk: Floats, weights: Floats, actions: Ints, order: Ints) -> tuple[Ints, Ints, Floats]:
    """Allocate the rows, by risk, to the actions in `order`, so that each gets the weight that it has in `actions`.

    Rows that tie across a cutoff each go partly to either side, so that their order in the file decides nothing.
    Returns each part's row, its action, and its share of the row.
    """
    tie = np.unique(risk, return_inverse=True)[1]
    sizes = np.bincount(tie, weights)
    starts, cutoffs = sizes.cumsum() - sizes, np.bincount(actions, weights, len(order))[order].cumsum()[:-1]
    below = ((cutoffs - starts[:, None]) / sizes.clip(1e-300)[:, None]).clip(0, 1).round(7)
    shares = np.diff(below, prepend=0, append=1)[tie]
    rows, ranks = np.nonzero(shares)
    return rows, order[ranks], shares[rows, ranks]
