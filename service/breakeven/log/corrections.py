"""Work out what a batch of outcomes changes in the log.

A case's outcome is the latest that any of its decisions was given. So that no reader has to find out which that is,
an outcome also corrects those of the case's other decisions that contradict it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.json import decode, encode

from breakeven.features.labels import Label, class_finder
from breakeven.features.text import level_key
from breakeven.features.values import Codes
from breakeven.log.origins import VersionLabels
from breakeven.log.storage.entries import OutcomeEntry

if TYPE_CHECKING:
    from breakeven.log.storage.tables import LogRow

_TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)

_action_finder = lru_cache(64)(class_finder)


class Match(NamedTuple):
    """A logged decision with its current outcome, and the labels of the version that made it."""

    decision: LogRow
    version: VersionLabels


class Reported(NamedTuple):
    """An outcome as the caller wrote it. None is a part that was left out."""

    label: Any = None
    taken: Any = None
    withdrawn: Any = None
    source: str | None = None


class Corrections:
    """The `entries` to append to the log for the outcomes added so far.

    `of_case` gives all the decisions of a decision's case, and `histories` the earlier entries of some decisions.
    """

    def __init__(self, of_case: Callable[[LogRow], list[Match]], histories: Mapping[str, list[LogRow]]) -> None:
        self.entries: list[OutcomeEntry] = []
        self._of_case = of_case
        self._known = {OutcomeEntry(*row[:-1]) for rows in histories.values() for row in rows}
        self._current: dict[str, dict[str, object]] = {}
        # For each decision that an outcome named: the decision, and the parts that the batch gives it.
        self._named: dict[str, tuple[LogRow, dict[str, object]]] = {}

    def add(self, reported: Reported, matches: Sequence[Match]) -> list[tuple[str, str]]:
        """Apply an outcome to the decisions that it names, or return its faults as (field, message).

        It must be valid for the last live decision. The others take the parts that their versions know.
        """
        last = max(matches, key=lambda match: (match.decision.live is not False, match.decision.decision_id))
        if faults := _faults_of(reported, last):
            return faults
        case = self._of_case(last.decision)
        if len(case) > 1 and last.decision.decision_id not in self._current:
            self._unify_labels(case)
        for match in matches:
            entry, decision = _entry_for(reported, match), match.decision
            given, changes = (
                self._named.setdefault(decision.decision_id, (decision, {}))[1],
                entry.changes(decision.choice),
            )
            for part, value in changes.items():
                if given.setdefault(part, value) != value:
                    return [(part, "differs from an earlier row's for the same decision; keep one")]
            # A source that confirms the current outcome is recorded too, but only once.
            is_new_source = bool(changes) and entry.source is not None and entry not in self._known
            self._apply(entry, decision, always=is_new_source)
        for match in case if len(case) > len(matches) else ():
            self._correct(reported, match)
        return []

    def counts(self) -> tuple[int, int, int]:
        """Count the named decisions whose outcome is new, corrected and unchanged."""
        appended, recorded, corrected, unchanged = {entry.decision_id for entry in self.entries}, 0, 0, 0
        for decision_id, (decision, given) in self._named.items():
            if any(getattr(decision, part) not in (None, value) for part, value in given.items()):
                corrected += 1
            elif given:
                recorded += decision_id in appended
                unchanged += decision_id not in appended
        return recorded, corrected, unchanged

    def _unify_labels(self, case: Sequence[Match]) -> None:
        """Give a case's latest label to its decisions that have another. Older releases could leave them unequal."""
        labelled = [match.decision for match in case if match.decision.label is not None]
        latest = max(labelled, key=lambda decision: (decision.recorded_at, decision.decision_id), default=None)
        for match in case:
            if self._state_of(match.decision)["label"] is not None and latest and match.decision.label != latest.label:
                self._apply(_entry_for(Reported(decode(latest.label)), match), match.decision)

    def _correct(self, reported: Reported, match: Match) -> None:
        """Apply to another decision of the case the parts of an outcome that contradict its own."""
        state, went_ahead = self._state_of(match.decision), reported.label is not None or reported.withdrawn is not None
        label, taken = (getattr(reported, part) if state[part] is not None else None for part in ("label", "taken"))
        withdrawn = (reported.withdrawn or False) if state["withdrawn"] and went_ahead else None
        self._apply(_entry_for(Reported(label, taken, withdrawn, reported.source), match), match.decision)

    def _apply(self, entry: OutcomeEntry, decision: LogRow, *, always: bool = False) -> None:
        """Append an entry if it changes the decision's outcome."""
        state, changes = self._state_of(decision), entry.changes(decision.choice)
        if always or not changes.items() <= state.items():
            state |= changes
            self.entries.append(entry)
            if entry.source is not None:
                self._known.add(entry)

    def _state_of(self, decision: LogRow) -> dict[str, object]:
        stored = {"label": decision.label, "taken": decision.taken, "withdrawn": decision.withdrawn}
        return self._current.setdefault(decision.decision_id, stored)


def _faults_of(reported: Reported, match: Match) -> list[tuple[str, str]]:
    """Return the parts of an outcome that are not valid for a decision, each with the reason."""
    entry, version = _entry_for(reported, match), match.version
    choices = {"label": version.classes, "taken": version.actions or version.classes, "withdrawn": ("true", "false")}
    supplied = [part for part in choices if getattr(reported, part) is not None] or ["label"]
    if entry.withdrawn and entry.label is not None:
        return [("withdrawn", "says that the case never went ahead, so it can have no label; keep one of the two")]
    invalid = (part for part in supplied if getattr(entry, part) is None)
    return [(part, f"must be one of: {', '.join(map(str, choices[part]))}") for part in invalid]


def _entry_for(reported: Reported, match: Match) -> OutcomeEntry:
    """Spell an outcome as a decision's version does. A value that the version does not know is left out."""
    version = match.version
    label = match_option(reported.label, version.finder, version.classes)
    finder = _action_finder(version.actions) if version.actions else version.finder
    taken = match_option(reported.taken, finder, version.actions or version.classes)
    return OutcomeEntry(
        match.decision.decision_id,
        None if label is None else encode(label).decode(),
        None if taken is None else str(taken),
        is_true(reported.withdrawn),
        reported.source,
    )


def match_option(value: Any, finder: Codes, options: Sequence[Label]) -> Label | None:
    """Return the label or action that `value` is a spelling of, or None."""
    try:
        code = -1 if value is None else finder.code(value)
    except ValueError:
        return None
    return options[int(code)] if code >= 0 else None


def is_true(value: Any) -> bool | None:
    """Read a reported yes or no. Give None for any other value."""
    return None if value is None else _TRUTH.get(level_key(value))
