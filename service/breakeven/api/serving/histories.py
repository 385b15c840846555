"""A worker's connection to each model's history."""

import logging
from dataclasses import replace
from threading import Event

from breakeven.errors import UnavailableError
from breakeven.log.history.fetching import Fetcher
from breakeven.log.history.store import Store
from breakeven.log.history.upkeep import ModelHistory
from breakeven.log.origins import approving_choices
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.model.model import Model
from breakeven.model.provenance import NOT_IN_THE_DATA, ColumnUse
from breakeven.registry.catalog import Registry

POLL_SECONDS = 0.5

_logger = logging.getLogger(__name__)


class Histories:
    """The history of each model that a worker has loaded."""

    def __init__(self, log: DecisionLog, registry: Registry) -> None:
        self.log, self._registry, self._by_name = log, registry, dict[str, ModelHistory]()

    def of(self, name: str) -> ModelHistory:
        if name not in self._by_name:
            log = self.log
            history = ModelHistory(
                Store(log, name), lambda: approving_choices(self._registry, name, log.versions(name))
            )
            self._by_name.setdefault(name, history)
        return self._by_name[name]

    def fetcher(self, model: Model) -> Fetcher:
        return Fetcher(self.of(model.name), model)

    def unlogged_fields(self, model: Model) -> list[str]:
        """The columns that other versions' windows read, but which this version would not take from a request."""
        read = (variable.name for stream in self.of(model.name).streams for variable in stream.variables)
        return [name for name in dict.fromkeys(read) if name not in model.request_encoder.attributes]

    def with_all_fields(self, model: Model) -> Model:
        """The model with those columns as extra fields, so that its cases count in other versions' windows."""
        if not (names := self.unlogged_fields(model)):
            return model
        record, added = model.provenance, [ColumnUse(name, "category", "field", NOT_IN_THE_DATA) for name in names]
        spec = replace(record.spec, field=(*record.spec.field, *names))
        columns = [
            *record.columns,
            *(column for column in added if column.name not in (c.name for c in record.columns)),
        ]
        return replace(model, provenance=replace(record, spec=spec, columns=columns))

    def keep_up(self, stop: Event) -> None:
        """Do the histories' background work until `stop`. Run it on its own thread, since the log may be slow."""
        while not stop.wait(POLL_SECONDS):
            for history in list(self._by_name.values()):
                try:
                    history.keep_up()
                except UnavailableError:
                    # The log writer reports the outage when it refuses decisions.
                    break
                except Exception:
                    _logger.exception("the history's upkeep failed")
