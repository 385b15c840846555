"""Logged cases as compact arrays with their costs: all that the live figures need, without the JSON documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.compiled import Bools, Floats, Ints
from breakeven.features.encoder import Encoder
from breakeven.log.cases import NO_CASES
from breakeven.log.decoded import (
    logged_actions,
    logged_batch,
    logged_classes,
    logged_groups,
    logged_probabilities,
    reporting_version_mismatch,
)
from breakeven.model.model import Model
from breakeven.monitoring.customers import cluster_codes
from breakeven.policies.costs import Costs
from breakeven.stats.rates import every_class
from breakeven.stats.scores import Scores

# Indices of classes or choices. They have 16 bits, since one is kept for every case.
Indices = NDArray[Any]

# Cases are processed this many at a time, so that temporary arrays do not grow with the log.
_CASES_PER_CHUNK = 100_000


@dataclass(frozen=True)
class PricedCases:
    """Logged cases as parallel arrays (see `log/cases.py`), with the `costs` of each version that decided them.

    `actions` are the policy's choices, and `answered` what the caller was told. `classes` and `taken` are -1 for none.
    `groups` are hashes, or 0 for none. Each row of `values` starts with its version's `Policy.columns`.
    """

    costs: Mapping[int, Costs]
    days: NDArray[np.int32]
    versions: NDArray[np.int32]
    groups: Ints
    probabilities: Floats
    values: Floats
    classes: Indices
    actions: Indices
    answered: Indices
    taken: Indices
    weights: Floats
    propensities: Floats
    mature: Bools
    assumed: Bools
    approved: Bools

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAY_FIELDS})

    def chunks(self) -> Iterator[Self]:
        return (self[start : start + _CASES_PER_CHUNK] for start in range(0, max(len(self), 1), _CASES_PER_CHUNK))

    @property
    def labelled(self) -> Bools:
        return self.classes >= 0

    @property
    def outcome_due(self) -> Bools:
        """A mask of the cases that should have an outcome by now."""
        return self.mature & (self.weights > 0)

    @property
    def sampled(self) -> Bools:
        """A mask of the mature declines that exploration drew from, whether or not they were drawn."""
        return self.mature & (self.propensities > 0) & (self.propensities < 1)

    def cost_if(self, actual: int | None = None) -> Floats:
        """Return each choice's cost for each case if its class were `actual`, which defaults to its recorded label."""
        classes = self.classes.clip(0) if actual is None else np.full(len(self), actual)
        by_action = np.empty((len(self), len(next(iter(self.costs.values())).cells[0])))
        for version, costs in self.costs.items():
            rows = slice(None) if len(self.costs) == 1 else self.versions == version
            values = np.ascontiguousarray(self.values[rows, : len(costs.columns)])
            by_action[rows] = costs.of_rows(classes[rows], values)
        return by_action

    def expected(self) -> tuple[Floats, Floats]:
        """Return each case's expected cost for each choice, and its expected cost with perfect foresight."""
        by_action, foresight = np.zeros((len(self), 1)), np.zeros(len(self))
        for actual, chances in enumerate(every_class(self.probabilities).T):
            costs = self.cost_if(actual)
            by_action = by_action + chances[:, None] * costs
            foresight += chances * reduce(np.minimum, costs.T)
        return by_action, foresight

    def scores(self, columns: Sequence[str] = ()) -> Scores:
        """Convert to `Scores`. `columns` names the columns of `values`, for cases that are all of one version."""
        named, classes = dict(zip(columns, self.values.T, strict=False)), self.classes.astype(np.int64)
        return Scores(self.probabilities, classes, self.weights, groups=cluster_codes(self.groups), columns=named)


_ARRAY_FIELDS = [field.name for field in fields(PricedCases) if field.name != "costs"]


def price_cases(model: Model, pages: Iterable[pl.DataFrame]) -> PricedCases:
    """Collect one version's pages into `PricedCases`. Only the input fields that its policy needs are decoded."""
    encoder = Encoder(replace(model.schema, features=()), model.policy.columns) if model.policy.columns else None
    return concatenate_cases([_price_page(model, encoder, page) for page in chain([NO_CASES], pages)])


def concatenate_cases(parts: Sequence[PricedCases]) -> PricedCases:
    width = max(part.values.shape[1] for part in parts)
    parts = [replace(part, values=np.pad(part.values, ((0, 0), (0, width - part.values.shape[1])))) for part in parts]
    costs = {version: part.costs[version] for part in parts for version in part.costs}
    return PricedCases(costs, *(np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS))


def _price_page(model: Model, encoder: Encoder | None, page: pl.DataFrame) -> PricedCases:
    """Decode one page of logged cases into `PricedCases`."""
    actions, answered, taken = (logged_actions(model, page[name]) for name in ("chosen", "choice", "taken"))
    with reporting_version_mismatch(model):
        if (actions < 0).any():
            raise KeyError
    return PricedCases(
        costs={model.version or 0: model.policy.costs},
        days=(page["time"] // 86_400).cast(pl.Int32).to_numpy(),
        versions=page["version"].cast(pl.Int32).to_numpy(),
        groups=logged_groups(page),
        probabilities=logged_probabilities(model, page),
        values=logged_batch(model, page["inputs"].to_list(), encoder).values if encoder else np.empty((len(page), 0)),
        classes=logged_classes(model, page).astype(np.int16),
        actions=actions.astype(np.int16),
        answered=answered.astype(np.int16),
        taken=taken.astype(np.int16),
        weights=page["weight"].to_numpy(),
        propensities=page["propensity"].fill_null(1).to_numpy(),
        mature=page["mature"].to_numpy(),
        assumed=page["assumed"].to_numpy(),
        approved=page["approved"].to_numpy(),
    )
