"""Record outcomes and overrides. A batch is validated as a whole, is safe to repeat, and can correct earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypedDict

from msgspec import Struct

from breakeven.errors import DETAILS_SHOWN, Detail, InputError, RowError, option
from breakeven.features.labels import Label
from breakeven.features.values import as_identifier
from breakeven.log.corrections import Corrections, Match, Reported, is_true, match_option
from breakeven.log.origins import VersionLabels, stored_version
from breakeven.registry.catalog import Registry

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog
    from breakeven.log.storage.tables import LogRow

LONGEST_SOURCE = 100

_COLUMN_OF_ID_FIELD = {"decision_id": "decision_id", "id": "caller_id"}
_LONGEST_QUOTED = 100

# The name and the value of an outcome's id field.
_Key = tuple[str, str]


class Outcome(Struct, kw_only=True, forbid_unknown_fields=True):
    """What became of a decision. Give `label`, `taken` or `withdrawn`; a part that is left out stays as it was.

    `id` is your own, in place of `decision_id`. `taken` is the label or action with which you overrode the decision, or
    with which its review ended. `withdrawn` says that the case never went ahead. `source` says who reports this.
    """

    decision_id: str | None = None
    id: str | int | None = None
    label: Label | None = None
    taken: Label | None = None
    withdrawn: bool | None = None
    source: str | None = None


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
    # Only a caller that has a log needs the database's libraries.
    from breakeven.log.history.outcomes import HistoryOutcomes

    if model is not None:
        _require_model_in_registry(registry, model)
    faults: list[Detail] = []
    keys = {row: key for row, outcome in enumerate(outcomes) if (key := _read_lookup_key(row, outcome, faults))}
    decisions = _Decisions(log, cache(partial(stored_version, registry)), model, keys.values())
    sourced = [
        match.decision.decision_id
        for row, key in keys.items()
        if outcomes[row].get("source")
        for match in decisions.of(key)
    ]
    corrections = Corrections(decisions.of_case, log.outcome_histories(sourced))
    history = HistoryOutcomes(log, registry, model)
    backfilled = history.backfilled(key[1] for key in keys.values() if key[0] == "id" and not decisions.of(key))
    live_labels = cache(lambda name: stored_version(registry, name, registry.live(name)))
    skipped = 0
    for row, key in keys.items():
        matches, models = decisions.of(key), backfilled.get(key[1], []) if key[0] == "id" else []
        reported = Reported(
            **{part: v for part in Reported._fields if (v := outcomes[row].get(part)) not in (None, "")}
        )
        if not (matches or models) and not skip_unknown:
            way_out = f"to skip such rows, give {option('skip_unknown')}"
            faults.append(Detail(row, key[0], f"{_explain_unmatched_id(decisions.removed.get(key))}; {way_out}"))
        elif len({*models, *(match.decision.model for match in matches)}) > 1:
            faults.append(Detail(row, key[0], "matches decisions of several models; name the model"))
        elif matches:
            problems = [*_source_faults(reported.source)] or corrections.add(reported, matches)
            faults += (Detail(row, field, message) for field, message in problems)
        elif models and (version := live_labels(models[0])):
            if (label := match_option(reported.label, version.finder, version.classes)) is None and (
                reported.label is not None or not is_true(reported.withdrawn)
            ):
                classes = ", ".join(map(str, version.classes))
                faults.append(
                    Detail(row, "label", f"must be one of: {classes}. A backfilled case takes a label, or withdrawn")
                )
            history.report(models[0], key[1], label)
        else:
            skipped += 1
    if faults:
        raise RowError(sorted(faults, key=lambda fault: fault.row or 0)[:DETAILS_SHOWN], len(faults))
    log.record(corrections.entries, partial(history.settle, decisions.by_id))
    logged, others = corrections.counts(), history.write_reported()
    recorded, corrected, unchanged = (
        n + others[what] for n, what in zip(logged, ("recorded", "corrected", "unchanged"), strict=True)
    )
    return {"recorded": recorded, "corrected": corrected, "unchanged": unchanged, "skipped": skipped}


class _Decisions:
    """The logged decisions that some outcomes name, and the other decisions of the same cases."""

    def __init__(
        self,
        log: DecisionLog,
        version_of: Callable[[str, int], VersionLabels | None],
        model: str | None,
        keys: Iterable[_Key],
    ) -> None:
        self._matches: dict[_Key, list[Match]] = defaultdict(list)
        # Without the version that made a decision, there are no classes to check its label against.
        self.removed: dict[_Key, LogRow] = {}
        self.by_id: dict[str, LogRow] = {}
        wanted: dict[str, set[str]] = {field: set() for field in _COLUMN_OF_ID_FIELD}
        for field, value in keys:
            wanted[field] |= {value, _without_zero_fraction(value)}
        for field, column in _COLUMN_OF_ID_FIELD.items():
            for decision in log.matching(column, sorted(wanted[field])):
                if model not in (None, decision.model):
                    continue
                key, stored = (field, getattr(decision, column)), version_of(decision.model, decision.version)
                if stored and stored.origin.made(decision.checksum, decision.decided_at):
                    self._matches[key].append(Match(decision, stored))
                    self.by_id[decision.decision_id] = decision
                    wanted["id"].update(filter(None, [decision.caller_id]))
                else:
                    self.removed[key] = decision

    def of(self, key: _Key) -> list[Match]:
        """Return the decision with this id, or all the decisions that have this id of the caller's."""
        return self._matches.get(key) or self._matches.get((key[0], _without_zero_fraction(key[1])), [])

    def of_case(self, decision: LogRow) -> list[Match]:
        """Return all the decisions of this one's case, or none if it has no id."""
        return [
            match
            for match in self._matches.get(("id", decision.caller_id), [])
            if match.decision.model == decision.model
        ]


def _without_zero_fraction(identifier: str) -> str:
    """Undo what pandas does to whole numbers in a column that has gaps, which it saves as 3500.0."""
    return whole if (whole := identifier.removesuffix(".0")).isdecimal() else identifier


def _source_faults(source: Any) -> Iterator[tuple[str, str]]:
    if source is not None and not (isinstance(source, str) and source.isprintable() and len(source) <= LONGEST_SOURCE):
        yield "source", f"must be printable text of at most {LONGEST_SOURCE} characters, such as analyst or chargeback"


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


def _read_lookup_key(row: int, outcome: Any, faults: list[Detail]) -> _Key | None:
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
