"""Write simulated card payments for the 120 days up to now, as a payment system exports them.

python examples/transactions.py payments.csv
"""

import sys

import numpy as np
import polars as pl

CARDS, TERMINALS, GENUINE, STOLEN, CROOKED = 1500, 300, 54_000, 300, 30
DAY, DAYS = 86_400, 120

random = np.random.default_rng(0)
usual_amount, home = random.lognormal(3.8, 0.6, CARDS), random.choice(["DE", "FR", "ES"], CARDS)
start = np.datetime64("now", "ms") - np.timedelta64(DAYS, "D")


def payments(cards, seconds, outcome, *, terminals=None, times_usual=1, away=0.06, gift_cards=0.03):
    rows = len(cards)
    terminals = random.integers(0, TERMINALS, rows) if terminals is None else terminals
    merchants = random.choice(["grocery", "fuel", "travel", "electronics"], rows, p=[0.45, 0.25, 0.15, 0.15])
    return pl.DataFrame(
        {
            "at": start + seconds.astype("timedelta64[s]"),
            "card": [f"C{card:05}" for card in cards],
            "terminal": [f"T{terminal:03}" for terminal in terminals],
            "amount": (usual_amount[cards] * times_usual * random.lognormal(0, 0.7, rows)).round(2),
            "merchant": np.where(random.random(rows) < gift_cards, "gift cards", merchants),
            "country": np.where(random.random(rows) < away, random.choice(["GB", "US", "TR"], rows), home[cards]),
            "home": home[cards],
            "outcome": outcome,
        }
    ).filter((seconds >= 0) & (seconds < DAYS * DAY))


def episodes(sizes, seconds, owners):
    """Give each episode one of the owners and a start, and each of its payments a time within `seconds` of that."""
    starts = np.repeat(random.uniform(-seconds, DAYS * DAY, len(sizes)), sizes)
    return np.repeat(random.integers(0, owners, len(sizes)), sizes), starts + random.uniform(0, seconds, sizes.sum())


genuine = payments(random.integers(0, CARDS, GENUINE), random.uniform(0, DAYS * DAY, GENUINE), "genuine")

# A stolen card is used a few times within hours.
cards, seconds = episodes(random.integers(1, 5, STOLEN), 4 * 3600, CARDS)
stolen = payments(cards, seconds, "fraud", times_usual=2, away=0.4, gift_cards=0.25)

# A crooked terminal charges other people's cards for a month, in amounts that look ordinary.
terminals, seconds = episodes(random.integers(20, 40, CROOKED), 30 * DAY, TERMINALS)
crooked = payments(random.integers(0, CARDS, len(seconds)), seconds, "fraud", terminals=terminals)

table = pl.concat([genuine, stolen, crooked]).sort("at", maintain_order=True)
table = table.select(pl.format("P{}", pl.int_range(pl.len())).alias("id"), pl.all())
table.write_csv(sys.argv[1], datetime_format="%Y-%m-%dT%H:%M:%SZ")
print(f"{len(stolen) + len(crooked):,} of {len(table):,} payments are frauds.")
