"""Prometheus metrics. The operator reads some of them, so their names are fixed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from npuserve_runtime.server.core.asgi import Receive, Scope, Send
from npuserve_runtime.server.core.model import ServedModel
from npuserve_runtime.server.core.request_metrics import DURATION_BOUNDS
from npuserve_runtime.server.core.service import InferenceService

_LABELS = ("model", "version")
_BATCH_BOUNDS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_Readings = dict[str, tuple[str, Callable[[ServedModel], float]]]

_GAUGES: _Readings = {
    "requests_in_flight": (
        "Requests accepted and not yet answered, queued ones included.",
        lambda model: model.requests.in_flight,
    ),
    "queue_depth": ("Requests that wait for a device.", lambda model: model.batcher.queue_depth),
    "instances": ("Batches that can run at once.", lambda model: len(model.loaded.instances)),
}
_COUNTERS: _Readings = {
    "rows": ("Callers' rows computed.", lambda model: model.batcher.statistics.rows),
    "padded_rows": (
        "Rows added to fill buckets.",
        lambda model: model.batcher.statistics.padded_rows,
    ),
    "queue_seconds": (
        "Time that successful requests waited for a device.",
        lambda model: model.batcher.statistics.queue_seconds,
    ),
    "device_busy_seconds": (
        "Time spent in device calls, summed over the instances.",
        lambda model: model.batcher.busy_seconds,
    ),
}


class ServiceCollector(Collector):
    """Reads the counts of the service when it is scraped."""

    def __init__(self, service: InferenceService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        models = {(each.loaded.name, each.loaded.version): each for each in self._service.models}
        for kind, readings in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
            for name, (description, read) in readings.items():
                family = kind(f"npuserve_{name}", description, labels=_LABELS)
                for labels, model in models.items():
                    family.add_metric(labels, read(model))
                yield family

        requests = CounterMetricFamily(
            "npuserve_requests", "Inference requests answered.", labels=(*_LABELS, "outcome")
        )
        durations = HistogramMetricFamily(
            "npuserve_request_duration_seconds", "Time from arrival to answer.", labels=_LABELS
        )
        batch_sizes = HistogramMetricFamily(
            "npuserve_batch_size", "Callers' rows in each batch.", labels=_LABELS
        )
        for labels, model in models.items():
            for outcome, count in model.requests.outcomes.items():
                requests.add_metric((*labels, outcome), count)
            counts = list(accumulate(model.requests.duration_counts))
            durations.add_metric(labels, _buckets(DURATION_BOUNDS, counts), model.requests.seconds)
            batch_sizes.add_metric(labels, _batch_buckets(model), model.batcher.statistics.rows)
        yield from (requests, durations, batch_sizes)


def _buckets(bounds: Sequence[float], cumulative: Sequence[int]) -> list[tuple[str, int]]:
    return list(zip([*(str(float(bound)) for bound in bounds), "+Inf"], cumulative, strict=True))


def _batch_buckets(model: ServedModel) -> list[tuple[str, int]]:
    batches = list(model.batcher.statistics.batches.items())
    cumulative = [
        sum(timings.count for size, timings in batches if size <= bound)
        for bound in (*_BATCH_BOUNDS, float("inf"))
    ]
    return _buckets(_BATCH_BOUNDS, cumulative)


class MetricsApp:
    """`GET /metrics` as an ASGI application."""

    def __init__(self, service: InferenceService) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(ServiceCollector(service))
        ProcessCollector(registry=self._registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = scope["path"].rstrip("/") == "/metrics"
        body = generate_latest(self._registry) if found else b"This port serves /metrics.\n"
        headers = [
            (b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
        ]
        status = 200 if found else 404
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
