"""The rows that a version will not decide, because they lack a value that it relies on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Bools, Floats
from breakeven.errors import InputError, option
from breakeven.features.batch import Batch, refuse
from breakeven.features.derivation import Derivation
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.policies.policy import Policy
from breakeven.policies.rules import Rule
from breakeven.stats.scores import Scores

_ALWAYS_HAD = "is missing, but the model's data always had it. Send a value, or allow nulls with `policy --optional`"
_SETS_COSTS = "is missing, but the costs depend on it"


class Refusal(NamedTuple):
    """The rows of a batch that cannot be decided because `field` is missing."""

    field: str
    message: str
    rows: Bools


def needs_no_model(rule: Rule) -> bool:
    """Whether the rule reads no probability, points or grade, and so can decide a row that lacks a required field."""
    return not rule.outputs


def find_refusals(policy: Policy, probabilities: Callable[[Floats], Floats], batch: Batch) -> list[Refusal]:
    """A `Refusal` for each field whose nulls leave rows undecided. `probabilities` scores a matrix."""
    refusals = {refusal.field: refusal for refusal in _cost_refusals(policy, batch) if refusal.rows.any()}
    if batch.gaps:
        ruled = _decided_by_rule(policy, probabilities, batch)
        for field, missing in batch.gaps.items():
            if field in refusals:
                refusals[field] = refusals[field]._replace(rows=refusals[field].rows | (missing & ~ruled))
            elif (missing & ~ruled).any():
                refusals[field] = Refusal(field, _ALWAYS_HAD, missing & ~ruled)
    return list(refusals.values())


def raise_refusals(refusals: Iterable[Refusal]) -> None:
    """Raise one `RowError` for all the refusals, if there are any."""
    refuse([(field, [(row, text) for row in np.flatnonzero(rows).tolist()]) for field, text, rows in refusals])


def refused_rows(refusals: Iterable[Refusal], batch: Batch) -> Bools:
    return np.asarray(np.logical_or.reduce([np.zeros(len(batch), bool), *(refusal.rows for refusal in refusals)]))


def with_optional(schema: Schema, optional: Iterable[str], columns: Iterable[str]) -> Schema:
    """The schema, accepting nulls in those of the data's `columns` that `optional` names.

    A derived column stands for the fields that it is computed from.
    """
    known, fields = {fold(name): name for name in columns}, set[str]()
    for column in optional:
        if fold(column) not in known:
            raise InputError(f"{option('optional', column)} is not a column; the data has: {', '.join(known.values())}")
        fields.update(Derivation(replace(schema, features=()), [known[fold(column)]]).fields)
    return replace(schema, required=schema.required and tuple(name for name in schema.required if name not in fields))


def _cost_refusals(policy: Policy, batch: Batch) -> Iterator[Refusal]:
    """The refusals for nulls that leave a cost undefined. A formula may cope with a null, so costs are evaluated."""
    costs = policy.costs
    values = np.ascontiguousarray(batch.values[:, : len(costs.columns)])
    if np.isnan(values).any():
        by_class = [costs.if_class(actual, values) for actual in range(len(costs.cells))]
        unpriced = np.isnan(by_class).any(axis=(0, 2))
        for name, column in zip(costs.columns, values.T, strict=True):
            yield Refusal(name, _SETS_COSTS, unpriced & np.isnan(column))


def _decided_by_rule(policy: Policy, probabilities: Callable[[Floats], Floats], batch: Batch) -> Bools:
    """The rows whose first true rule needs no model."""
    if not policy.rules:
        return np.zeros(len(batch), bool)
    independent = np.array([needs_no_model(rule) for rule in policy.rules])
    scored = np.zeros((len(batch), 1)) if independent.all() else probabilities(batch.matrix)
    columns = dict(zip(policy.columns, batch.values.T, strict=True))
    holds = policy.conditions(Scores(scored, np.zeros(len(batch), np.int64), np.ones(len(batch)), columns=columns))
    return np.asarray(holds.any(axis=1) & independent[holds.argmax(axis=1)])
