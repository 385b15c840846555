"""`Idempotency-Key`: a request that is sent again gets the answer that it got the first time."""

import re
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from breakeven.errors import Detail, InputError
from breakeven.log.storage.entries import Answer, Entry, first_id_at
from breakeven.log.storage.keys import unquote_key
from breakeven.model.reasons import ReasonRequest

HEADER, LONGEST_KEY = "Idempotency-Key", 255

_KEY = re.compile(f"[ -~]{{1,{LONGEST_KEY}}}")


class Key(NamedTuple):
    """A request's idempotency key. `options` encodes all that shapes its reply besides its body."""

    text: str
    options: bytes

    def answer(self, model: str, body: bytes, entries: list[Entry], reply: bytes) -> Answer:
        """Build the record to store for this key. `body` is decompressed, since gzip puts the time in its output."""
        first_id = entries[0].decision_id if entries else first_id_at(time.time())
        return Answer(model, self.text, self.digest(body), first_id, reply)

    def digest(self, body: bytes) -> bytes:
        """Hash the request's options and body, to tell a retry from another request with the same key."""
        digest = sha256(self.options)
        digest.update(body)
        return digest.digest()


def stored_reply(request_digest: bytes, stored: Answer) -> bytes:
    """Return the stored reply, or refuse if it was given to a different request or has been erased."""
    if not stored.request_digest:
        raise _header_error(
            "belongs to a request that was answered, and of which a case has since been erased; do not send it again"
        )
    if request_digest != stored.request_digest:
        raise _header_error("was first used with another body, query or Accept; give each request a key of its own")
    return stored.body


def read_key(
    header: Mapping[bytes, bytes],
    version: int | None,
    reasons: ReasonRequest | None,
    reply_format: bytes,
    *,
    logged: bool,
) -> Key | None:
    """Read and check the Idempotency-Key, if any. The options go into stored digests, and so into the log's format."""
    if (text := header.get(b"idempotency-key")) is None:
        return None
    if not logged:
        raise _header_error("needs the decision log, which stores the answers; start the server with --log PATH_OR_URL")
    if not _KEY.fullmatch(key := unquote_key(text.decode("latin-1"))):
        raise _header_error(f"must be 1 to {LONGEST_KEY} printable ASCII characters, such as a UUID")
    return Key(key, b"%d %d %d %s\n" % (version or 0, *(reasons or (0, False)), reply_format))


def _header_error(message: str) -> InputError:
    return InputError(f"the header {HEADER} {message}", [Detail(None, HEADER, message)])
