"""The router's own metrics."""

import contextlib

from prometheus_client import Counter, Gauge

_LABELS = ("namespace", "inference_model")
_CAUSES = ("full", "timeout", "unreachable", "overloaded")

_REQUESTS = Counter("npuserve_router_requests", "Requests and gRPC calls that came.", _LABELS)
_REFUSALS = Counter(
    "npuserve_router_refusals", "Requests that got the router's 503.", (*_LABELS, "cause")
)
_RETRIES = Counter(
    "npuserve_router_retries", "Further tries of requests that had not run.", _LABELS
)
_QUEUED = Gauge("npuserve_router_queued_requests", "Requests that wait for a replica.", _LABELS)
_REPLICAS = Gauge("npuserve_router_replicas", "Replicas that are in rotation.", _LABELS)


class ModelMetrics:
    def __init__(self, namespace: str, name: str) -> None:
        self._labels = labels = (namespace, name)
        self.requests, self.retries = _REQUESTS.labels(*labels), _RETRIES.labels(*labels)
        self.queued, self.replicas = _QUEUED.labels(*labels), _REPLICAS.labels(*labels)
        self.refusals = {cause: _REFUSALS.labels(*labels, cause) for cause in _CAUSES}

    def remove(self) -> None:
        with contextlib.suppress(KeyError):
            for metric in (_REQUESTS, _RETRIES, _QUEUED, _REPLICAS):
                metric.remove(*self._labels)
            for cause in _CAUSES:
                _REFUSALS.remove(*self._labels, cause)
