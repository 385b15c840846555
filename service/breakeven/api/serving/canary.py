"""Route a request to the live version or its canary by its first row's id, before either version reads it."""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b

from breakeven.api.codecs.contract import Reader
from breakeven.api.server.body import decompressed
from breakeven.api.serving.dispatch import INLINE, Dispatcher
from breakeven.api.serving.models import Served
from breakeven.api.settings import Settings
from breakeven.errors import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.schema import Feature, Schema

ReaderFor = Callable[[Encoder], Reader]


def canary_draw(case: str, model: str, version: int) -> float:
    """Hash a case's id to a number from 0 to 1. A canary answers those below its share, so a larger share keeps them.

    Each canary draws anew, so the same customers do not try every version first.
    """
    text = f"{model}/{version}/{case}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=6, person=b"canary").digest()) / 2**48


class CanaryRouter:
    """Chooses whether the live version or its canary answers a request."""

    def __init__(self, settings: Settings, dispatcher: Dispatcher) -> None:
        self._max_body_bytes, self._queues = settings.max_body_bytes, dispatcher.queues

    async def route(self, served: Served, body: bytes, encoding: bytes | None, reader_for: ReaderFor) -> Served:
        """Pick `served` or its canary, at random if there is no id. `reader_for` gives a reader for the body."""
        if served.canary is None:
            return served
        candidate, canary = served.canary
        fields = (served.model if served.model.schema.identifier else candidate.model).request.id_fields
        attempt = partial(self._first_id, {field: reader_for(_id_encoder(field)) for field in fields}, body, encoding)
        case = attempt(INLINE.body)
        for size, queue in self._queues.items():
            if case is None and len(body) <= size.body:
                case = await queue.run(partial(attempt, size.body))
        draw = canary_draw(case, served.model.name, canary.version) if case else random.random()
        return candidate if draw < canary.share else served

    def _first_id(self, readers: dict[str, Reader], body: bytes, encoding: bytes | None, limit: int) -> str | None:
        """The first row's id, "" if it has none, or None if the body is over `limit`. 7, 7.0 and "7" are one id."""
        if (content := decompressed(body, encoding, min(limit, self._max_body_bytes))) is None:
            return None
        for field, reader in readers.items():
            # Any other fault is for the version that gets the request to report.
            with suppress(InputError):
                for value in reader.read(content).encode(slice(0, 1)).submitted(field):
                    if value is not None:
                        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
        return ""


@lru_cache(64)
def _id_encoder(field: str) -> Encoder:
    """An encoder whose only field is the id, so that each format's own reader can find it."""
    return Encoder(Schema((Feature(field, "category"),), field))
