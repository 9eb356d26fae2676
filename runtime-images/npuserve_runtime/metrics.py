"""The built-in runtime's request metrics, for servers that run a user's own application."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
# Ray Serve answers 408 when the server ran out of time, which is not the caller's mistake.
_TIMED_OUT = 408
# nginx's status for a request that was never answered, so that it counts against the caller.
CALLER_LEFT = 499


class Traffic:
    def __init__(self, model_name: str, registry: CollectorRegistry | None) -> None:
        requests = Counter(
            "npuserve_requests", "Requests answered.", ["model", "outcome"], registry=registry
        )
        self._successes = requests.labels(model_name, "success")
        self._client_errors = requests.labels(model_name, "client_error")
        self._server_errors = requests.labels(model_name, "server_error")
        self._duration = Histogram(
            "npuserve_request_duration_seconds",
            "Time from a request's arrival to its answer.",
            ["model"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        ).labels(model_name)
        self.in_flight = Gauge(
            "npuserve_requests_in_flight",
            "Requests accepted and not yet answered, queued ones included.",
            ["model"],
            registry=registry,
            multiprocess_mode="livesum",
        ).labels(model_name)

    def record(self, status: int, seconds: float) -> None:
        if status >= 500 or status == _TIMED_OUT:
            self._server_errors.inc()
        elif status >= 400:
            self._client_errors.inc()
        else:
            self._successes.inc()
        self._duration.observe(seconds)
