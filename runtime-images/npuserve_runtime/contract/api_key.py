"""The key that callers must send, if the pod was given one."""

import hmac
import os
from typing import Protocol

from npuserve_runtime.contract.config import API_KEY_VARIABLE
from npuserve_runtime.contract.failure import Failure, Reason

HOW_TO_SEND = "send a valid API key as 'Authorization: Bearer KEY' or 'x-api-key'"


class Headers(Protocol):
    def get(self, lower_case_name: bytes, default: bytes, /) -> bytes: ...


class KeyCheck:
    def __init__(self, key: str | None, source: str = API_KEY_VARIABLE) -> None:
        self.is_required = key is not None
        # A Secret made from a file often ends in a newline, which no header can carry.
        self._key = os.fsencode((key or "").strip())
        if self.is_required and not self._key:
            raise Failure(Reason.INVALID_API_KEY, f"the API key ({source}) is empty")

    def admits(self, headers: Headers) -> bool:
        if not self.is_required:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        bearer = token.strip() if scheme.lower() == b"bearer" else b""
        offered = bearer, headers.get(b"x-api-key", b"")
        return any(hmac.compare_digest(each, self._key) for each in offered)
