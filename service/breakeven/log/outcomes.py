"""Record outcomes and overrides. A batch is validated as a whole, is safe to repeat, and can correct earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypedDict

from msgspec import Struct
from msgspec.json import decode

from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, option
from breakeven.features.labels import Label, class_finder
from breakeven.features.values import Codes, as_identifier
from breakeven.log.origins import VersionLabels, stored_version
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog, LogRow

_COLUMN_OF_ID_FIELD = {"decision_id": "decision_id", "id": "caller_id"}
_PARTS = ("label", "taken")
_LONGEST_QUOTED = 100

_OldAndNew = tuple[Any, Any]
_action_finder = lru_cache(64)(class_finder)


class Outcome(Struct, kw_only=True, forbid_unknown_fields=True):
    """The outcome of a decision, or an override of it. Give `label`, `taken` or both; one left out stays as it was.

    `id` is your own, in place of `decision_id`. `taken` is the label or action with which you overrode the decision.
    """

    decision_id: str | None = None
    id: str | int | None = None
    label: Label | None = None
    taken: Label | None = None


class Recorded(TypedDict):
    """How many decisions got a new, corrected or unchanged outcome, and how many unmatched outcomes were skipped."""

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
    """Validate outcomes and write them to the log. If any is invalid, none is recorded."""
    if model is not None:
        _require_model_in_registry(registry, model)
    faults: list[Detail] = []
    keys = {row: key for row, outcome in enumerate(outcomes) if (key := _read_lookup_key(row, outcome, faults))}
    version_of = cache(partial(stored_version, registry))
    matches: dict[tuple[str, str], list[tuple[LogRow, VersionLabels]]] = defaultdict(list)
    # Without the version that made a decision, there are no classes to check its label against.
    removed: dict[tuple[str, str], LogRow] = {}
    # A caller's own `id` applies to all of a model's decisions that have it, and so reaches the one that counts.
    for field, column in _COLUMN_OF_ID_FIELD.items():
        for decision in log.matching(column, list({value for kind, value in keys.values() if kind == field})):
            if model in (None, decision.model):
                key, stored = (field, getattr(decision, column)), version_of(decision.model, decision.version)
                if stored and stored.origin.made(decision.checksum, decision.decided_at):
                    matches[key].append((decision, stored))
                else:
                    removed[key] = decision

    changes: dict[str, dict[str, _OldAndNew]] = {part: {} for part in _PARTS}
    for row, key in keys.items():
        decisions = matches[key]
        if not decisions and not skip_unknown:
            way_out = f"to skip such rows, give {option('skip_unknown')}"
            faults.append(Detail(row, key[0], f"{_explain_unmatched_id(removed.get(key))}; {way_out}"))
        elif len({decision.model for decision, _ in decisions}) > 1:
            faults.append(Detail(row, key[0], "matches decisions of several models; name the model"))
            continue
        supplied = {part: value for part in _PARTS if (value := outcomes[row].get(part)) not in (None, "")}
        for part, value in (supplied or {"label": None}).items():
            if fault := _add_change(changes[part], part, value, decisions):
                faults.append(Detail(row, part, fault))
    if faults:
        raise RowError(sorted(faults, key=lambda fault: fault.row or 0)[:DETAILS_SHOWN], len(faults))

    labels, overrides = ({id_: new for id_, (old, new) in changes[part].items() if new != old} for part in _PARTS)
    log.label(labels)
    log.override(overrides)
    changed = labels.keys() | overrides.keys()
    corrected = {id_ for part in changes.values() for id_, (old, new) in part.items() if old not in (None, new)}
    return {
        "recorded": len(changed - corrected),
        "corrected": len(corrected),
        "unchanged": len({id_ for part in changes.values() for id_ in part} - changed),
        "skipped": sum(not matches[key] for key in keys.values()),
    }


def _add_change(
    changes: dict[str, _OldAndNew], part: str, value: Any, decisions: list[tuple[LogRow, VersionLabels]]
) -> str | None:
    """Add an outcome's label or override to `changes` for each matching decision, or return an error message.

    The value must be valid for the last live decision. Others are skipped if their versions do not know the value.
    """
    latest_first = sorted(decisions, key=lambda pair: (pair[0].live is not False, pair[0].decision_id), reverse=True)
    for rank, (decision, version) in enumerate(latest_first):
        is_action = part == "taken" and version.actions
        options = version.actions if is_action else version.classes
        if (matched := _match_option(value, _action_finder(options) if is_action else version.finder, options)) is None:
            if rank == 0:
                return f"must be one of: {', '.join(map(str, options))}"
            continue
        if part == "label":
            change: _OldAndNew = decode(decision.label or "null"), matched
        else:
            change = decision.taken, None if str(matched) == decision.choice else str(matched)
        if changes.setdefault(decision.decision_id, change) != change:
            return "differs from an earlier row's for the same decision; keep one"
    return None


def _require_model_in_registry(registry: Registry, model: str) -> None:
    if model not in (names := registry.names()):
        message = f"is not in the registry, which holds: {', '.join(names) or 'no model'}"
        raise InputError(
            f"model {model[:_LONGEST_QUOTED]!r} {message}. Labels are checked against the version that decided, "
            "so a model that was removed has to be restored",
            [Detail(None, "model", message)],
        )


def _explain_unmatched_id(removed: LogRow | None) -> str:
    if removed is None:
        return "matches no decision in the log"
    return (
        f"was decided by a {removed.model} version {removed.version} that has left the registry, "
        "so its label cannot be checked"
    )


def _read_lookup_key(row: int, outcome: Any, faults: list[Detail]) -> tuple[str, str] | None:
    """Return the name and value of an outcome's id field. If the outcome is malformed, add a fault and return None."""
    if not isinstance(outcome, Mapping):
        faults.append(Detail(row, None, "must be an object with a decision_id and a label"))
        return None
    for field in outcome:
        if field not in Outcome.__struct_fields__:
            message = f"is not a field of an outcome, which has only: {', '.join(Outcome.__struct_fields__)}"
            faults.append(Detail(row, str(field)[:_LONGEST_QUOTED], message))
            return None
    for field in _COLUMN_OF_ID_FIELD:
        try:
            value = as_identifier(outcome.get(field))
        except ValueError as error:
            faults.append(Detail(row, field, str(error)))
            return None
        if value is not None:
            return field, str(value).lower() if field == "decision_id" else str(value)
    faults.append(Detail(row, "decision_id", "is required, unless the row has your own id"))
    return None


def _match_option(value: Any, finder: Codes, options: Sequence[Label]) -> Label | None:
    """Return the label or action that `value` is a spelling of, or None."""
    try:
        code = finder.code(value)
    except ValueError:
        return None
    return options[int(code)] if code >= 0 else None
