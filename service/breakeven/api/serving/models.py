"""The models that a worker has loaded."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from breakeven.api.codecs.json import JsonReader
from breakeven.api.codecs.json_text import check_json_limits
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import NOT_SERVED, BreakevenError, DamagedError, NotFoundError, NotServedError, UnavailableError
from breakeven.model.model import Model
from breakeven.model.reasons import ReasonRequest
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Canary, promotion_stack
from breakeven.registry.versions import read_model
from breakeven.scoring.scorers import Votes, scoring_work

if TYPE_CHECKING:
    from breakeven.api.serving.histories import Histories
    from breakeven.log.history.fetching import Fetcher

# Work is estimated in nanoseconds.
MILLISECOND = 1_000_000
OTHER_VERSIONS_KEPT = 8
WARM_ROWS = 1024
# How long a release waits for its new windows to be filled. Rules then start on what is there.
FILL_SECONDS = 2

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Served:
    """A model version that is ready to serve: it has already made a prediction, so its kernels are loaded.

    `work` is roughly the nanoseconds that a row takes. Unless `explainer_ready`, its first reasons may take seconds.
    It is `live` if it was released, wholly or as a canary, when the request found it. Only then do its decisions count
    in the counters, the history and the live figures.
    With a log, the `fetcher` takes its requests to the model's history.
    """

    model: Model
    reader: JsonReader
    work: int
    explainer_ready: bool
    live: bool = False
    canary: "ServedCanary | None" = None
    fetcher: "Fetcher | None" = None

    @property
    def fetches(self) -> bool:
        """Whether a request must visit the history before it is scored."""
        return self.fetcher is not None and self.fetcher.is_needed(self.live)

    @property
    def versions(self) -> tuple["Served", ...]:
        """This version, and any canary beside it."""
        return (self, self.canary.served) if self.canary else (self,)

    @property
    def released(self) -> tuple[int | None, Canary | None]:
        """The version number and any canary, as `Registry.released` gives them."""
        return self.model.version, self.canary and self.canary.release

    def work_with(self, reasons: ReasonRequest | None) -> int:
        """Roughly the nanoseconds that a row takes with these reasons."""
        if reasons is None:
            return self.work
        reasons_given = min(reasons.most, len(self.model.schema.features))
        return self.work + self.model.predictor.explainer.work + 1500 * reasons_given

    def of_version(self, version: int | None) -> "Served | None":
        """This version or its canary, whichever has that number, or else None. Without a number, this version."""
        return self if version is None else next((s for s in self.versions if s.model.version == version), None)


class ServedCanary(NamedTuple):
    """A loaded canary version, with its share of the requests."""

    served: Served
    release: Canary


class LoadedModels:
    """A worker's models, by name. `failing` says why a released version is not the one in `live`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings.registry)
        names = self.registry.names()
        self.default = settings.default_model
        if self.default is not None or len(names) < 2:
            self.default = self.registry.resolve(self.default)
        self.live: dict[str, Served] = {}
        self.failing: dict[str, str] = {}
        self._load_cached = lru_cache(OTHER_VERSIONS_KEPT)(self._load_warmed)
        self._connect_cached = lru_cache(OTHER_VERSIONS_KEPT)(self._connected)
        # A server that is starting waits for new windows to be filled. Later, other releases must not queue behind one.
        self._patience: float | None = None
        for name in names:
            try:
                self.release(name, *self.registry.released(name))
            except NotServedError as error:
                self._release_latest_loadable(name)
                self.note_failure(name, error)
            except (DamagedError, NotFoundError) as error:
                self._release_latest_loadable(name)
                nothing_loads = name == names[-1] and not self.live
                if nothing_loads or (name == self.default and name not in self.live):
                    raise
                self.note_failure(name, error)
        self._patience = FILL_SECONDS

    @cached_property
    def histories(self) -> "Histories | None":
        """The log and its histories. A server without one starts sooner, and stays smaller, without their libraries."""
        if self.settings.log is None:
            return None
        from breakeven.api.serving.histories import Histories
        from breakeven.log.storage.decision_log import DecisionLog

        return Histories(DecisionLog(self.settings.log, create=True, timeout=self.settings.log_timeout), self.registry)

    def find(self, name: str | None, version: int | None = None) -> Served:
        """Find a model, or the default. Ask for a version that is not live off the event loop: it may need loading."""
        served = self.live.get(name or self.default or "")
        if served is None:
            if cause := self.failing.get(name or self.default or ""):
                unloaded = "no released version of this model can be loaded; GET /models says why"
                raise UnavailableError(cause if NOT_SERVED in cause else unloaded)
            problem = "there is no such model" if name else "there are several models and no --default-model"
            raise NotFoundError(f"{problem}; use /models/NAME/... with one of: {', '.join(self.live)}")
        return served.of_version(version) or self._load_cached(served.model.name, version)

    def find_to_decide(self, name: str | None, version: int | None) -> Served:
        """Find a version as `find` does, and check that it has the history and lists that it reads."""
        served = self.find(name, version)
        return served if served.live else self._connect_cached(served)

    def release(self, name: str, version: int, canary: Canary | None = None) -> None:
        """Load a version and any canary, and start serving them under `name`."""
        main = self._load_warmed(name, version)
        # A rollback takes effect at once, however short the history is.
        rolled_back = bool(main.model.windows) and any(
            last.action == "rollback" for last in self.registry.history(name)[-1:]
        )
        if self._patience is None and self.histories:
            self.histories.of(name).refresh()
        main = self._connected(main, rolled_back=rolled_back)
        beside = ServedCanary(self._connected(self._load_warmed(name, canary.version)), canary) if canary else None
        self._serve(main, beside)
        self._load_cached.cache_clear()
        self._connect_cached.cache_clear()

    def take_new_fields(self) -> None:
        """Make the live versions accept the request fields that another version's windows have begun to read."""
        for served in self.live.values() if (histories := self.histories) else ():
            if histories and any(histories.unlogged_fields(version.model) for version in served.versions):
                self._serve(served, served.canary)

    def note_failure(self, name: str, error: Exception) -> None:
        """Record why a model's release is not being served, and log it unless the cause is the same as last time."""
        known = isinstance(error, BreakevenError)
        cause = str(error) if known else type(error).__name__
        if self.failing.get(name) != cause:
            kept = self.live[name].model.version if name in self.live else None
            line = fields(model=name, serving=kept, cause=cause)
            if isinstance(error, NotServedError):
                _logger.warning("the released version is waiting for its history or its lists", extra=line)
            else:
                _logger.error("the released version failed to load", extra=line, exc_info=None if known else error)
        self.failing = self.failing | {name: cause}

    def _serve(self, main: Served, canary: ServedCanary | None) -> None:
        def as_live(served: Served) -> Served:
            if (histories := self.histories) and histories.unlogged_fields(served.model):
                model = histories.with_all_fields(served.model)
                served = replace(self._warmed(model), fetcher=histories.fetcher(model))
            return replace(served, live=True)

        beside = canary and canary._replace(served=as_live(canary.served))
        # A new dictionary, as other threads may be going through the old one.
        self.live = self.live | {main.model.name: replace(as_live(main), canary=beside)}

    def _connected(self, served: Served, *, rolled_back: bool = False) -> Served:
        """Connect a version to its model's history, or raise `NotServedError` if that cannot serve it yet."""
        model = served.model
        if self.histories is None:
            if model.fetched:
                raise NotFoundError(
                    f"{model.name} version {model.version} reads windows or lists, which live in the decision log; "
                    "start the server with --log PATH_OR_URL"
                )
            return served
        fetcher = self.histories.fetcher(model)
        fetcher.check_ready(self._patience, rolled_back=rolled_back)
        return replace(served, fetcher=fetcher)

    def _release_latest_loadable(self, name: str) -> None:
        """Serve the latest release that loads, as running workers do, so that a restart causes no outage."""
        with suppress(DamagedError):
            for version in reversed(promotion_stack(self.registry.history(name))):
                with suppress(DamagedError, NotFoundError, NotServedError):
                    self.release(name, version)
                    return

    def _load_warmed(self, name: str, version: int | None) -> Served:
        return self._warmed(read_model(self.registry, name, version))

    def _warmed(self, model: Model) -> Served:
        """Run an example through a version, so that no request waits for its kernels."""
        reader = JsonReader(model.request_encoder, self.settings.max_rows)
        row = model.example(windows=True)
        example = msgspec.json.encode({"rows": [row]})
        check_json_limits(example, 1)
        batch, fetched = reader.read(example).encode(slice(None)), model.fetched
        model.decide(fetched.complete(batch, np.zeros((1, len(fetched.names)))) if fetched else batch)
        # Columns and batches have kernels of their own.
        model.decide(model.encoder.encode_columns({field: [value] * WARM_ROWS for field, value in row.items()}))
        model.policy.bands()
        if formula := model.policy.feedback.formula:
            model.policy.feedback.shares(dict.fromkeys(formula.columns, model.evidence.test.probabilities[:1, 0]))
        if explainer_ready := not isinstance(model.predictor.scorer, Votes):
            model.predict(row, reasons=1)
        # Reading a value takes about 100 nanoseconds, and logging it several times that.
        values = len(row) * (500 if self.settings.log else 100)
        work = 1000 + values + 200 * len(model.classes) + scoring_work(model.predictor.scorer)
        return Served(model, reader, work, explainer_ready)
