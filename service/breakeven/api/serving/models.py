"""The models that a worker has loaded."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import msgspec

from breakeven.api.codecs.json import JsonReader
from breakeven.api.codecs.json_text import check_json_limits
from breakeven.api.settings import Settings
from breakeven.api.telemetry.logs import fields
from breakeven.errors import BreakevenError, DamagedError, NotFoundError, UnavailableError
from breakeven.model.model import Model
from breakeven.model.reasons import ReasonRequest
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Canary, promotion_stack
from breakeven.registry.versions import read_model
from breakeven.scoring.scorers import Votes, scoring_work

# Work is estimated in nanoseconds.
MILLISECOND = 1_000_000
OTHER_VERSIONS_KEPT = 8
WARM_ROWS = 1024

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Served:
    """A model version that is ready to serve: it has already made a prediction, so its kernels are loaded.

    `work` is roughly the nanoseconds that a row takes. Unless `explainer_ready`, its first reasons may take seconds.
    It is `live` if it was released, wholly or as a canary, when the request found it; if not, it counts nowhere.
    """

    model: Model
    reader: JsonReader
    work: int
    explainer_ready: bool
    live: bool = False
    canary: "ServedCanary | None" = None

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
        for name in names:
            try:
                self.release(name, *self.registry.released(name))
            except (DamagedError, NotFoundError) as error:
                self._release_latest_loadable(name)
                nothing_loads = name == names[-1] and not self.live
                if nothing_loads or (name == self.default and name not in self.live):
                    raise
                self.note_failure(name, error)

    def find(self, name: str | None, version: int | None = None) -> Served:
        """Find a model, or the default. Ask for a version that is not live off the event loop: it may need loading."""
        served = self.live.get(name or self.default or "")
        if served is None:
            if name in self.failing:
                raise UnavailableError("no released version of this model can be loaded; GET /models says why")
            problem = "there is no such model" if name else "there are several models and no --default-model"
            raise NotFoundError(f"{problem}; use /models/NAME/... with one of: {', '.join(self.live)}")
        return served.of_version(version) or self._load_cached(served.model.name, version)

    def release(self, name: str, version: int, canary: Canary | None = None) -> None:
        """Load a version and any canary, and start serving them under `name`."""
        beside = ServedCanary(replace(self._load_warmed(name, canary.version), live=True), canary) if canary else None
        # A new dictionary, as other threads may be going through the old one.
        self.live = self.live | {name: replace(self._load_warmed(name, version), live=True, canary=beside)}
        self._load_cached.cache_clear()

    def note_failure(self, name: str, error: Exception) -> None:
        """Record why a model's release is not being served, and log it unless the cause is the same as last time."""
        known = isinstance(error, BreakevenError)
        cause = str(error) if known else type(error).__name__
        if self.failing.get(name) != cause:
            kept = self.live[name].model.version if name in self.live else None
            line = fields(model=name, serving=kept, cause=cause)
            _logger.error("the released version failed to load", extra=line, exc_info=None if known else error)
        self.failing = self.failing | {name: cause}

    def _release_latest_loadable(self, name: str) -> None:
        """Serve what the workers that were already running have kept, so that a restart causes no outage."""
        with suppress(DamagedError):
            for version in reversed(promotion_stack(self.registry.history(name))):
                with suppress(DamagedError, NotFoundError):
                    self.release(name, version)
                    return

    def _load_warmed(self, name: str, version: int | None) -> Served:
        """Load a version and run an example through it, so that no request waits for its kernels."""
        model = read_model(self.registry, name, version)
        reader = JsonReader(model.encoder, self.settings.max_rows)
        row = model.example()
        example = msgspec.json.encode({"rows": [row]})
        check_json_limits(example, 1)
        model.decide(reader.read(example).encode(slice(None)))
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
