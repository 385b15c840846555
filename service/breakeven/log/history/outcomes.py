"""Pass the outcomes that callers report on to the history."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

from sqlalchemy import Connection

from breakeven.features.formulas.values import text_value
from breakeven.features.labels import Label
from breakeven.history.windows import STOPPED
from breakeven.log.history.catalog import models_with_history
from breakeven.log.history.decided import settle
from breakeven.log.history.store import Store
from breakeven.log.origins import approving_choices
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import OutcomeEntry
from breakeven.log.storage.tables import LogRow
from breakeven.registry.catalog import Registry


class HistoryOutcomes:
    """Updates the history for one batch of outcomes: those of logged decisions, and those of backfilled cases."""

    def __init__(self, log: DecisionLog, registry: Registry, model: str | None) -> None:
        self._log, self._store = log, cache(partial(Store, log))
        self._approving = cache(lambda name: approving_choices(registry, name, log.versions(name)))
        self._models = [name for name in models_with_history(log) if model in (None, name)]
        self._reported: dict[str, dict[int, float]] = {}

    def settle(self, decisions: Mapping[str, LogRow], connection: Connection, entries: Sequence[OutcomeEntry]) -> None:
        """Update the cases of some entries that this transaction has just written. `decisions` has them by id."""
        rows = [decisions[entry.decision_id] for entry in entries]
        # Asked in this transaction, since a stream that is registered later is filled after it.
        with_streams = self._log.database.execute(connection, "SELECT DISTINCT model FROM history_streams ORDER BY 1")
        for (name,) in with_streams:
            if own := [row for row in rows if row.model == name]:
                settle(self._store(name), connection, own, self._approving(name))

    def backfilled(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """Find which of these ids are those of backfilled cases, and return the models that have each."""
        found, ids = dict[str, list[str]](), list(ids)
        query = "SELECT id FROM history_cases WHERE fields IS NOT NULL AND id IN ({})"
        for name in self._models if ids else ():
            cases = {self._store(name).hasher.case(name, id): id for id in ids}
            with self._log.reading() as connection:
                for (case,) in self._log.database.execute_in(connection, query, list(cases)):
                    found.setdefault(cases[case], []).append(name)
        return found

    def report(self, model: str, id: str, label: Label | None) -> None:
        """Note a backfilled case's label, or with None that it never went ahead."""
        outcome = STOPPED if label is None else text_value(label)
        self._reported.setdefault(model, {})[self._store(model).hasher.case(model, id)] = outcome

    def write_reported(self) -> Counter[str]:
        """Write the backfilled cases' outcomes, and count those that are recorded, corrected and unchanged."""
        counts = Counter[str]()

        def write(name: str, connection: Connection, cases: Sequence[int]) -> None:
            outcomes = {case: self._reported[name][case] for case in cases}
            for case, stored in self._store(name).lock(connection, cases).items():
                changed = "corrected" if math.isfinite(stored.outcome) else "recorded"
                counts["unchanged" if stored.outcome == outcomes[case] else changed] += 1
            self._store(name).set_outcomes(connection, cases, lambda known: outcomes)

        for name, reported in self._reported.items():
            self._log.database.write_in_turns(in_chunks(sorted(reported)), partial(write, name), locking=True)
        return counts
