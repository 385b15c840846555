"""The score in use today, made to decide as many rows each way as a version does."""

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
from breakeven.stats.scores import Scores
from breakeven.training.families.special_codes import codes_among, written

MOST_GRADES = 100

_GRADE = re.compile(r"(\D*?)\s*([0-9]{0,9})")


class Matched(NamedTuple):
    side: IncumbentSide
    verdict: Verdict
    swaps: Swaps
    remarks: list[str]


@dataclass(frozen=True)
class Incumbent:
    """A column of numbers, or of grades. `order` lists those from the safest to the riskiest."""

    column: str
    high_is_good: bool | None = None
    order: Sequence[str] = ()
    missing: Sequence[MissingCode] = ()

    def missing_codes(self, model: Model) -> list[MissingCode]:
        """Its own, and those that training was given for this column or for all."""
        codes = (*model.provenance.spec.missing_codes, *self.missing)
        return [own._replace(column=self.column) for own in codes if fold(own.column) in ("", fold(self.column))]

    def scored(self, cases: Cases) -> Cases:
        """Neither side is judged on rows that one cannot score. A code such as 9999 would rank as the safest."""
        column = cases.table.strictly(cases.table.find(self.column, option("baseline_score")))
        if column.dtype.is_temporal():
            raise InputError(f"{option('baseline_score', column.name)} holds dates; name a column of scores or grades")
        if column.n_unique() - column.has_nulls() < 2:
            raise InputError(f"{option('baseline_score', column.name)} must hold two values or more, to rank the rows")
        cases = cases.without(column.is_null().to_numpy(), f"with no {column.name}")
        if column.dtype.is_numeric() and not self.order:
            # Among all the table's rows, since a code that is repeated is easier to tell.
            codes = codes_among(cases.source.frame[column.name].to_numpy().astype(np.float64))
            reason = f"where {column.name} is {' or '.join(map(written, codes))}, which is taken as a code for no score"
            cases = cases.without(np.isin(column.drop_nulls().to_numpy(), codes), reason)
        return cases

    def matched(
        self, cases: Cases, scores: Scores, model: Model, costs: Costs, actions: Ints, heavy: float | None
    ) -> Matched:
        """`scores` and `actions` are the version's."""
        favourable = model.policy.favourable
        risk, remarks = self._risk(cases, scores, bad_class(scores, costs, favourable))
        rows, own, parts = _divided(risk, scores.weights, actions, actions_by_risk(scores, costs))
        divided = replace(
            scores.take(rows),
            probabilities=risk[rows, None],
            weights=scores.weights[rows] * parts,
            groups=rows if scores.groups is None else scores.groups[rows],
        )
        figures = measure_actions(divided, own, costs, model.classes)
        # Counted in rows, of which a tie's are spread over its actions.
        whole = np.zeros((2, len(model.choices)))
        np.add.at(whole, (divided.classes, own), parts)
        cells = np.diff(whole.cumsum(axis=1).round(), prepend=0).astype(np.int64).ravel()
        classes, counted = np.divmod(np.repeat(np.arange(whole.size), cells), len(model.choices))
        weighted = np.array(figures["confusion_matrix"]["weighted_counts"])
        figures["confusion_matrix"] = confusion_matrix(classes, counted, weighted, costs, model.classes)
        if (tied := int((np.bincount(rows) > 1).sum())) >= len(model.choices):
            remarks.append(
                f"{tied:,} rows tie at a cutoff of {self.column}, and are shared out as lots would share them"
            )
        verdict = cost_difference(divided, costs, own, actions[rows], heavy)
        verdict["changed"] = round(float(parts @ (own != actions[rows])))
        side: IncumbentSide = {
            "version": None,
            "score": self.column,
            "threshold": None,
            "log_loss": None,
            "brier": None,
            **figures,
        }
        return Matched(side, verdict, swap_sets(divided, costs, own, actions[rows], favourable, parts), remarks)

    def _risk(self, cases: Cases, scores: Scores, bad: int) -> tuple[Floats, list[str]]:
        """For each row, a number that rises toward the positive class; and what was assumed to get it."""
        column, toward_positive = cases.column(self.column, "baseline_score"), 1.0 if bad else -1.0
        if column.dtype.is_numeric() and not self.order:
            values = column.to_numpy().astype(np.float64)
        else:
            names, codes = level_codes(column)
            if self.order:
                return toward_positive * self._places(names)[codes], []
            if (ranks := _in_customary_order(names)) is None:
                ranks = self._by_bad_rate(names, codes, scores, bad)
                listed = ", ".join(names[at] for at in np.argsort(ranks))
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

    def _places(self, names: Sequence[str]) -> Floats:
        codes = Codes(self.order)
        if strays := [name for name in names if not codes[name] >= 0]:
            raise InputError(f"{option('baseline_order')} must list every grade, but lacks: {', '.join(strays[:20])}")
        return np.array([codes[name] for name in names])

    def _by_bad_rate(self, names: Sequence[str], codes: Ints, scores: Scores, bad: int) -> Floats:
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
    """From the keywords of `compare`."""
    if column is None:
        given = {"baseline_order": order, "high_is_good": high_is_good, "missing": missing}
        if stray := [name for name, value in given.items() if value is not None]:
            raise InputError(f"{option(stray[0])} is for {option('baseline_score')}; give that too, or leave it out")
        return None
    if baseline is not None:
        raise InputError(f"{option('baseline_score')} is the baseline; name the version with {option('candidate')}")
    if order and high_is_good is not None:
        raise InputError(f"{option('baseline_order')} starts at the safest; leave out {option('high_is_good')}")
    grades = order.split(",") if isinstance(order, str) else list(map(str, order or ()))
    return Incumbent(column, high_is_good, grades, Spec(target="", missing=missing).missing_codes)


def load_candidate(catalog: Registry, name: str | None, version: int | None) -> Pair:
    """The version that meets an incumbent, by default the newest."""
    name = catalog.resolve(name)
    model = read_model(catalog, name, version or catalog.versions(name)[-1])
    if len(model.classes) > 2:
        raise InputError(f"{option('baseline_score')} separates two classes, but {name} has {len(model.classes)}")
    return Pair(model, model)


def _in_customary_order(names: Sequence[str]) -> Floats | None:
    """The ranks of grades such as A1 to G5, or R1 to R12. Sorting would wrong AAA, AA, A, or H, M, L.

    >>> _in_customary_order(["A10", "A2", "B1"]).tolist(), _in_customary_order(["A", "AA", "B"])
    ([1.0, 0.0, 2.0], None)
    """
    matches = [match for name in names if (match := _GRADE.fullmatch(fold(name)))]
    letters = {match[1] for match in matches}
    if len(matches) < len(names) or not (len(letters) == 1 or {"a"} <= letters <= set("abcdefghijk")):
        return None
    keys = [(match[1], int(match[2] or 0)) for match in matches]
    ranks = {key: float(rank) for rank, key in enumerate(sorted(keys))}
    return np.array([ranks[key] for key in keys])


def _divided(risk: Floats, weights: Floats, actions: Ints, order: Ints) -> tuple[Ints, Ints, Floats]:
    """Deal the rows, by risk, to the actions in `order`, so that each gets the weight that it has in `actions`.

    Rows that tie across a cutoff each go partly to either side, so that their order in the file decides nothing.
    Gives each part's row, its action, and its share of the row.
    """
    tie = np.unique(risk, return_inverse=True)[1]
    sizes = np.bincount(tie, weights)
    starts, cutoffs = sizes.cumsum() - sizes, np.bincount(actions, weights, len(order))[order].cumsum()[:-1]
    below = ((cutoffs - starts[:, None]) / sizes.clip(1e-300)[:, None]).clip(0, 1).round(7)
    shares = np.diff(below, prepend=0, append=1)[tie]
    rows, places = np.nonzero(shares)
    return rows, order[places], shares[rows, places]
