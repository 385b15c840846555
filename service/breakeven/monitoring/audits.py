"""The audit of live cases. Who is turned away needs no outcome, so that part of it is of every case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from breakeven.decisions.audit import audit
from breakeven.decisions.figures import Audit
from breakeven.decisions.groups import NO_VALUE
from breakeven.decisions.scores import Scores
from breakeven.model.model import Model
from breakeven.monitoring.decoded import logged_inputs
from breakeven.monitoring.priced import Priced

OTHER = "(other)"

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
    rows, found = logged_inputs(page["inputs"].to_list()) if model.evidence.test.audits else [], {}
    for column in model.evidence.test.audits:
        audited = model.policy.audited(column)
        known = np.unique(np.concatenate([scores.audits[column] for scores in model.evidence])).tolist()
        groups = audited.groups_of((row.get(column) for row in rows), known)
        found[column] = np.where(np.isin(groups, [*known, *audited.bands, NO_VALUE]), groups, OTHER)
    return found


def live_audit(
    model: Model, cases: Priced, scores: Scores, groups: Mapping[str, Sequence[Groups]], known: Scores | None
) -> dict[str, Audit]:
    """Of the columns that requests have carried. `scores` are of all the `cases`, and `known` of those with a label.

    Without `known`, the figures that need outcomes are null.
    """
    found = {}
    for column, parts in groups.items():
        if not parts or ((members := np.concatenate(parts)) == NO_VALUE).all():
            continue
        everyone = replace(scores, classes=cases.classes.clip(0), weights=np.ones(len(cases)))
        found[column] = whole = audit(replace(everyone, audits={column: members}), column, cases.actions, model.policy)
        if len(model.classes) == 2:
            whole["favourable"] = model.choices[model.policy.favourable]
        realised: dict[str, Any] = {}
        if known is not None:
            labelled = replace(known, audits={column: members[cases.labelled]})
            by_group = audit(labelled, column, cases.actions[cases.labelled], model.policy)["groups"]
            realised = {group["group"]: group for group in by_group}
        for group in cast("list[dict[str, Any]]", whole["groups"]):
            own = realised.get(group["group"], {"intervals": {}})
            for name in group.keys() & _OF_OUTCOMES:
                group[name], group["intervals"][name] = own.get(name), own["intervals"].get(name)
    return found
