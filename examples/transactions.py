"""Write simulated card payments as a fraud team exports them: every fraud, and one in ten of the rest.

python examples/transactions.py transactions.csv
"""

import sys

import numpy as np
import polars as pl

ROWS = 60_000

random = np.random.default_rng(0)
amount = random.lognormal(4, 1.2, ROWS).round(2)
hour = random.integers(0, 24, ROWS)
merchant = random.choice(
    ["grocery", "fuel", "travel", "electronics", "gift cards"], ROWS, p=[0.4, 0.25, 0.15, 0.15, 0.05]
)
abroad = random.random(ROWS) < 0.1
payments_today = random.poisson(1.5, ROWS)
odds = np.exp(
    -8 + 0.3 * np.log(amount) + 1.5 * (hour < 5) + 2.5 * (merchant == "gift cards") + 2 * abroad + 0.6 * payments_today
)
fraud = random.random(ROWS) < odds / (1 + odds)

payments = pl.DataFrame(
    {
        "amount": amount,
        "hour": hour,
        "merchant": merchant,
        "abroad": abroad,
        "payments_today": payments_today,
        "outcome": np.where(fraud, "fraud", "genuine"),
    }
)
payments.filter(fraud | (random.random(ROWS) < 0.1)).write_csv(sys.argv[1])
print(f"The true share of frauds is {fraud.mean():.4f}.")
