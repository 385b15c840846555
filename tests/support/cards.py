"""Scorecards for tests, and a reader of the printed card that shares no code with the service."""

import csv
import math
import re

import breakeven
from support.samples import LOANS


def train_card(frame, registry=None, **options):
    return breakeven.train(frame, **LOANS | {"model": "scorecard", "folds": 3, "registry": registry} | options)


def lines_of(model):
    return list(model.provenance.fit["card"].lines(model.schema))


def line_for(lines, feature, value):
    own = {line["bin"]: line for line in lines if line["feature"] == feature}
    text = str(value).lower() if isinstance(value, bool) else value
    for label, line in sorted(own.items(), key=lambda pair: not pair[0].startswith("code")):
        if value is None or label.startswith(("missing", "unseen")):
            continue
        if label.startswith("in "):
            inside = text in next(csv.reader([label[3:]], skipinitialspace=True))
        elif label.startswith("code "):
            inside = value == float(label[5:])
        else:
            low, high = (re.search(rf"{word} (\S+)", label) for word in ("from", "below"))
            inside = (float(low[1]) if low else -math.inf) <= value < (float(high[1]) if high else math.inf)
        if inside:
            return line
    if value is not None and "unseen" in own:
        return own["unseen"]
    return next(line for label, line in own.items() if label.startswith("missing"))


def points_by_hand(lines, row):
    features = {line["feature"] for line in lines[1:]}
    return lines[0]["points"] + sum(line_for(lines, name, row[name])["points"] for name in features)
