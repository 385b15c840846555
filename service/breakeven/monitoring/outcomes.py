"""Late labels: checked as a whole, safe to repeat, and corrected by sending another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.json import decode

from breakeven.errors import DETAILS_SHOWN, Detail, RowError
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes, as_identifier
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog, Stored

_COLUMNS = {"decision_id": "decision_id", "id": "caller_id"}


def record_outcomes(
    log: DecisionLog,
    registry: Registry,
    outcomes: Sequence[Any],
    *,
    model: str | None = None,
    skip_unknown: bool = False,
) -> dict[str, int]:
    """Each outcome has a `label` and a `decision_id`, or else the caller's own `id`, which labels every decision
    of one model that has it. If any outcome is at fault, none is recorded."""
    faults: list[Detail] = []
    keys = {row: key for row, outcome in enumerate(outcomes) if (key := _key(row, outcome, faults))}
    found: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    for field, column in _COLUMNS.items():
        for decision in log.matching(column, list({value for kind, value in keys.values() if kind == field})):
            if model in (None, decision.model):
                found[field, getattr(decision, column)].append(decision)

    @cache
    def classes_of(name: str, version: int) -> tuple[list[Label], Codes]:
        classes = registry.manifest(name, version)["classes"]
        return classes, class_finder(classes)

    labels: dict[str, Label] = {}
    earlier: dict[str, Label] = {}
    for row, key in keys.items():
        decisions = found[key]
        if not decisions and not skip_unknown:
            message = "matches no decision in the log; to pass over such rows, give skip_unknown (--skip-unknown)"
            faults.append(Detail(row, key[0], message))
        elif len({decision.model for decision in decisions}) > 1:
            faults.append(Detail(row, key[0], "matches decisions of several models; name the model"))
            continue
        for decision in decisions:
            classes, finder = classes_of(decision.model, decision.version)
            if (label := _class_named(outcomes[row].get("label"), classes, finder)) is None:
                faults.append(Detail(row, "label", f"must be one of: {', '.join(map(str, classes))}"))
                break
            if labels.setdefault(decision.decision_id, label) != label:
                faults.append(Detail(row, "label", "differs from an earlier row's for the same decision; keep one"))
                break
            if decision.label is not None:
                earlier[decision.decision_id] = decode(decision.label)
    if faults:
        raise RowError(sorted(faults, key=lambda fault: fault.row or 0)[:DETAILS_SHOWN], len(faults))

    changed = {decision_id: label for decision_id, label in labels.items() if earlier.get(decision_id) != label}
    log.label(changed)
    corrected = len(changed.keys() & earlier.keys())
    return {
        "recorded": len(changed) - corrected,
        "corrected": corrected,
        "unchanged": len(labels) - len(changed),
        "skipped": sum(not found[key] for key in keys.values()),
    }


def _key(row: int, outcome: Any, faults: list[Detail]) -> tuple[str, str] | None:
    if not isinstance(outcome, Mapping):
        faults.append(Detail(row, None, "must be an object with a decision_id and a label"))
        return None
    for field in _COLUMNS:
        try:
            value = as_identifier(outcome.get(field))
        except ValueError as error:
            faults.append(Detail(row, field, str(error)))
            return None
        if value is not None:
            return field, str(value).lower() if field == "decision_id" else str(value)
    faults.append(Detail(row, "decision_id", "is required, unless the row has your own id"))
    return None


def _class_named(value: Any, classes: Sequence[Label], finder: Codes) -> Label | None:
    try:
        code = finder.code(value)
    except ValueError:
        return None
    return classes[int(code)] if code >= 0 else None
