"""Scores and policies from plain lists."""

import numpy as np

from breakeven.options.terms import Terms
from breakeven.policies.terms import read_costs
from breakeven.stats.scores import Scores


def costs_of(classes=(0, 1), **terms):
    return read_costs(Terms(**terms), classes, lambda name, _: (name, "number"))


def scores_of(probabilities, classes, weights=None, **columns):
    weights = np.ones(len(classes)) if weights is None else np.asarray(weights, dtype=float)
    columns = {name: np.asarray(values, dtype=float) for name, values in columns.items()}
    probabilities = np.asarray(probabilities, dtype=float).reshape(len(classes), -1)
    return Scores(probabilities, np.asarray(classes, dtype=np.int64), weights, columns=columns)


def choose(policy, probabilities, *columns):
    probabilities = np.asarray(probabilities, dtype=float).reshape(len(probabilities), -1)
    values = np.column_stack([np.empty((len(probabilities), 0)), *columns])
    return policy.decide(probabilities, values)[1:4]
