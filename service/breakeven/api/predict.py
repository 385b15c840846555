"""`/predict` as a bare ASGI endpoint: FastAPI's routing and models would cost more than the scoring does."""

from asyncio import to_thread
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from breakeven.api.bodies import ARROW
from breakeven.api.desk import Desk
from breakeven.api.pooling import Pools
from breakeven.api.responses import encode_json, read_body
from breakeven.api.shelf import Shelf
from breakeven.errors import Detail, InputError
from breakeven.features.encoder import Batch
from breakeven.model.model import Decisions, Model


@dataclass(frozen=True)
class Query:
    version: int | None = None
    reasons: int = 0


_NO_QUERY = Query()


class Predict:
    def __init__(self, shelf: Shelf, desk: Desk) -> None:
        self._shelf, self._desk = shelf, desk
        self._pools = Pools(desk)
        self._limit = shelf.settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = scope["path_params"].get("name") if "path_params" in scope else None
        query = _parse_query(scope["query_string"]) if scope["query_string"] else _NO_QUERY
        body = await read_body(scope, receive, self._limit)
        served = self._shelf.find(name)
        if query.version is not None and query.version != served.model.version:
            served = await to_thread(self._shelf.find, name, query.version)
        arrow = scope["accept"] == ARROW
        if arrow and query.reasons:
            raise InputError("reasons come only in JSON; leave out the header Accept")
        plain = not (query.reasons or arrow or scope["content_type"] == ARROW)
        pooled = self._pools.join(served, body) if plain else None
        reply = (pooled and await pooled) or await self._desk.answer(
            served,
            lambda: served.reader.read(body, scope["content_type"]),
            partial(_as_arrow if arrow else _as_json, served.model),
            size=len(body),
            reasons=query.reasons,
            listed=not arrow,
        )
        headers = (b"content-type", ARROW if arrow else b"application/json"), (b"content-length", b"%d" % len(reply))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


def _as_json(model: Model, batch: Batch, _: Decisions, columns: dict[str, list[Any]]) -> bytes:
    return encode_json(model.reply(batch, columns))


def _as_arrow(model: Model, batch: Batch, decisions: Decisions, columns: dict[str, list[Any]]) -> bytes:
    from breakeven.api.arrow import write_arrow

    return write_arrow(model, batch, decisions, columns)


def _parse_query(query: bytes) -> Query:
    given = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name not in ("version", "reasons"):
            raise InputError("this route takes only the queries version and reasons")
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise InputError(f"{name} must be a whole number", [Detail(None, name, "must be a whole number")])
        given[name] = int(value)
    return Query(**given)
