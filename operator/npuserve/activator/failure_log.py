"""Logs the requests that fail in the activator, under the ids that their callers got."""

import logging

from npuserve.activator.messages import Route
from npuserve_runtime.logs import RateLimit

_log = logging.getLogger(__name__)


class FailureLog:
    """Logs at a bounded rate. The metrics count every refusal."""

    def __init__(self, route: Route) -> None:
        self._model = f"{route.namespace}/{route.name}"
        self._limit = RateLimit()

    def write(self, request_id: str, status: int | str, cause: str) -> None:
        if (note := self._limit.admit()) is not None:
            fields = {"model": self._model, "request_id": request_id, "status": status}
            _log.warning("A request failed: %s%s", cause, note, extra=fields)
