"""A LASSO on the coded German credit data (Hofmann 1994), with every pairwise interaction built as a column.

python examples/german_lasso.py taddy_credit.csv
"""

import sys
from itertools import combinations, product

import polars as pl

import breakeven

LEVELS = {
    "history": {"good": ["A30", "A31"], "poor": ["A32", "A33"], "terrible": ["A34"]},
    "purpose": {
        "new car": ["A40"],
        "used car": ["A41"],
        "goods": ["A42", "A43", "A44", "A45"],
        "education": ["A46", "A48"],
        "business": ["A49", "A410"],
    },
    "foreign": {"yes": ["A201"], "no": ["A202"]},
    "housing": {"rent": ["A151"], "no rent": ["A152", "A153"]},
}

variables = [{name: pl.col(name)} for name in ("duration", "amount", "installment", "age")]
for name, levels in LEVELS.items():
    variables.append({f"{name} {level}": pl.col(name).is_in(codes).cast(int) for level, codes in levels.items()})
columns = {name: column for variable in variables for name, column in variable.items()}
for first, second in combinations(variables, 2):
    columns |= {f"{a} x {b}": first[a] * second[b] for a, b in product(first, second)}
loans = pl.read_csv(sys.argv[1]).select("Default", **columns)

# Naming the frame as its own test set fits on all rows, as cv.glmnet does.
options = {"target": "Default", "positive": 1, "cost_fp": 0.25, "cost_fn": 1, "registry": None}
model = breakeven.train(loans, test=loans, test_on_seen=True, model="lasso", folds=10, **options)
for fit in model.training["candidates"]:
    sizes = f"{fit['lambda_1se']['non_zero']} non-zero at lambda.1se and {fit['lambda_min']['non_zero']} at lambda.min"
    print(f"{fit['name']}: {sizes}, of {len(columns) + 1}; calibrated log loss {fit['log_loss']:.4f}")
