"""A page of logged cases with their probabilities and costs, from which every live figure is summed."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints
from breakeven.features.encoder import Encoder
from breakeven.log.decoded import (
    indices_of,
    logged_batch,
    logged_classes,
    logged_probabilities,
    reporting_version_mismatch,
)
from breakeven.model.model import Model
from breakeven.monitoring.live.calendar import DAY
from breakeven.policies.costs import Costs
from breakeven.stats.bootstrap import BLOCKS
from breakeven.stats.rates import every_class


@dataclass(frozen=True)
class PricedPage:
    """The `cases` of a page (see `log/cases.py` and `with_keys`), and arrays that have a row for each."""

    cases: pl.DataFrame
    model: Model
    costs: Costs
    probabilities: Floats  # A column for each class, or with two classes only the positive one's.
    values: Floats  # The columns that the costs read.
    classes: Ints  # The index of the outcome, or -1 for none.

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, column: str) -> Floats:
        return self.cases[column].to_numpy()

    def where(self, condition: pl.Expr) -> Self:
        """Keep the cases that meet a condition."""
        kept: Bools = self.cases.select(condition).to_series().to_numpy()
        if kept.all():
            return self
        arrays = {name: getattr(self, name)[kept] for name in ("probabilities", "values", "classes")}
        return replace(self, cases=self.cases.filter(kept), **arrays)

    def choice_indices(self, column: str) -> Ints:
        """Return a column of choices as indices into the model's, with -1 for a null or another version's choice."""
        return indices_of(self.cases[column], {str(choice): index for index, choice in enumerate(self.model.choices)})

    def cost_if(self, actual: int) -> Floats:
        """Return each choice's cost for each case if its class were `actual`."""
        return self.costs.if_class(actual, self.values)

    @cached_property
    def realised(self) -> Floats:
        """Each choice's cost for each case, given its outcome. It is 0 for a case that has none."""
        return self.costs.of_rows(self.classes.clip(0), self.values) * (self.classes >= 0)[:, None]

    @cached_property
    def expected(self) -> tuple[Floats, Floats]:
        """Each choice's expected cost for each case, and each case's expected cost with perfect foresight."""
        by_choice, foresight = np.zeros((len(self), len(self.model.choices))), np.zeros(len(self))
        for actual, chances in enumerate(every_class(self.probabilities).T):
            costs = self.cost_if(actual)
            by_choice += chances[:, None] * costs
            foresight += chances * reduce(np.minimum, costs.T)
        return by_choice, foresight

    @cached_property
    def calibration(self) -> tuple[Floats, Bools]:
        """The probability of the positive class, or with more classes of the likeliest; and whether it came true."""
        judged = 1 if self.probabilities.shape[1] == 1 else self.probabilities.argmax(axis=1)
        return self.probabilities.max(axis=1), self.classes == judged


class Pricer:
    """Prices one version's pages. It decodes only the input fields that the costs read."""

    def __init__(self, model: Model) -> None:
        self._model, columns = model, model.policy.costs.columns
        self._encoder = Encoder(replace(model.schema, features=()), columns) if columns else None
        self.needs_inputs = bool(columns)

    def price(self, cases: pl.DataFrame) -> PricedPage:
        model, values = self._model, np.empty((len(cases), 0))
        if self._encoder:
            values = logged_batch(model, cases["inputs"].to_list(), self._encoder).values
        with reporting_version_mismatch(model):
            if not cases["chosen"].is_in(list(map(str, model.choices))).all():
                raise KeyError
        probabilities, classes = logged_probabilities(model, cases), logged_classes(model, cases["outcome"])
        return PricedPage(with_keys(cases), model, model.policy.costs, probabilities, values, classes)


def with_keys(cases: pl.DataFrame) -> pl.DataFrame:
    """Add each case's `row` in the page, its `day` since 1970, and its `block` for the bootstrap.

    A customer's cases share a block, whichever page they are in.
    """
    unit = pl.coalesce(pl.col("group_value").str.to_lowercase(), "caller_id", "arrival")
    return cases.with_row_index("row").with_columns(
        day=(pl.col("time") // DAY).cast(pl.Int64), block=(unit.hash() % BLOCKS).cast(pl.Int64)
    )


def of_choice(by_choice: Floats, choices: Ints) -> Floats:
    """Pick each case's value for one choice from a matrix of cases by choices."""
    return by_choice[np.arange(len(choices)), choices]
