"""Write three months of simulated card payments, as a payment system exports them.

python examples/transactions.py payments.csv
"""

import sys

import numpy as np
import polars as pl

CARDS, GENUINE, STOLEN, DAY = 1500, 40_000, 300, 86_400

random = np.random.default_rng(0)
usual_amount, home = random.lognormal(3.8, 0.6, CARDS), random.choice(["DE", "FR", "ES"], CARDS)


def payments(cards, seconds, times_usual, away, gift_cards, outcome):
    rows = len(cards)
    merchants = random.choice(["grocery", "fuel", "travel", "electronics"], rows, p=[0.45, 0.25, 0.15, 0.15])
    return pl.DataFrame(
        {
            "at": np.datetime64("2026-01-01", "ms") + seconds.astype("timedelta64[s]"),
            "card": [f"C{card:05}" for card in cards],
            "amount": (usual_amount[cards] * times_usual * random.lognormal(0, 0.7, rows)).round(2),
            "merchant": np.where(random.random(rows) < gift_cards, "gift cards", merchants),
            "country": np.where(random.random(rows) < away, random.choice(["GB", "US", "TR"], rows), home[cards]),
            "home": home[cards],
            "outcome": outcome,
        }
    )


by_day = DAY * random.integers(0, 90, GENUINE) + random.normal(14 * 3600, 4.5 * 3600, GENUINE) % DAY
genuine = payments(random.integers(0, CARDS, GENUINE), by_day, 1, away=0.06, gift_cards=0.03, outcome="genuine")

# A stolen card is used a few times within hours, at any time of day.
uses = random.integers(1, 5, STOLEN)
spree = np.repeat(random.uniform(0, 89 * DAY, STOLEN), uses) + random.uniform(0, 4 * 3600, uses.sum())
fraud = payments(
    np.repeat(random.integers(0, CARDS, STOLEN), uses), spree, 2, away=0.4, gift_cards=0.25, outcome="fraud"
)

pl.concat([genuine, fraud]).sort("at").write_csv(sys.argv[1], datetime_format="%Y-%m-%dT%H:%M:%SZ")
print(f"{len(fraud):,} of {len(genuine) + len(fraud):,} payments are frauds.")
