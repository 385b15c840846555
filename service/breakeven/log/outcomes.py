"""Late labels and overrides: checked as a whole, safe to repeat, and corrected by sending another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from msgspec import Struct
from msgspec.json import decode

from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, option
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes, as_identifier
from breakeven.log.origins import StoredVersion, stored_version
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog, Stored

_COLUMNS = {"decision_id": "decision_id", "id": "caller_id"}
_PARTS = ("label", "taken")
_LONGEST_QUOTED = 100

_action_finder = lru_cache(64)(class_finder)


class Outcome(Struct, kw_only=True, forbid_unknown_fields=True):
    """`id` is your own, in place of `decision_id`. `taken` is the label or action with which you overrode the decision.

    Give `label`, `taken` or both. One that is left out stays as it was.
    """

    decision_id: str | None = None
    id: str | int | None = None
    label: Label | None = None
    taken: Label | None = None


class _Change(NamedTuple):
    old: Any
    new: Any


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
    """Each outcome has a `decision_id`, or else the caller's own `id`, which stands for every decision of one model
    that has it, and so reaches whichever counts. If any outcome is at fault, none is recorded."""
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

    changes: dict[str, dict[str, _Change]] = {part: {} for part in _PARTS}
    for row, key in keys.items():
        decisions = found[key]
        if not decisions and not skip_unknown:
            way_out = f"to pass over such rows, give {option('skip_unknown')}"
            faults.append(Detail(row, key[0], f"{_why_unknown(removed.get(key))}; {way_out}"))
        elif len({decision.model for decision, _ in decisions}) > 1:
            faults.append(Detail(row, key[0], "matches decisions of several models; name the model"))
            continue
        given = {part: value for part in _PARTS if (value := outcomes[row].get(part)) not in (None, "")}
        for part, value in (given or {"label": None}).items():
            if fault := _gather(changes[part], part, value, decisions):
                faults.append(Detail(row, part, fault))
    if faults:
        raise RowError(sorted(faults, key=lambda fault: fault.row or 0)[:DETAILS_SHOWN], len(faults))

    labels, overrides = ({at: new for at, (old, new) in changes[part].items() if new != old} for part in _PARTS)
    log.label(labels)
    log.override(overrides)
    changed = labels.keys() | overrides.keys()
    corrected = {at for part in changes.values() for at, (old, new) in part.items() if old not in (None, new)}
    return {
        "recorded": len(changed - corrected),
        "corrected": len(corrected),
        "unchanged": len({at for part in changes.values() for at in part} - changed),
        "skipped": sum(not found[key] for key in keys.values()),
    }


def _gather(
    changes: dict[str, _Change], part: str, value: Any, decisions: list[tuple[Stored, StoredVersion]]
) -> str | None:
    """Add one part of an outcome to `changes`, or say what is wrong with it.

    The last live decision must take it. The others are passed over if their versions have other labels or actions.
    """
    latest_first = sorted(decisions, key=lambda each: (each[0].live is not False, each[0].decision_id), reverse=True)
    for place, (decision, version) in enumerate(latest_first):
        acts = part == "taken" and version.actions
        options = version.actions if acts else version.classes
        if (named := _named(value, _action_finder(options) if acts else version.finder, options)) is None:
            if place == 0:
                return f"must be one of: {', '.join(map(str, options))}"
            continue
        if part == "label":
            change = _Change(decode(decision.label or "null"), named)
        else:
            change = _Change(decision.taken, None if str(named) == decision.choice else str(named))
        if changes.setdefault(decision.decision_id, change) != change:
            return "differs from an earlier row's for the same decision; keep one"
    return None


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


def _named(value: Any, finder: Codes, options: Sequence[Label]) -> Label | None:
    try:
        code = finder.code(value)
    except ValueError:
        return None
    return options[int(code)] if code >= 0 else None
