"""Lets the pages of other origins call the server from a browser, if it was told to."""

import re
from collections.abc import Sequence

from npuserve_runtime.contract.api_key import Headers

ORIGINS_VARIABLE = "NPUSERVE_CORS_ORIGINS"

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._\[\]:-]+")
_ALLOW_ORIGIN = b"access-control-allow-origin"
_PREFLIGHT_SECONDS = b"7200"


def parse_origins(text: str) -> frozenset[bytes]:
    """As browsers write them, which is in lower case and with no slash at the end."""
    origins = [each.removesuffix("/") for each in text.lower().replace(",", " ").split()]
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise ValueError(f"{origin!r} is not an origin; write https://app.example.com, or *")
    return frozenset(origin.encode() for origin in origins)


class Cors:
    def __init__(self, origins: frozenset[bytes]) -> None:
        self._origins = origins

    def is_preflight(self, method: str, headers: Headers) -> bool:
        """A browser sends it without the API key."""
        is_asking = method == "OPTIONS" and headers.get(b"access-control-request-method", b"")
        return bool(is_asking and self._origins)

    def reply_headers(
        self, method: str, headers: Headers, present: Sequence[tuple[bytes, bytes]] = ()
    ) -> list[tuple[bytes, bytes]]:
        """Cookies are never allowed, so a page can send only the key that it was given."""
        # A browser refuses a reply that allows an origin twice, so a handler's own choice stands.
        if not self._origins or any(name == _ALLOW_ORIGIN for name, _ in present):
            return []
        origin = b"*" if b"*" in self._origins else headers.get(b"origin", b"")
        added = [(b"vary", b"origin")]
        if origin not in self._origins:
            return added
        added.append((_ALLOW_ORIGIN, origin))
        if not self.is_preflight(method, headers):
            return [*added, (b"access-control-expose-headers", b"*")]
        return [
            *added,
            (b"access-control-allow-methods", b"*"),
            # The wildcard does not cover this one.
            (b"access-control-allow-headers", b"*, authorization"),
            (b"access-control-max-age", _PREFLIGHT_SECONDS),
        ]
