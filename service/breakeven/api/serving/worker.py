"""The state that one server process holds for its routes: models, queues, log and counters."""

from threading import Event
from typing import TYPE_CHECKING

from breakeven.api.server.limits import Budget, WorkQueue
from breakeven.api.serving.canary import CanaryRouter
from breakeven.api.serving.decide import Decider
from breakeven.api.serving.dispatch import Dispatcher
from breakeven.api.serving.log_writer import LogWriter
from breakeven.api.serving.models import LoadedModels, Served
from breakeven.api.settings import Settings
from breakeven.api.telemetry.counters import Counters

if TYPE_CHECKING:
    from breakeven.log.storage.decision_log import DecisionLog
    from breakeven.monitoring.live.kept import KeptSums

# How often a worker that keeps sums asks the log whether decisions were erased.
ERASURE_POLL_SECONDS = 5

# The number of threads for each kind of query. The slow kinds have one, which also bounds the memory that they take.
QUERY_THREADS = {
    "look-ups": 4,
    "figures": 1,
    "scans of the log": 1,
    "drift checks": 1,
    "outcomes": 1,
    "lists": 1,
    "reports": 1,
}


class Worker:
    """One server process's state: its models, queues, decision log and counters."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.models = settings, LoadedModels(settings)
        self.log: DecisionLog | None = histories.log if (histories := self.models.histories) else None
        self.counters = Counters(settings.counters)
        self.results = Budget(settings.max_result_bytes, "bytes of replies in flight")
        writer = None if self.log is None else LogWriter(self.log, settings)
        self.decider = Decider(self.counters, writer, settings.max_result_bytes)
        self.dispatcher = Dispatcher(settings, self.decider, self.results)
        self.canary_router = CanaryRouter(settings, self.dispatcher)
        self.queues = {kind: WorkQueue(kind, settings.max_in_flight, count) for kind, count in QUERY_THREADS.items()}
        # Made by the first query of live figures, which loads Polars.
        self.kept_sums: KeptSums | None = None

    def follow_erasures(self, stop: Event) -> None:
        """Until `stop`, drop the kept sums soon after any erasure, even if nobody asks for figures again."""
        while not stop.wait(ERASURE_POLL_SECONDS):
            if self.kept_sums:
                self.kept_sums.forget_if_erased()

    def publish_releases(self) -> None:
        """Record in the Prometheus counters which versions this worker serves, and which fail to load."""
        live, failing = self.models.live, self.models.failing
        for name in {*live, *failing}:
            served = live.get(name)
            models = [version.model for version in served.versions] if served else []
            self.counters.publish_release(name, models, served.released[1] if served else None, failing=name in failing)

    async def find_or_load(self, name: str | None, version: int | None, *, deciding: bool = True) -> Served:
        if served := self.models.find(name).of_version(version):
            return served
        find = self.models.find_to_decide if deciding else self.models.find
        return await self.queues["look-ups"].run(lambda: find(name, version))
