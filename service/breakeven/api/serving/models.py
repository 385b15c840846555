"""The models that a worker has loaded."""

from dataclasses import dataclass
from functools import lru_cache

import msgspec

from breakeven.api.codecs.json import JsonReader
from breakeven.api.codecs.json_text import measure
from breakeven.api.settings import Settings
from breakeven.errors import NotFoundError
from breakeven.model.model import Model
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import read_model
from breakeven.scoring.scorers import Votes, scoring_work

OTHER_VERSIONS_KEPT = 8
WARM_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Served:
    """A model that has already answered, so its kernels are loaded.

    `work` is roughly the nanoseconds that a row takes. Unless `explains`, its first reasons may take seconds.
    """

    model: Model
    reader: JsonReader
    work: int
    explains: bool


class LoadedModels:
    """`failing` says, by name, why a released version is not the one in `live`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings.registry)
        names = self.registry.names()
        self.default = settings.default_model
        if self.default is not None or len(names) < 2:
            self.default = self.registry.resolve(self.default)
        self.live = {name: self.load(name, None) for name in names}
        self.failing: dict[str, str] = {}
        self._other = lru_cache(OTHER_VERSIONS_KEPT)(self.load)

    def find(self, name: str | None, version: int | None = None) -> Served:
        """A version that is not live may have to be read from the registry, so ask for one off the event loop."""
        served = self.live.get(name or self.default or "")
        if served is None:
            problem = "there is no such model" if name else "there are several models and no --default-model"
            raise NotFoundError(f"{problem}; use /models/NAME/... with one of: {', '.join(self.live)}")
        return served if version is None or version == served.model.version else self._other(served.model.name, version)

    def is_live(self, served: Served) -> bool:
        return served.model.version == self.live[served.model.name].model.version

    def release(self, name: str, version: int) -> None:
        # A new dictionary, as other threads may be going through the old one.
        self.live = self.live | {name: self.load(name, version)}
        self._other.cache_clear()

    def load(self, name: str, version: int | None) -> Served:
        model = read_model(self.registry, name, version)
        reader = JsonReader(model.encoder, self.settings.max_rows)
        row = model.example()
        example = msgspec.json.encode({"rows": [row]})
        measure(example, 1)
        model.decide(reader.read(example).encode(slice(None)))
        # Columns and batches have kernels of their own.
        model.decide(model.encoder.encode_columns({field: [value] * WARM_ROWS for field, value in row.items()}))
        model.policy.bands()
        if explains := not isinstance(model.predictor.scorer, Votes):
            model.predict(row, reasons=1)
        # Reading a value takes about 100 nanoseconds, and logging it several times that.
        values = len(row) * (500 if self.settings.log else 100)
        return Served(
            model, reader, 1000 + values + 200 * len(model.classes) + scoring_work(model.predictor.scorer), explains
        )
