"""Train on the raw columns of the Fraud Detection Handbook (Le Borgne, Siblini, Lebichot and Bontempi 2022).

python examples/handbook.py handbook_transactions.parquet

The split is that of its chapter 3, whose best model has an AUC of 0.871 and an average precision of 0.658.
"""

import sys
from datetime import date, timedelta

import polars as pl
from sklearn.metrics import average_precision_score

import breakeven

FIRST_DAY, WEEK = date(2018, 7, 25), timedelta(7)
ROLES = {"target": "TX_FRAUD", "positive": 1, "id": "TRANSACTION_ID", "time": "TX_DATETIME"}
OPTIONS = ROLES | {"cost_fp": 5, "cost_fn": "TX_AMOUNT", "label_delay": "7d", "assume": 0, "as_of": "2018-10-08"}
KEYS = ["CUSTOMER_ID", "TERMINAL_ID"]


def weeks(payments):
    """A week to train on and, after a week's wait for its labels, one to test on, less the cards known as stolen."""
    day = pl.col("TX_DATETIME").dt.date()
    payments = payments.filter(day >= FIRST_DAY)
    known = (day.filter(pl.col("TX_FRAUD") == 1).min().over("CUSTOMER_ID") + WEEK < day).fill_null(False)
    test_week = day.is_between(FIRST_DAY + 2 * WEEK, FIRST_DAY + 3 * WEEK, "left")
    return payments.filter(day < FIRST_DAY + WEEK), payments.filter(test_week & ~known)


if __name__ == "__main__":
    payments = pl.read_parquet(sys.argv[1])
    train, test = weeks(payments)
    for name, rows in (("Training", train), ("Test", test)):
        print(f"{name}: {len(rows):,} rows, {rows['TX_FRAUD'].sum()} frauds")
    # A window reads only the cases before its own, so the later ones among `earlier` reach none.
    model = breakeven.train(train, test=test, earlier=payments, history=KEYS, **OPTIONS, registry=None)
    print(*model.provenance.spec.derive, sep="\n")
    precision = average_precision_score(test["TX_FRAUD"], model.score(test, earlier=payments)["probability"])
    print(f"AUC {model.metrics()['auc']:.4f}, average precision {precision:.4f} ({model.provenance.chosen})")
