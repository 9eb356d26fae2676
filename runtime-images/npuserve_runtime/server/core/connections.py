"""Bounds connections and unanswered requests, which take memory even when they have no body."""

import logging
from collections import OrderedDict
from typing import Protocol

from npuserve_runtime.batching.request import QUEUE_FULL
from npuserve_runtime.logs import RateLimit
from npuserve_runtime.protocol.errors import Unavailable

_log = logging.getLogger(__name__)

LIMIT_VARIABLE = "NPUSERVE_MAX_CONNECTIONS"
DEFAULT_LIMIT = 5000
# The key by which an ASGI scope tells its connection that the request was admitted.
ADMITTED = "npuserve.admitted"


class Connection(Protocol):
    def has_admitted_request(self) -> bool: ...

    def has_unsent_reply(self) -> bool: ...

    def abort(self) -> None: ...


class Connections:
    """Of all ports together."""

    def __init__(self, limit: int = DEFAULT_LIMIT) -> None:
        self.set_limit(limit)
        self._open: OrderedDict[Connection, None] = OrderedDict()
        self.mark_used = self._open.move_to_end
        self._log_limit = RateLimit()
        self.requests: set[object] = set()

    def set_limit(self, limit: int) -> None:
        self._limit = limit
        # Fewer than the connections, so that a probe's connection always has one to replace.
        self.max_requests = limit * 4 // 5

    def add(self, connection: Connection) -> None:
        """At the limit, another connection gives way."""
        if len(self._open) >= self._limit and (other := self._least_needed()):
            del self._open[other]
            other.abort()
            if (note := self._log_limit.admit()) is not None:
                text = "closed a connection, at the limit of %d connections (%s)%s"
                _log.warning(text, self._limit, LIMIT_VARIABLE, note)
        self._open[connection] = None

    def discard(self, connection: Connection) -> None:
        self._open.pop(connection, None)

    def try_to_admit(self, request: object) -> bool:
        """An admitted request counts until it is discarded from `requests`."""
        if has_room := len(self.requests) < self.max_requests:
            self.requests.add(request)
        return has_room

    def admit(self, request: object) -> None:
        if not self.try_to_admit(request):
            raise Unavailable(
                f"{QUEUE_FULL}: the server is at its limit of {self.max_requests} unanswered "
                f"requests and open streams ({LIMIT_VARIABLE})"
            )

    def _least_needed(self) -> Connection | None:
        """An unsent reply is only a reason to look further, since any caller can leave one."""
        sending = None
        for _ in range(len(self._open)):
            # One that is passed over goes to the back, so that the next search is short.
            self._open.move_to_end(connection := next(iter(self._open)))
            if not connection.has_admitted_request():
                if not connection.has_unsent_reply():
                    return connection
                sending = sending or connection
        return sending
