"""The pair of versions being compared, the costs that both are charged, and the types of the result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints
from breakeven.datasets.levels import level_keys
from breakeven.errors import InputError, option
from breakeven.evaluation.difference import Swaps, Verdict
from breakeven.evaluation.figures import ModelFigures
from breakeven.features.batch import Batch
from breakeven.features.formulas.checking import Finder
from breakeven.features.text import fold
from breakeven.model.model import Model
from breakeven.model.refusals import refused_rows
from breakeven.options.terms import CostTable, Terms
from breakeven.policies.costs import Costs
from breakeven.policies.terms import read_costs
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import read_model
from breakeven.stats.delong import AucDifference

REFUSED = "with a null that a version refuses"


class Side(ModelFigures):
    """One version's figures in a comparison."""

    version: int | None


class IncumbentSide(Side):
    """The figures of an outside score, which has no version and is named by its column."""

    score: str


class Comparison(Verdict, Swaps):
    """A comparison's result. `withheld` says why no winner can be named; the sides' figures are then biased too."""

    model: str
    rows: int
    costs: CostTable
    baseline: Side | IncumbentSide
    candidate: Side
    auc_difference: AucDifference | None  # None in a replay of the log, which keeps sums and not rows.
    withheld: str | None
    remarks: list[str]


class Pair(NamedTuple):
    """The two versions that are compared."""

    baseline: Model
    candidate: Model

    def costs(self, terms: Terms, find: Finder) -> Costs:
        """Return the costs that both versions are charged: the candidate's, or those that `terms` give."""
        new = self.candidate
        costs = read_costs(terms, new.classes, find, new.policy.costs)
        if (costs.actions or new.classes) != new.choices:
            raise InputError(f"the costs must be for the versions' own choices: {', '.join(map(str, new.choices))}")
        return costs

    def refused(self, batches: Sequence[Batch]) -> Bools:
        """Flag the rows that either version refuses for a missing value. `batches` has each version's encoding."""
        before, after = (refused_rows(model.refusals(b), b) for model, b in zip(self, batches, strict=True))
        return before | after

    def remarks_on(self, costs: Costs) -> list[str]:
        """Return a remark if either version was made for costs other than these."""
        if all(model.policy.costs.same_as(costs) for model in self):
            return []
        return ["a version was made for other costs than these, which both are charged"]


def read_pair(catalog: Registry, name: str | None, baseline: int | None, candidate: int | None) -> Pair:
    """Load two comparable versions: by default, the live one as the baseline and the newest as the candidate."""
    name = catalog.resolve(name)
    old, new = read_model(catalog, name, baseline), read_model(catalog, name, candidate or catalog.versions(name)[-1])
    if old.version == new.version and None in (baseline, candidate):
        held = ", ".join(map(str, catalog.versions(name)))
        sides = f"{option('baseline')} and {option('candidate')}"
        raise InputError(f"both sides would be version {old.version}; give {sides} from: {held}")
    if (old.classes, old.choices) != (new.classes, new.choices):
        raise InputError(
            f"versions {old.version} and {new.version} have different classes or actions, so no one set of costs "
            "fits both. `breakeven policy` can give one the other's actions"
        )
    return Pair(old, new)


def trained_on(model: Model, matrix: Floats, classes: Ints, ids: pl.Series | None) -> Bools:
    """Flag the rows that the model was trained on. `ids` counts only if its name is that of the model's id column."""
    if (known := model.fingerprints) is None:
        return np.zeros(len(classes), bool)
    learned = known.has_rows(matrix, classes)
    if ids is not None and fold(ids.name) == fold(model.provenance.spec.id or ""):
        # Rows with different ids are different cases, even if their values are equal.
        keys = level_keys(ids)
        learned = np.where(keys.is_not_null().to_numpy() & (len(known.ids) > 0), known.has_ids(keys), learned)
    return learned


def unrecognised_remarks(models: Sequence[Model]) -> Iterator[str]:
    """Yield a remark for each version with training rows that cannot be recognised, and so cannot be left out."""
    for model in models:
        rows = model.provenance.training_rows if model.fingerprints is None else int(model.fingerprints.plain)
        why = "it keeps no fingerprints" if model.fingerprints is None else "rows like them repeat by nature"
        if rows:
            yield (
                f"{rows:,} of the rows that version {model.version} learned from cannot be recognised, since {why}. "
                "If any are here, they flatter it"
            )
