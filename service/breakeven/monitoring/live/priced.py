"""Cases with their money: all that the live figures need of each, and no document."""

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
    made_by,
)
from breakeven.model.model import Model
from breakeven.monitoring.customers import units_of
from breakeven.policies.costs import Costs
from breakeven.stats.rates import every_class
from breakeven.stats.scores import Scores

# In 16 bits, since one is kept for every case.
Places = NDArray[Any]

# Work on every case goes this many at a time, so that what it needs on the way does not grow with the log.
_AT_ONCE = 100_000


@dataclass(frozen=True)
class Priced:
    """By case, as in `log/cases.py`. `classes` and `taken` are -1 where there is none.

    `actions` are the policy's, and `answered` what the caller was told. `groups` are hashes, and 0 for none.
    `values` start with the case's own in its version's `Policy.columns`. `costs` are by version.
    """

    costs: Mapping[int, Costs]
    days: NDArray[np.int32]
    versions: NDArray[np.int32]
    groups: Ints
    probabilities: Floats
    values: Floats
    classes: Places
    actions: Places
    answered: Places
    taken: Places
    weights: Floats
    propensities: Floats
    mature: Bools
    assumed: Bools
    let_through: Bools

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_CASE})

    def parts(self) -> Iterator[Self]:
        return (self[start : start + _AT_ONCE] for start in range(0, max(len(self), 1), _AT_ONCE))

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

    def cost_if(self, actual: int | None = None) -> Floats:
        """What each choice would cost each case, were that its class; by default, with its own label."""
        classes = self.classes.clip(0) if actual is None else np.full(len(self), actual)
        found = np.empty((len(self), len(next(iter(self.costs.values())).cells[0])))
        for version, costs in self.costs.items():
            rows = slice(None) if len(self.costs) == 1 else self.versions == version
            found[rows] = costs.of_rows(classes[rows], np.ascontiguousarray(self.values[rows, : len(costs.columns)]))
        return found

    def expected(self) -> tuple[Floats, Floats]:
        """From the probabilities: the cost of each choice, and that of the best choice for the class."""
        by_action, foresight = np.zeros((len(self), 1)), np.zeros(len(self))
        for actual, chances in enumerate(every_class(self.probabilities).T):
            own = self.cost_if(actual)
            by_action = by_action + chances[:, None] * own
            foresight += chances * reduce(np.minimum, own.T)
        return by_action, foresight

    def scores(self, columns: Sequence[str] = ()) -> Scores:
        """`columns` name the `values`, for the cases of one version."""
        named, classes = dict(zip(columns, self.values.T, strict=False)), self.classes.astype(np.int64)
        return Scores(self.probabilities, classes, self.weights, groups=units_of(self.groups), columns=named)


_BY_CASE = [field.name for field in fields(Priced) if field.name != "costs"]


def priced(model: Model, pages: Iterable[pl.DataFrame]) -> Priced:
    """One version's cases. Of their inputs, only the fields that its policy needs are read."""
    encoder = Encoder(replace(model.schema, features=()), model.policy.columns) if model.policy.columns else None
    return joined([_priced(model, encoder, page) for page in chain([NO_CASES], pages)])


def joined(parts: Sequence[Priced]) -> Priced:
    width = max(part.values.shape[1] for part in parts)
    parts = [replace(part, values=np.pad(part.values, ((0, 0), (0, width - part.values.shape[1])))) for part in parts]
    costs = {version: own for part in parts for version, own in part.costs.items()}
    return Priced(costs, *(np.concatenate([getattr(part, name) for part in parts]) for name in _BY_CASE))


def _priced(model: Model, encoder: Encoder | None, page: pl.DataFrame) -> Priced:
    actions, answered, taken = (logged_actions(model, page[name]) for name in ("chosen", "choice", "taken"))
    with made_by(model):
        if (actions < 0).any():
            raise KeyError
    return Priced(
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
        let_through=page["let_through"].to_numpy(),
    )
