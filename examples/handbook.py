"""The baseline of the Fraud Detection Handbook (Le Borgne, Siblini, Lebichot and Bontempi 2022), chapter 3.

python examples/handbook.py handbook_transactions.parquet

Its best published model has an AUC of 0.871 and an average precision of 0.658.
"""

import sys
from datetime import date, timedelta

import polars as pl
from sklearn.metrics import average_precision_score

import breakeven

WINDOWS, DELAY = (1, 7, 30), 7
FIRST_DAY = date(2018, 7, 25)
at, day, amount, fraud = pl.col("TX_DATETIME"), pl.col("TX_DATETIME").dt.date(), pl.col("TX_AMOUNT"), pl.col("TX_FRAUD")


def over_last(days, value, owner):
    return value.rolling_sum_by(at, f"{days}d").over(owner)


def velocities(days):
    """A fraud is reported a week late, so a terminal's windows end a week before the payment."""
    one = pl.col("one")
    yield over_last(days, one, "CUSTOMER_ID").alias(f"customer_count_{days}")
    yield (over_last(days, amount, "CUSTOMER_ID") / over_last(days, one, "CUSTOMER_ID")).alias(f"customer_mean_{days}")
    count, frauds = (
        over_last(days + DELAY, value, "TERMINAL_ID") - over_last(DELAY, value, "TERMINAL_ID") for value in (one, fraud)
    )
    yield count.alias(f"terminal_count_{days}")
    yield (frauds / count).fill_nan(0).alias(f"terminal_risk_{days}")


payments = pl.read_parquet(sys.argv[1]).sort(at).with_columns(one=1)
payments = payments.with_columns(column for days in WINDOWS for column in velocities(days)).filter(day >= FIRST_DAY)

# A week to train on, a week to wait for its labels, and a week to test on, without the cards by then known as stolen.
known = (day.filter(fraud == 1).min().over("CUSTOMER_ID") + timedelta(DELAY) < day).fill_null(False)
train, test = (
    rows.filter(day.is_between(first, first + timedelta(6))).drop("one", "TRANSACTION_ID", "CUSTOMER_ID", "TERMINAL_ID")
    for rows, first in ((payments, FIRST_DAY), (payments.filter(~known), FIRST_DAY + timedelta(7 + DELAY)))
)
for name, rows in (("Training", train), ("Test", test)):
    print(f"{name}: {len(rows):,} rows, {rows['TX_FRAUD'].sum()} frauds")

published = ["weekend = weekday(TX_DATETIME) >= 6", "night = hour(TX_DATETIME) <= 6"]
ratios = ["unusual = TX_AMOUNT / customer_mean_30", "surge = customer_mean_7 / customer_mean_30"]
for name, derive in (("The handbook's features", published), ("With two ratios", published + ratios)):
    model = breakeven.train(
        train, test=test, target="TX_FRAUD", positive=1, cost_fp=5, cost_fn="TX_AMOUNT", derive=derive, registry=None
    )
    precision = average_precision_score(test["TX_FRAUD"], model.score(test)["probability"])
    print(f"{name}: AUC {model.metrics()['auc']:.4f}, average precision {precision:.4f} ({model.provenance.chosen})")
