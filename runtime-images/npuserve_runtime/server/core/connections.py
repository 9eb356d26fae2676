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


class Connection(Protocol):
    def has_request(self) -> bool: ...

    def abort(self) -> None: ...


class Connections:
    """Of all ports together."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: OrderedDict[Connection, None] = OrderedDict()
        self._log_limit = RateLimit()
        # Fewer than the connections, so that a probe's connection always has one to replace.
        self.max_requests = limit * 4 // 5
        self.requests: set[object] = set()

    def add(self, connection: Connection) -> None:
        """Past the limit, the oldest connection that has no request gives way."""
        self._open[connection] = None
        if len(self._open) <= self._limit:
            return
        while (oldest := next(iter(self._open))).has_request():
            self._open.move_to_end(oldest)
        del self._open[oldest]
        oldest.abort()
        if (note := self._log_limit.admit()) is not None:
            text = "closed an idle connection, at the limit of %d connections (%s)%s"
            _log.warning(text, self._limit, LIMIT_VARIABLE, note)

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
