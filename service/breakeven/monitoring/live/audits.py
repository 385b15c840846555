"""The fairness audit of live cases. Decline rates need no outcome, so they cover every case."""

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
from breakeven.monitoring.live.priced import PricedCases
from breakeven.policies.audited import NO_VALUE, OTHER

Groups = NDArray[np.str_]

_NEED_OUTCOMES = (
    "cost_per_row",
    "calibration_gap",
    "prevalence",
    "false_positive_rate",
    "false_negative_rate",
    "zero_one_loss",
)


def audited_groups(model: Model, page: pl.DataFrame) -> dict[str, Groups]:
    """Return each case's group in each audited column. Unseen values, which are unbounded, share one group."""
    columns, by_column = model.evidence.test.audits, {}
    for column, values in (logged_columns(page["inputs"].to_list(), columns, None) if columns else {}).items():
        audited = model.policy.audited(column)
        known = np.unique(np.concatenate([scores.audits[column] for scores in model.evidence])).tolist()
        groups = audited.groups_of(values, known)
        by_column[column] = np.where(np.isin(groups, [*known, *audited.bands, NO_VALUE]), groups, OTHER)
    return by_column


def live_audit(
    model: Model, cases: PricedCases, groups: Mapping[str, Sequence[Groups]], *, realised: bool
) -> dict[str, Audit]:
    """Audit each column that requests have carried. Unless `realised`, the figures that need outcomes are null."""
    audits = {}
    for column, parts in groups.items():
        if not parts or ((members := np.concatenate(parts)) == NO_VALUE).all():
            continue
        everyone = replace(cases, classes=cases.classes.clip(0), weights=np.ones(len(cases)))
        audits[column] = overall = _audit_column(model, everyone, column, members)
        if len(model.classes) == 2:
            overall["favourable"] = model.choices[model.policy.favourable]
        labelled: dict[str, Any] = {}
        if realised:
            by_group = _audit_column(model, cases[cases.labelled], column, members[cases.labelled])["groups"]
            labelled = {group["group"]: group for group in by_group}
        for group in cast("list[dict[str, Any]]", overall["groups"]):
            outcomes = labelled.get(group["group"], {"intervals": {}})
            for name in group.keys() & _NEED_OUTCOMES:
                group[name], group["intervals"][name] = outcomes.get(name), outcomes["intervals"].get(name)
    return audits


def _audit_column(model: Model, cases: PricedCases, column: str, members: Groups) -> Audit:
    scores = replace(cases.scores(model.policy.columns), audits={column: members})
    return audit(scores, column, cases.actions.astype(np.int64), model.policy)
