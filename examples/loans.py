"""Simulate a small lender, for docs/tutorial.md.

python examples/loans.py                   # write loans.csv, its history, and applications.json, half a year's requests
python examples/loans.py decisions.json    # write repayments.csv: how the loans that those decisions granted ended
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

random = np.random.default_rng(0)


def applicants(rows, first_id, start, days, downturn=0.0):
    age = random.integers(19, 70, rows)
    # It says more about a person's age than about the risk.
    years_at_address = random.binomial(age - 18, 0.3)
    income = random.lognormal(10.6, 0.45, rows).round(-2)
    burden = random.beta(2, 5, rows)
    bureau = random.normal(680, 55, rows).round()
    purpose = random.choice(["car", "home", "travel", "refinance"], rows)
    no_file = random.random(rows) < 0.06
    # Debt is far more dangerous in a borrower who refinances, which a scorecard cannot express.
    log_odds = -2.6 - (bureau - 680) / 55 + 0.6 * no_file + (burden - 0.25) * np.where(purpose == "refinance", 14, 2)
    log_odds += downturn - 0.06 * (years_at_address - 8)
    return pl.DataFrame(
        {
            "id": [f"L{first_id + row}" for row in range(rows)],
            "applied": np.datetime64(start) + np.sort(random.integers(0, days, rows)),
            "age": age,
            "years_at_address": years_at_address,
            "amount": random.lognormal(8.5, 0.5, rows).round(-2),
            "purpose": purpose,
            "income": income,
            "debt": (burden * income).round(-2),
            "bureau": np.where(no_file, -999, bureau).astype(int),
            "defaults": random.random(rows) < 1 / (1 + np.exp(-log_odds)),
        }
    ).with_columns(income=pl.when(pl.Series(random.random(rows) > 0.04)).then("income"))


def as_exported(loans):
    """The history as a loan system writes it in January 2025, when the latest year's loans are still running."""
    chance, defaults = pl.Series(random.random(len(loans))), pl.col("defaults")
    return loans.select(
        "id",
        pl.col("applied").dt.strftime("%d/%m/%Y"),
        product=pl.Series(random.choice(["personal", "staff"], len(loans), p=[0.95, 0.05])),
        age="age",
        years_at_address="years_at_address",
        amount=pl.Series([f"${amount:,.2f}" for amount in loans["amount"]]),
        purpose=pl.Series([word.upper() if random.random() < 0.2 else word for word in loans["purpose"]]),
        income="income",
        debt="debt",
        bureau="bureau",
        recovered=(0.4 * pl.col("amount") * defaults * chance).round(2),
        status=pl.when(defaults)
        .then(pl.Series(random.choice(["Default", "Charged Off"], len(loans))))
        .when(pl.col("applied").dt.year() < 2024)
        .then(pl.lit("Repaid"))
        .otherwise(pl.lit("Current")),
    )


history = as_exported(applicants(8000, 10_000, "2021-01-01", 4 * 365))
new = applicants(12_000, 20_000, "2025-01-01", 181, downturn=0.8)

if len(sys.argv) == 1:
    pl.concat([history, history.sample(40, seed=0)]).write_csv("loans.csv", null_value="N/A")
    Path("applications.json").write_text(json.dumps({"rows": new.drop("defaults").to_dicts()}, default=str))
else:
    predictions = json.loads(Path(sys.argv[1]).read_text())["predictions"]
    granted = new.filter(pl.col("id").is_in([each["id"] for each in predictions if each["label"] == "Repaid"]))
    granted.select("id", label=pl.when("defaults").then(pl.lit("Default")).otherwise(pl.lit("Repaid"))).write_csv(
        "repayments.csv"
    )
