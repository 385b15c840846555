"""Which key each path needs. A path that is not listed needs a full key, so a new route starts closed."""

import binascii
import re
from hmac import compare_digest

from breakeven.api.responses import ForbiddenError, UnauthorizedError
from breakeven.api.settings import Settings

# /docs and its files hold no data: the page fetches /openapi.json, which needs a key.
_OPEN = re.compile(r"(/v2)?/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready|/docs(/.*)?")
_ANY_KEY = re.compile(r"/predict|/models(/[^/]+(/predict)?)?|/v2(/.*)?|/openapi\.json|/prometheus")


def is_open(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") and _OPEN.fullmatch(path) is not None


def takes_any_key(path: str) -> bool:
    return _ANY_KEY.fullmatch(path) is not None


class Access:
    def __init__(self, settings: Settings) -> None:
        self._keys = [(key.encode(), key in settings.api_keys) for key in settings.api_keys + settings.predict_keys]

    def check(self, method: str, path: str, authorization: bytes) -> None:
        scheme, _, offered = authorization.partition(b" ")
        if scheme != b"Bearer":
            offered = _offered(method, scheme.lower(), offered)
        full = None
        # Every key is tried, and each comparison takes a time that depends only on the length of what was offered.
        for key, is_full in self._keys:
            if compare_digest(key, offered):
                full = is_full
        if full or (full is False and takes_any_key(path)) or is_open(method, path):
            return
        if full is None:
            raise UnauthorizedError("this route needs a valid API key, sent as `Authorization: Bearer KEY`")
        raise ForbiddenError("this key may only predict; this route needs one of BREAKEVEN_API_KEYS")


def _offered(method: str, scheme: bytes, credentials: bytes) -> bytes:
    if scheme == b"bearer":
        return credentials
    # A browser sends a password again by itself, even for another site's form, so one is good only for reading.
    if scheme == b"basic" and method in ("GET", "HEAD"):
        try:
            return binascii.a2b_base64(credentials).partition(b":")[2]
        except binascii.Error:
            pass
    return b""
