"""API key authentication. A path that is not listed needs a full key, so a new route starts closed."""

import binascii
import re
from contextlib import suppress
from hmac import compare_digest

from breakeven.api.responses import ForbiddenError, UnauthorizedError
from breakeven.api.settings import Settings

# /docs and its files hold no data: the page fetches /openapi.json, which needs a key.
_NO_KEY_PATHS = re.compile(r"(/v2)?/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready|/docs(/.*)?")
_PREDICT_KEY_PATHS = re.compile(r"/predict|/models(/[^/]+(/predict)?)?|/v2(/.*)?|/openapi\.json|/prometheus")


def needs_no_key(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") and _NO_KEY_PATHS.fullmatch(path) is not None


def accepts_predict_key(path: str) -> bool:
    return _PREDICT_KEY_PATHS.fullmatch(path) is not None


class ApiKeyGuard:
    def __init__(self, settings: Settings) -> None:
        self._keys = [(key.encode(), key in settings.api_keys) for key in settings.api_keys + settings.predict_keys]

    def check(self, method: str, path: str, authorization: bytes) -> None:
        """Raise unless the Authorization header holds a key that may use this route, or the route needs none."""
        scheme, _, offered = authorization.partition(b" ")
        if scheme != b"Bearer":
            offered = _key_in_credentials(method, scheme.lower(), offered)
        full = None
        # Every key is tried, and each comparison takes a time that depends only on the length of what was offered.
        for key, is_full in self._keys:
            if compare_digest(key, offered):
                full = is_full
        if full or (full is False and accepts_predict_key(path)) or needs_no_key(method, path):
            return
        if full is None:
            raise UnauthorizedError("this route needs a valid API key, sent as `Authorization: Bearer KEY`")
        raise ForbiddenError("this key may only predict; this route needs one of BREAKEVEN_API_KEYS")


def _key_in_credentials(method: str, scheme: bytes, credentials: bytes) -> bytes:
    """Extract the key from a Bearer token or, for GET and HEAD only, a Basic password. Otherwise it is empty."""
    if scheme == b"bearer":
        return credentials
    # A browser sends a password again by itself, even for another site's form, so one is good only for reading.
    if scheme == b"basic" and method in ("GET", "HEAD"):
        with suppress(binascii.Error):
            return binascii.a2b_base64(credentials).partition(b":")[2]
    return b""
