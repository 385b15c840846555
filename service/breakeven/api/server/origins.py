"""Keep web pages away from a server that has no key.

A page in the operator's browser can post to loopback (cross-site request forgery), so `Origin` is checked. It can also
point its own name at loopback and then read the replies (DNS rebinding), so `Host` is checked.
"""

import re
from functools import lru_cache
from ipaddress import ip_address

from breakeven.api.responses import ForbiddenError
from breakeven.api.settings import Settings

_AUTHORITY = re.compile(r"(?:\[(?P<address>[^\]]*)\]|(?P<name>[^:]*))(?::[0-9]*)?")
# Nobody can register these, so no site on the internet has one.
_LOOPBACK = re.compile(r"(.*\.)?localhost|")
_PRIVATE = re.compile(r"[^.]+|.*\.(local|internal|svc)")


class OriginGuard:
    """Refuses requests from foreign hosts and other sites' pages, on a server that has no key."""

    def __init__(self, settings: Settings) -> None:
        self._allowed = {_name_in(host) for host in ",".join((settings.host, *settings.allow_host)).split(",")}
        self._networked = settings.allow_unauthenticated
        self.check = lru_cache(64)(self._refuse_other_sites)

    def _refuse_other_sites(self, host_header: bytes, origin_header: bytes | None) -> None:
        host = host_header.decode("latin-1").lower()
        name = _name_in(host)
        if not (name in self._allowed or _is_local(name) or (self._networked and _PRIVATE.fullmatch(name))):
            raise ForbiddenError(
                "this server has no key, and the request's Host is not one of its names; give it a key, or start it "
                "with --allow-host NAME"
            )
        if origin_header is None:
            return
        origin = origin_header.decode("latin-1").lower().partition("://")[2]
        # Another port of this machine is another site.
        if not origin or (origin != host and (_is_local(name := _name_in(origin)) or name not in self._allowed)):
            raise ForbiddenError(
                "this server has no key, so a page of another site may not call it; give it a key, or start it with "
                "--allow-host NAME for that site"
            )


def _name_in(authority: str) -> str:
    """The host name in a `host:port` authority, in lower case.

    >>> [_name_in(text) for text in ("Scoring.example.:443", "[::1]:8000", "::1")]
    ['scoring.example', '::1', '::1']
    """
    match = _AUTHORITY.fullmatch(authority)
    return (match["address"] or match["name"] or "" if match else authority).lower().removesuffix(".")


def _is_local(name: str) -> bool:
    """Whether a host is localhost or any IP address. Unlike a name, an address cannot be pointed somewhere else."""
    try:
        ip_address(name)
    except ValueError:
        return _LOOPBACK.fullmatch(name) is not None
    return True
