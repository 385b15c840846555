"""The audit of live cases. Who is turned away needs no outcome, so that part of it is of every case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.evaluation.audit import audit
from breakeven.evaluation.figures import Audit
from breakeven.log.decoded import logged_columns
from breakeven.model.model import Model
from breakeven.monitoring.live.priced import Priced
from breakeven.policies.audited import NO_VALUE, OTHER

Groups = NDArray[np.str_]

_OF_OUTCOMES = (
    "cost_per_row",
    "calibration_gap",
    "prevalence",
    "false_positive_rate",
    "false_negative_rate",
    "zero_one_loss",
)


def audited_groups(model: Model, page: pl.DataFrame) -> dict[str, Groups]:
    """By column. Values that training never saw are one group, since callers can send any number of them."""
    columns, found = model.evidence.test.audits, {}
    for column, values in (logged_columns(page["inputs"].to_list(), columns, None) if columns else {}).items():
        audited = model.policy.audited(column)
        known = np.unique(np.concatenate([scores.audits[column] for scores in model.evidence])).tolist()
        groups = audited.groups_of(values, known)
        found[column] = np.where(np.isin(groups, [*known, *audited.bands, NO_VALUE]), groups, OTHER)
    return found


def live_audit(
    model: Model, cases: Priced, groups: Mapping[str, Sequence[Groups]], *, realised: bool
) -> dict[str, Audit]:
    """Of the columns that requests have carried. Unless `realised`, the figures that need outcomes are null."""
    found = {}
    for column, parts in groups.items():
        if not parts or ((members := np.concatenate(parts)) == NO_VALUE).all():
            continue
        everyone = replace(cases, classes=cases.classes.clip(0), weights=np.ones(len(cases)))
        found[column] = whole = _audit(model, everyone, column, members)
        if len(model.classes) == 2:
            whole["favourable"] = model.choices[model.policy.favourable]
        known: dict[str, Any] = {}
        if realised:
            by_group = _audit(model, cases[cases.labelled], column, members[cases.labelled])["groups"]
            known = {group["group"]: group for group in by_group}
        for group in cast("list[dict[str, Any]]", whole["groups"]):
            own = known.get(group["group"], {"intervals": {}})
            for name in group.keys() & _OF_OUTCOMES:
                group[name], group["intervals"][name] = own.get(name), own["intervals"].get(name)
    return found


def _audit(model: Model, cases: Priced, column: str, members: Groups) -> Audit:
    scores = replace(cases.scores(model.policy.columns), audits={column: members})
    return audit(scores, column, cases.actions.astype(np.int64), model.policy)
