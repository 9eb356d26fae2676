"""Refuses a request that lacks the server's API key."""

from npuserve_runtime.contract.api_key import HOW_TO_SEND, KeyCheck
from npuserve_runtime.protocol.errors import Unauthenticated
from npuserve_runtime.server.core.asgi import Headers


class ApiKey(KeyCheck):
    def require(self, headers: Headers) -> None:
        if not self.admits(headers):
            raise Unauthenticated(HOW_TO_SEND)
