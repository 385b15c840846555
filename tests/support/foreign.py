"""Models fitted by their own libraries, and rows that try each library's rules."""

import numpy as np
import pandas as pd

from breakeven.training.importers import import_model
from support.samples import LOANS, loans

NUMBERS = ["amount", "age", "income", "balance"]


def loan_frame(rows=800, seed=0):
    """The loans as pandas users hold them, with an integer category and a number that is often exactly 0."""
    frame = loans(rows, seed).to_pandas().astype({"purpose": "category", "shop": "category"})
    random = np.random.default_rng(seed + 100)
    bad = frame.pop("status") == "bad"
    frame["balance"] = np.where(random.random(rows) < 0.2 + 0.4 * bad, 0, random.normal(bad * -1.0, 1))
    trade = np.where(random.random(rows) < 0.3 * bad, 7995, random.choice([5411, 5812, 7995, 42], rows))
    frame["trade code"] = pd.Categorical(trade)
    return frame, bad.astype(int)


def imported(model, inputs, labels, **options):
    """With the library's own probabilities, unless the options say otherwise."""
    costs = LOANS | {"positive": 1} if len(set(labels)) == 2 else {"target": "status"}
    defaults = {"registry": None, "calibrate": False, **costs}
    return import_model(model, held_out=inputs.assign(status=labels), **defaults | options)


def awkward(frame, splits, *, gaps=True):
    """The rows; with values on each of `splits` (by column) and on its float32 and float64 neighbours; with gaps."""
    random = np.random.default_rng(1)
    moved = pd.concat([frame] * 3, ignore_index=True)
    for name, points in splits.items():
        points = np.array([point for point in points if abs(point) < 1e30], dtype=np.float64)
        single = points.astype(np.float32)
        halves = [(np.nextafter(single, side).astype(np.float64) + single) / 2 for side in (-np.inf, np.inf)]
        points = np.concatenate([points, single, *halves, [0, 1e-36, -1e-36]])
        points = np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
        moved[name] = random.choice(points, len(moved))
    blanked = frame.copy()
    for name in frame.select_dtypes(exclude=bool) if gaps else ():
        blanked[name] = blanked[name].mask(random.random(len(frame)) < 0.3)
    return pd.concat([frame, moved, blanked], ignore_index=True)


def gap(model, rows, expected):
    """The largest difference between what is served, with every field optional, and `expected`."""
    served = model.requiring(None).score(rows).select("^probability.*$").to_numpy()
    return np.abs(served - np.reshape(expected, served.shape)).max()
