"""Cases with their money: all that the live figures need of each, and no document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.compiled import Bools, Floats, Ints
from breakeven.decisions.rates import every_class
from breakeven.decisions.scores import Scores
from breakeven.model.model import Model
from breakeven.monitoring.cases import NO_CASES
from breakeven.monitoring.customers import units_of
from breakeven.monitoring.decoded import (
    logged_actions,
    logged_batch,
    logged_classes,
    logged_groups,
    logged_probabilities,
    made_by,
)


@dataclass(frozen=True)
class Priced:
    """By case, as in `monitoring/cases.py`. `classes` and `taken` are -1 where there is none.

    `actions` are the policy's, and `answered` what the caller was told. `groups` are hashes, and 0 for none.
    `realised` is what each choice would have cost, given the label, and `expected` given the probabilities.
    `foresight` is the expected cost of the best choice for the class. `if_class` is cases by classes by choices, and
    is kept only for two classes, which exploration needs.
    """

    times: Floats
    versions: Ints
    groups: Ints
    probabilities: Floats
    classes: Ints
    actions: Ints
    answered: Ints
    taken: Ints
    weights: Floats
    propensities: Floats
    mature: Bools
    assumed: Bools
    let_through: Bools
    realised: Floats
    expected: Floats
    foresight: Floats
    if_class: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def labelled(self) -> Bools:
        return self.classes >= 0

    @property
    def owed(self) -> Bools:
        """Those that should have an outcome by now."""
        return self.mature & (self.weights > 0)

    @property
    def sampled(self) -> Bools:
        """Those of which exploration drew a share."""
        return self.mature & (self.propensities > 0) & (self.propensities < 1)

    def scores(self, columns: Mapping[str, Floats]) -> Scores:
        return Scores(self.probabilities, self.classes, self.weights, groups=units_of(self.groups), columns=columns)


def priced(model: Model, page: pl.DataFrame) -> tuple[Priced, Floats]:
    """By the costs of the model that decided them. Also their values in the policy's columns."""
    probabilities, classes, costs = logged_probabilities(model, page), logged_classes(model, page), model.policy.costs
    actions, answered, taken = (logged_actions(model, page[name]) for name in ("chosen", "choice", "taken"))
    with made_by(model):
        if (actions < 0).any():
            raise KeyError
    values = logged_batch(model, page["inputs"].to_list()).values if model.policy.columns else np.empty((len(page), 0))
    amounts = values[:, : len(costs.columns)]
    expected, foresight = np.zeros((len(page), len(model.choices))), np.zeros(len(page))
    if_class = np.empty((len(page), 2 * (len(model.classes) == 2), len(model.choices)))
    for actual, chances in enumerate(every_class(probabilities).T):
        by_action = costs.of_rows(np.full(len(page), actual), amounts)
        expected += chances[:, None] * by_action
        foresight += chances * by_action.min(axis=1)
        if_class[:, actual : actual + 1] = by_action[:, None]
    cases = Priced(
        times=page["time"].to_numpy(),
        versions=page["version"].to_numpy(),
        groups=logged_groups(page),
        probabilities=probabilities,
        classes=classes,
        actions=actions,
        answered=answered,
        taken=taken,
        weights=page["weight"].to_numpy(),
        propensities=page["propensity"].fill_null(1).to_numpy(),
        mature=page["mature"].to_numpy(),
        assumed=page["assumed"].to_numpy(),
        let_through=page["let_through"].to_numpy(),
        realised=costs.of_rows(classes.clip(0), amounts),
        expected=expected,
        foresight=foresight,
        if_class=if_class,
    )
    return cases, values


def joined(model: Model, parts: Sequence[Priced]) -> Priced:
    parts = parts or [priced(model, NO_CASES)[0]]
    return Priced(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Priced)))
