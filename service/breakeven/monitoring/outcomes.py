"""Late labels: checked as a whole, safe to repeat, and corrected by sending another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypedDict

from msgspec import Struct
from msgspec.json import decode

from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, option
from breakeven.features.labels import Label
from breakeven.features.values import as_identifier
from breakeven.monitoring.origins import StoredVersion, stored_version
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.monitoring.log import DecisionLog, Stored

_COLUMNS = {"decision_id": "decision_id", "id": "caller_id"}
_LONGEST_QUOTED = 100


class Outcome(Struct, kw_only=True, forbid_unknown_fields=True):
    """`id` is your own, in place of `decision_id`."""

    decision_id: str | None = None
    id: str | int | None = None
    label: Label


class Recorded(TypedDict):
    recorded: int
    corrected: int
    unchanged: int
    skipped: int


def record_outcomes(
    log: DecisionLog,
    registry: Registry,
    outcomes: Sequence[Any],
    *,
    model: str | None = None,
    skip_unknown: bool = False,
) -> Recorded:
    """Each outcome has a `label` and a `decision_id`, or else the caller's own `id`, which labels every decision
    of one model that has it. If any outcome is at fault, none is recorded."""
    if model is not None:
        _check_model(registry, model)
    faults: list[Detail] = []
    keys = {row: key for row, outcome in enumerate(outcomes) if (key := _key(row, outcome, faults))}
    version_of = cache(partial(stored_version, registry))
    found: dict[tuple[str, str], list[tuple[Stored, StoredVersion]]] = defaultdict(list)
    # Without the version that made a decision, there are no classes to check its label against.
    removed: dict[tuple[str, str], Stored] = {}
    for field, column in _COLUMNS.items():
        for decision in log.matching(column, list({value for kind, value in keys.values() if kind == field})):
            if model in (None, decision.model):
                key, stored = (field, getattr(decision, column)), version_of(decision.model, decision.version)
                if stored and stored.origin.made(decision.checksum, decision.decided_at):
                    found[key].append((decision, stored))
                else:
                    removed[key] = decision

    labels: dict[str, Label] = {}
    earlier: dict[str, Label] = {}
    for row, key in keys.items():
        decisions = found[key]
        if not decisions and not skip_unknown:
            way_out = f"to pass over such rows, give {option('skip_unknown')}"
            faults.append(Detail(row, key[0], f"{_why_unknown(removed.get(key))}; {way_out}"))
        elif len({decision.model for decision, _ in decisions}) > 1:
            faults.append(Detail(row, key[0], "matches decisions of several models; name the model"))
            continue
        for decision, stored in decisions:
            if (label := _class_named(outcomes[row].get("label"), stored)) is None:
                faults.append(Detail(row, "label", f"must be one of: {', '.join(map(str, stored.classes))}"))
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


def _check_model(registry: Registry, model: str) -> None:
    if model not in (names := registry.names()):
        message = f"is not in the registry, which holds: {', '.join(names) or 'no model'}"
        raise InputError(
            f"model {model[:_LONGEST_QUOTED]!r} {message}. Labels are checked against the version that decided, "
            "so a model that was removed has to be restored",
            [Detail(None, "model", message)],
        )


def _why_unknown(removed: Stored | None) -> str:
    if removed is None:
        return "matches no decision in the log"
    return (
        f"was decided by a {removed.model} version {removed.version} that has left the registry, "
        "so its label cannot be checked"
    )


def _key(row: int, outcome: Any, faults: list[Detail]) -> tuple[str, str] | None:
    if not isinstance(outcome, Mapping):
        faults.append(Detail(row, None, "must be an object with a decision_id and a label"))
        return None
    for field in outcome:
        if field not in Outcome.__struct_fields__:
            message = f"is not a field of an outcome, which has only: {', '.join(Outcome.__struct_fields__)}"
            faults.append(Detail(row, str(field)[:_LONGEST_QUOTED], message))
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


def _class_named(value: Any, version: StoredVersion) -> Label | None:
    try:
        code = version.finder.code(value)
    except ValueError:
        return None
    return version.classes[int(code)] if code >= 0 else None
