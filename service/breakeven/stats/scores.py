"""Scored rows whose actual class is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from breakeven.compiled import Floats, Ints
from breakeven.stats.sweep import Sweep, sweep


@dataclass(frozen=True)
class Scores:
    """`probabilities` has a column for each class, or with two classes only the positive one's.

    `positions` are the rows' places in their source, and rows that share a code in `groups` are not independent.
    `columns` holds the cost columns and `audits` each row's value in the audited columns.
    `fixed_shares` says that the weights restore a known prevalence, which therefore has no sampling error.
    `periods` are places among those of the version's timeline.
    """

    probabilities: Floats
    classes: Ints
    weights: Floats
    positions: Ints | None = None
    groups: Ints | None = None
    columns: Mapping[str, Floats] = field(default_factory=dict)
    audits: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    fixed_shares: bool = False
    periods: Ints | None = None

    def __len__(self) -> int:
        return len(self.classes)

    def values(self, names: Sequence[str]) -> Floats:
        """The named cost columns side by side."""
        matrix = np.empty((len(self), len(names)))
        for at, name in enumerate(names):
            matrix[:, at] = self.columns[name]
        return matrix

    def take(self, rows: Ints) -> "Scores":
        """Some of the rows, with all that is known of them."""
        positions, groups, periods = (
            None if codes is None else codes[rows] for codes in (self.positions, self.groups, self.periods)
        )
        return Scores(
            self.probabilities[rows],
            self.classes[rows],
            self.weights[rows],
            positions,
            groups,
            {name: column[rows] for name, column in self.columns.items()},
            {name: column[rows] for name, column in self.audits.items()},
            self.fixed_shares,
            periods,
        )

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """One for each column of `probabilities`: that class against the rest."""
        outputs = self.probabilities.shape[1]
        return [
            sweep(self.probabilities[:, output], self.classes == (1 if outputs == 1 else output), self.weights)
            for output in range(outputs)
        ]


def prevalence_factors(classes: Ints, weights: Floats, prevalence: float) -> Floats:
    """What to multiply the negatives' and the positives' weights by for that share of positives."""
    shares = np.bincount(classes, weights, minlength=2) / weights.sum()
    return np.asarray(np.divide([1 - prevalence, prevalence], shares))
