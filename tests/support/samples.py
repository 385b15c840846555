"""Simulated tables whose true probabilities are known."""

import numpy as np
import polars as pl

from breakeven.cli.demo import DATA as GERMAN_CREDIT

__all__ = ["GERMAN_CREDIT"]

LOANS = {"target": "status", "positive": "bad", "cost_fp": 0.25, "cost_fn": 1}
LOAN_OPTIONS = ["--target", "status", "--positive", "bad", "--cost-fp", "0.25", "--cost-fn", "1"]
REVIEW_COSTS = {
    "actions": {"approve": {"good": 0, "bad": 10}, "review": {"good": 1, "bad": 3}, "decline": {"good": 4, "bad": 0}}
}


def loans_with_truth(rows=600, seed=0):
    """Numbers, categories of few and many levels, a boolean and missing values; and each row's true probability."""
    random = np.random.default_rng(seed)
    amount = np.round(random.lognormal(7, 0.7, rows), 2)
    age = random.integers(18, 80, rows)
    income = np.where(random.random(rows) < 0.1, np.nan, np.round(random.normal(50, 15, rows), 1))
    purpose = random.choice(["car", "Home", "travel", None], rows, p=[0.4, 0.3, 0.25, 0.05])
    shop = random.integers(0, 30, rows)
    owner = random.random(rows) < 0.5
    logit = (
        -1.2
        + 1.2 * (np.log(amount) - 7)
        + 1.2 * (age < 30)
        - 0.04 * np.nan_to_num(income - 50, nan=-20)
        + 1.0 * (purpose == "travel")
        + 0.8 * (shop % 3 == 0)
        - 1.2 * owner
    )
    truth = 1 / (1 + np.exp(-logit))
    frame = pl.DataFrame(
        {
            "amount": amount,
            "purpose": purpose.tolist(),
            "age": age,
            "income": pl.Series(income, nan_to_null=True),
            "shop": [f"s{code}" for code in shop],
            "owner": owner,
            "status": np.where(random.random(rows) < truth, "bad", "good"),
        }
    )
    return frame, truth


def loans(rows=600, seed=0):
    return loans_with_truth(rows, seed)[0]


def grades(rows=400, seed=0, classes=3):
    """Several classes in the column `grade`."""
    random = np.random.default_rng(seed)
    grade = random.integers(0, classes, rows)
    return pl.DataFrame(
        {
            "x": np.round(grade + random.normal(0, 0.8, rows), 3),
            "y": np.round(grade % 2 + random.normal(0, 0.8, rows), 3),
            "kind": [f"k{code}" for code in (3 * grade + random.integers(0, 12, rows))],
            "grade": np.array(list("ABCDEF"))[grade],
        }
    )
