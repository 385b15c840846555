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
    """Scored rows with their actual classes and weights: the input of every evaluation."""

    probabilities: Floats  # A column for each class, or with two classes only the positive one's.
    classes: Ints
    weights: Floats
    positions: Ints | None = None  # Each row's index in its source.
    groups: Ints | None = None  # Rows that share a code are not independent.
    columns: Mapping[str, Floats] = field(default_factory=dict)  # The columns that the policy reads.
    audits: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)  # Each row's group, by audited column.
    fixed_shares: bool = False  # Whether the weights restore a known prevalence, which has no sampling error.
    periods: Ints | None = None  # Indices into the periods of the version's timeline.
    inferred: int = 0  # How many of the rows are declined cases, whose classes are inferred.

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def mean_probability(self) -> float:
        """With two classes, the weighted mean probability of the positive one."""
        return float(np.average(self.probabilities[:, 0], weights=self.weights))

    def values(self, names: Sequence[str]) -> Floats:
        """The named `columns` as a matrix."""
        matrix = np.empty((len(self), len(names)))
        for index, name in enumerate(names):
            matrix[:, index] = self.columns[name]
        return matrix

    def take(self, rows: Ints) -> "Scores":
        """The given rows, with all their fields."""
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

    def joined(self, declined: "Scores | None") -> "Scores":
        """These rows and then any `declined` ones. Where those lack a column it is missing, and an audit goes."""
        if declined is None:
            return self
        absent, groups = np.full(len(declined), np.nan), self.groups
        return Scores(
            np.concatenate((self.probabilities, declined.probabilities)),
            np.append(self.classes, declined.classes),
            np.append(self.weights, declined.weights),
            groups=None if groups is None else np.append(groups, groups.max() + 1 + np.arange(len(declined))),
            columns={
                name: np.append(column, declined.columns.get(name, absent)) for name, column in self.columns.items()
            },
            audits={
                name: np.append(self.audits[name], declined.audits[name])
                for name in self.audits
                if name in declined.audits
            },
            inferred=len(declined),
        )

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """A cutoff sweep for each column of `probabilities`, of that class against the rest."""
        outputs = self.probabilities.shape[1]
        return [
            sweep(self.probabilities[:, output], self.classes == (1 if outputs == 1 else output), self.weights)
            for output in range(outputs)
        ]


def prevalence_factors(classes: Ints, weights: Floats, prevalence: float) -> Floats:
    """The weight multipliers of negatives and positives that give this prevalence: `target share / actual share`."""
    shares = np.bincount(classes, weights, minlength=2) / weights.sum()
    return np.asarray(np.divide([1 - prevalence, prevalence], shares))
