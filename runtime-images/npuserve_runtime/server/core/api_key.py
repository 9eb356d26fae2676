"""The key that callers must send, if the server was given one."""

import hmac
import os
from collections.abc import Mapping

from npuserve_runtime.contract.config import API_KEY_VARIABLE
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.protocol.errors import Unauthenticated


class ApiKey:
    def __init__(self) -> None:
        key = os.environ.get(API_KEY_VARIABLE)
        self.is_required = key is not None
        # A Secret made from a file often ends in a newline, which no header can carry.
        self._key = os.fsencode((key or "").strip())
        if self.is_required and not self._key:
            raise Failure(Reason.INVALID_API_KEY, f"the API key ({API_KEY_VARIABLE}) is empty")

    def authorize(self, headers: Mapping[bytes, bytes]) -> None:
        if not self.is_required:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        bearer = token.strip() if scheme.lower() == b"bearer" else b""
        for offered in bearer, headers.get(b"x-api-key", b""):
            if hmac.compare_digest(offered, self._key):
                return
        raise Unauthenticated("send a valid API key as 'Authorization: Bearer KEY' or 'x-api-key'")
