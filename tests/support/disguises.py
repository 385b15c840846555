"""Tables whose labels no column predicts, dressed as people really bring them. Each gives a frame and its options."""

import numpy as np
import polars as pl

COSTS = {"target": "y", "positive": 1, "cost_fp": 0.25, "cost_fn": 1}


def noise(random, rows=600, share=0.2):
    columns = {name: random.normal(size=rows).round(2) for name in "abc"}
    return pl.DataFrame(columns | {"y": (random.random(rows) < share).astype(int)})


def shuffled(random, frame):
    return frame[random.permutation(len(frame))]


def undisguised(random):
    return noise(random), {}


def oversampled(random):
    frame = noise(random)
    return shuffled(random, pl.concat([frame, *[frame.filter(y=1)] * 4])), {}


def drawn_again_and_numbered(random):
    frame = noise(random)
    positives = frame.filter(y=1)
    return shuffled(random, pl.concat([frame, positives[random.integers(len(positives), size=300)]])).with_row_index(
        "row"
    ), {}


def _visits(random, customers=150, each=5):
    who = np.repeat(np.arange(customers), each)
    frame = noise(random, customers)[who].with_columns(amount=random.lognormal(5, 1, len(who)).round(2))
    return frame, who


def repeat_customers(random):
    frame, who = _visits(random)
    named = {"customer_id": [f"C{n:04}" for n in who], "email": [f"c{n}@example.com" for n in who]}
    return shuffled(random, frame.hstack(pl.DataFrame(named))), {}


def customers_in_digits(random):
    frame, who = _visits(random)
    return shuffled(random, frame.with_columns(x7=random.integers(10**7, 10**8, len(who))[who])), {}


def customers_without_an_id(random):
    return shuffled(random, _visits(random)[0]), {}


def sorted_with_an_index(random):
    """Sorted by label within batches, numbered, and then sampled."""
    frame = noise(random, 2000).with_row_index("batch").sort(pl.col("batch") // 1000, "y").drop("batch")
    return shuffled(random, frame.with_row_index("line"))[:600], {}


def drifting_in_time(random):
    """The share of positives rises month by month, and so does a column that says nothing more."""
    month = np.sort(random.integers(0, 24, 900))
    frame = noise(random, 900, 0.1 + month / 120).with_columns(pl.col("a") + month / 8)
    return frame.with_columns(month=pl.Series([f"{2022 + m // 12}-{m % 12 + 1:02}" for m in month])), {"time": "month"}


DISGUISES = (
    undisguised,
    oversampled,
    drawn_again_and_numbered,
    repeat_customers,
    customers_in_digits,
    customers_without_an_id,
    sorted_with_an_index,
    drifting_in_time,
)


def claims_a_saving(model):
    interval = model.metrics()["cost"]["savings_interval"]
    return interval is not None and interval[0] > 0
