"""`/predict` as a bare ASGI endpoint: FastAPI's routing and models would cost more than the scoring does."""

from functools import lru_cache, partial
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from breakeven.api.codecs.contract import Reader, Writer
from breakeven.api.codecs.json import JsonReader, JsonWriter
from breakeven.api.codecs.media import ARROW, JSON, formats_in
from breakeven.api.serving.batching import Batcher, batchable_row
from breakeven.api.serving.canary import ReaderFor
from breakeven.api.serving.dispatch import Call
from breakeven.api.serving.idempotency import read_key
from breakeven.api.serving.models import Served
from breakeven.api.serving.worker import Worker
from breakeven.api.settings import Settings
from breakeven.errors import Detail, InputError, RowError
from breakeven.features.encoder import Encoder
from breakeven.model.reasons import ReasonRequest, reason_request

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class PredictEndpoint:
    """The ASGI handler of `/predict`. It picks the version and formats, and batches or dispatches the request."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._batcher = worker, Batcher(worker.decider)
        self._readers: dict[bytes, ReaderFor] = {
            JSON: lru_cache(64)(partial(JsonReader, max_rows=worker.settings.max_rows)),
            ARROW: partial(_arrow_reader, worker.settings),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker, header, body = self._worker, scope["header"], scope["body"]
        name = scope["path_params"].get("name") if "path_params" in scope else None
        version, reasons = _parse_version_and_reasons(scope["query_string"])
        served = worker.models.find(name) if version is None else await worker.find_or_load(name, version)
        sent, wanted = formats_in(header.get(b"content-type"))[0], formats_in(header.get(b"accept"))
        if reasons and JSON not in wanted:
            raise InputError("reasons come only in JSON; leave out the header Accept")
        returned, encoding = JSON if reasons else wanted[0], header.get(b"content-encoding")
        if served.canary and version is None:
            served = await worker.canary_router.route(served, body, encoding, self._readers[sent])
        key = read_key(header, version, reasons, returned, logged=worker.log is not None)

        batchable = served.live and sent == returned == JSON and not encoding
        reply = None
        if batchable and (row := batchable_row(served, reasons, body)) is not None:
            try:
                reply = await self._batcher.answer((served, reasons), row, (body, key, scope["trace"]))
            except RowError:
                # Another version may have answered this key, which the dispatcher finds out.
                if key is None:
                    raise
        if reply is None:
            reader, writer = self._reader_and_writer(served, sent, returned)
            call = Call(served, body, encoding, reader, writer, reasons, key, scope["trace"])
            reply = await worker.dispatcher.answer(call)
        headers = (b"content-type", returned), (b"content-length", b"%d" % len(reply))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    def _reader_and_writer(self, served: Served, sent: bytes, returned: bytes) -> tuple[Reader, Writer]:
        reader = served.reader if sent == JSON else self._readers[sent](served.model.request_encoder)
        if returned == JSON:
            return reader, JsonWriter(served.model)
        from breakeven.api.codecs.arrow import ArrowWriter

        return reader, ArrowWriter(served.model)


def _arrow_reader(settings: Settings, encoder: Encoder) -> Reader:
    # A server that is never sent Arrow stays smaller without its libraries.
    from breakeven.api.codecs.arrow import ArrowReader

    return ArrowReader(encoder, settings.max_rows, settings.max_body_bytes)


@lru_cache(64)
def _parse_version_and_reasons(query: bytes) -> tuple[int | None, ReasonRequest | None]:
    values = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    if (adverse_only := _BOOLEANS.get(values.pop("adverse_only", "false").lower())) is None:
        raise _query_error("adverse_only", "must be true or false")
    for name, value in values.items():
        if name not in ("version", "reasons"):
            raise InputError("this route takes only the queries version, reasons and adverse_only")
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise _query_error(name, "must be a whole number")
    version = int(values["version"]) if "version" in values else None
    return version, reason_request(int(values.get("reasons", 0)), adverse_only)


def _query_error(name: str, rule: str) -> InputError:
    return InputError(f"{name} {rule}", [Detail(None, name, rule)])
