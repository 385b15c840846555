"""Receive and decompress a request's body, within the limits on size."""

import zlib
from contextlib import suppress
from io import BytesIO

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from breakeven.api.server.limits import Budget
from breakeven.errors import InputError, TooLargeError

# Bodies this small are not charged to the budget, since the limit on connections already bounds their total.
_UNCOUNTED_BYTES = 16_384
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def receive_body(receive: Receive, declared: int, limit: int, budget: Budget) -> bytes:
    """Read the whole body. Bytes are charged to `budget` as they arrive, not when they are declared."""
    body = BytesIO()
    while declared <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        part: bytes = message.get("body", b"")
        size = body.tell() + len(part)
        if size > limit:
            break
        if size > _UNCOUNTED_BYTES:
            budget.take(len(part))
        body.write(part)
        if not message.get("more_body"):
            return body.getvalue()
    raise body_too_large(limit)


def decompressed(body: bytes, encoding: bytes | None, limit: int) -> bytes | None:
    """The body with its Content-Encoding undone, or None if that is longer than `limit` bytes."""
    if encoding is None or len(body) > limit or (encoding := encoding.lower()) == b"identity":
        return body if len(body) <= limit else None
    if encoding not in (b"gzip", b"x-gzip", b"deflate"):
        raise InputError("a compressed body's Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        content = stream.decompress(body, limit + 1)
        if len(content) > limit:
            return None
        if stream.eof and not stream.unused_data:
            return content
    raise InputError("the body is not one whole compressed stream, as its Content-Encoding says")


def body_too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"a body may be at most {limit:,} bytes, uncompressed; send several smaller requests")
