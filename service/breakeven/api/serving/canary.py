"""Which of two live versions answers a request: its first row's id settles it, before either version reads it."""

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


def place_of(case: str, model: str, version: int) -> float:
    """From 0 to 1. A canary answers the ids below its share, so a larger share keeps them all.

    Each canary draws anew, so the same customers do not try every version first.
    """
    text = f"{model}/{version}/{case}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=6, person=b"canary").digest()) / 2**48


class Router:
    def __init__(self, settings: Settings, dispatcher: Dispatcher) -> None:
        self._most_bytes, self._queues = settings.max_body_bytes, dispatcher.queues

    async def route(self, served: Served, body: bytes, encoding: bytes | None, reader_for: ReaderFor) -> Served:
        """`reader_for` gives a reader of the request's format."""
        if served.canary is None:
            return served
        candidate, canary = served.canary
        encoder = _id_encoder(served.model.schema.identifier or candidate.model.request.identifier)
        attempt = partial(self._first_id, reader_for(encoder), encoder.request.identifier, body, encoding)
        case = attempt(INLINE.body)
        for size, queue in self._queues.items():
            if case is None and len(body) <= size.body:
                case = await queue.run(partial(attempt, size.body))
        place = place_of(case, served.model.name, canary.version) if case else random.random()
        return candidate if place < canary.share else served

    def _first_id(self, reader: Reader, field: str, body: bytes, encoding: bytes | None, most: int) -> str | None:
        """None if the body is longer than `most`, and empty without an id. 7, 7.0 and "7" are one id, as in the log."""
        if (content := decompressed(body, encoding, min(most, self._most_bytes))) is None:
            return None
        # Any other fault is for the version that gets the request to report.
        with suppress(InputError):
            for value in reader.read(content).encode(slice(0, 1)).submitted(field):
                if value is not None:
                    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
        return ""


@lru_cache(64)
def _id_encoder(field: str) -> Encoder:
    """With the id as its only field, so that each format's own reader can find it."""
    return Encoder(Schema((Feature(field, "category"),), field))
