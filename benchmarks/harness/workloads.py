"""The tables, and the size of the model that goes with each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

TARGET = "outcome"


@dataclass(frozen=True)
class Simulated:
    name: str
    numbers: int
    categories: int
    trees: int
    depth: int
    log_odds: float = -2
    rounded: bool = True

    def table(self):
        """The rows that its models are fitted on."""
        return self.sample(20_000, seed=0)

    def sample(self, rows, seed=1):
        """Amounts, counts and ratios, some missing, and categories of 3 to 60 uneven levels."""
        truth, random = np.random.default_rng(0), np.random.default_rng([1, seed])
        columns, risk, previous = [], np.zeros(rows), np.ones(rows)
        for at in range(self.numbers):
            z = random.normal(size=rows)
            risk += truth.normal() * (np.sin(2 * z) + z * previous / 2)
            previous = z
            values = (
                (np.exp(z + 6).round(2), np.exp(z + 1).astype(int), expit(z).round(4))[at % 3] if self.rounded else z
            )
            column = pl.Series(f"number_{at}", values)
            columns.append(column.scatter(np.flatnonzero(random.random(rows) < 0.05), None) if at % 4 == 3 else column)
        for at in range(self.categories):
            levels = (3, 8, 20, 5, 60)[at % 5]
            codes = (levels * random.random(rows) ** 2).astype(int)
            risk += truth.normal(size=levels)[codes]
            columns.append(pl.Series(f"category_{at}", [f"level_{code}" for code in range(levels)]).gather(codes))
        chance = expit(2 * (risk - risk.mean()) / risk.std() + self.log_odds)
        return pl.DataFrame([*columns, pl.Series(TARGET, random.random(rows) < chance, pl.Int64)])


@dataclass(frozen=True)
class Real:
    path: Path
    target: str
    positive: str | int
    trees: int
    depth: int
    ignore: tuple[str, ...] = ()

    @property
    def name(self):
        return self.path.stem

    def table(self):
        frame = pl.read_csv(self.path, infer_schema_length=None)
        outcome = (frame[self.target] == self.positive).cast(pl.Int64).alias(TARGET)
        return frame.drop(self.target, *self.ignore).with_columns(outcome)

    def sample(self, rows, seed=1):
        table = self.table()
        return table.sample(rows, with_replacement=rows > len(table), shuffle=True, seed=seed)


NARROW_NUMBERS = Simulated("narrow_numbers", numbers=10, categories=2, trees=200, depth=6)
NARROW_CATEGORIES = Simulated("narrow_categories", numbers=2, categories=8, trees=50, depth=4)
SIMULATED = (
    NARROW_NUMBERS,
    NARROW_CATEGORIES,
    Simulated("wide_numbers", numbers=85, categories=1, trees=50, depth=4, rounded=False),
    Simulated("wide_categories", numbers=10, categories=50, trees=500, depth=8),
)


def workloads(data):
    """Parts that cannot afford them all take the first few."""
    if data is None:
        return list(SIMULATED)
    return [
        Real(data / "lending_club.csv", "Class", "bad", trees=200, depth=6),
        *SIMULATED,
        Real(data / "fraud_oracle.csv", "FraudFound_P", 1, trees=300, depth=5, ignore=("PolicyNumber",)),
    ]
