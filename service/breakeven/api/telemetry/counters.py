"""What a worker counts for `/prometheus`. Every label comes from a route or a model, never from a request."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from breakeven.api.telemetry.shared_memory import SharedNumbers
from breakeven.compiled import Bytes, Floats, Ints, kernel
from breakeven.features.notes import WARNINGS
from breakeven.model.model import Model, Stored
from breakeven.policies.policy import DecisionArrays
from breakeven.registry.history import Canary

# The upper bounds of the buckets, for latency and for scores.
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
SCORES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

# A histogram is the count in each bucket, the count past the last, and the sum.
HISTOGRAM = len(SCORES) + 2
_NOTES = len(WARNINGS)


class Counters:
    """One worker's Prometheus counters, in shared memory. Only the event loop may update them."""

    def __init__(self, folder: str | None) -> None:
        self.shared = SharedNumbers(folder)
        self._requests: dict[tuple[str, int], Any] = {}
        self._decisions: dict[tuple[str, Stored | None], Any] = {}
        self._rules: dict[tuple[str, Stored | None], Any] = {}
        self._explored: dict[tuple[str, int | None], Any] = {}
        # Loads the kernel, so that the first request does not wait for it.
        _tally(np.zeros(HISTOGRAM), np.empty((0, 1)), np.empty(0, np.int64), np.empty((0, 0), np.uint8))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Add a request to the latency histogram of its route and status."""
        counts: Any = self._requests.get((route, status))
        if counts is None:
            # An item of a memoryview is quicker to add to than an array's.
            counts = self.shared.series(("requests", route, str(status)), len(SECONDS) + 2).data
            self._requests[route, status] = counts
        counts[bisect_left(SECONDS, seconds)] += 1.0
        counts[-1] += seconds

    def count_decisions(self, model: Model, decisions: DecisionArrays, notes: Bytes, noted: int) -> None:
        """Count a batch's scores, choices, rules and warnings for the model's version."""
        if (counts := self._decisions.get((model.name, model.stored))) is None:
            counts = self._create_counters(model)
        if model.policy.rules:
            by_rule = self._rules[model.name, model.stored]
            for rule in filter((-1).__ne__, decisions.rules.tolist()):
                by_rule[rule] += 1.0
        if decisions.probabilities.size == 1 and not noted:
            # For the usual single row, calling the kernel would take twice as long as this.
            score = decisions.probabilities.item()
            counts[bisect_left(SCORES, score)] += 1.0
            counts[HISTOGRAM - 1] += score
            counts[HISTOGRAM + decisions.actions.item()] += 1.0
        else:
            _tally(counts.obj, decisions.probabilities, decisions.actions, notes)

    def count_explored(self, model: Model, rows: int) -> None:
        if (counts := self._explored.get((model.name, model.version))) is None:
            counts = self.shared.series(("explored", model.name, str(model.version)), 1).data
            self._explored[model.name, model.version] = counts
        counts[0] += rows

    def publish_release(self, name: str, live: Sequence[Model], canary: Canary | None, *, failing: bool) -> None:
        """Record the versions served under a name, the canary last. A timestamp shows when a worker has gone."""
        for model in live:
            self._create_counters(model)
        trial = (canary.version, canary.share) if canary else (0, 0)
        self.shared.series(("release", name), 5)[:] = time.time(), live[0].version if live else 0, failing, *trial

    def _create_counters(self, model: Model) -> Any:
        """Create a version's counters: the score histogram, decisions by choice, then warnings by kind and feature."""
        key = ("decisions", model.name, str(model.version), list(map(str, model.choices)), model.schema.names)
        counts = self.shared.series(key, HISTOGRAM + len(model.choices) + _NOTES * len(model.schema.features)).data
        if names := [rule.name for rule in model.policy.rules]:
            by_rule = self.shared.series(("rules", model.name, str(model.version), names), len(names))
            self._rules[model.name, model.stored] = by_rule.data
        self._decisions[model.name, model.stored] = counts
        return counts


@kernel
def _tally(counts: Floats, probabilities: Floats, actions: Ints, notes: Bytes) -> None:
    """Add each row's score, action and warnings to `counts`, which is laid out as in `Counters._create_counters`."""
    features = notes.shape[1]
    warnings = len(counts) - _NOTES * features
    for row in range(len(actions)):
        score, bucket = 0.0, 0
        for output in range(probabilities.shape[1]):
            score = max(score, probabilities[row, output])
        for bound in SCORES:
            bucket += score > bound
        counts[bucket] += 1
        counts[HISTOGRAM - 1] += score
        counts[HISTOGRAM + actions[row]] += 1
        for feature in range(features):
            note = notes[row, feature]
            if note:
                counts[warnings + (note - 1) * features + feature] += 1
