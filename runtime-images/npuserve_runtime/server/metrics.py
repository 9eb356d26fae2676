"""The built-in runtime's metrics port."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from npuserve_runtime import metrics
from npuserve_runtime.contract.metrics import OUTCOME, OUTCOMES
from npuserve_runtime.server.core.asgi import Receive, Scope, Send
from npuserve_runtime.server.core.service import InferenceService, ServedModel

_PROMETHEUS = b"text/plain; version=0.0.4; charset=utf-8"
_Readings = dict[metrics.Metric, Callable[[ServedModel], float]]
_GAUGES: _Readings = {
    metrics.REQUESTS_IN_FLIGHT: lambda model: model.requests.in_flight,
    metrics.QUEUE_DEPTH: lambda model: model.engine.queue_depth,
    metrics.INSTANCES: lambda model: model.info.instance_count,
}
_COUNTERS: _Readings = {
    metrics.ROWS: lambda model: model.engine.statistics.rows,
    metrics.PADDED_ROWS: lambda model: model.engine.statistics.padded_rows,
    metrics.QUEUE_SECONDS: lambda model: model.engine.statistics.queue_seconds,
    metrics.DEVICE_BUSY_SECONDS: lambda model: model.engine.busy_seconds,
}


class ServiceCollector(Collector):
    """Reads the counts of the service when it is scraped."""

    def __init__(self, service: InferenceService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from collect_models({(m.info.name, m.info.version): m for m in self._service.models})


def collect_models(
    models: Mapping[tuple[str, ...], ServedModel], label_names: Sequence[str] = metrics.LABELS
) -> Iterator[Metric]:
    """The keys are the labels' values."""

    def family_of(kind: type[Any], metric: metrics.Metric, *more_labels: str) -> Any:
        return kind(metric.name, metric.description, labels=(*label_names, *more_labels))

    for kind, readings in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
        for metric, read in readings.items():
            family = family_of(kind, metric)
            for labels, model in models.items():
                family.add_metric(labels, read(model))
            yield family

    requests = family_of(CounterMetricFamily, metrics.REQUESTS, OUTCOME)
    durations = family_of(HistogramMetricFamily, metrics.REQUEST_DURATION)
    steps = family_of(HistogramMetricFamily, metrics.STEP_DURATION, "step")
    batch_sizes = family_of(HistogramMetricFamily, metrics.BATCH_SIZE)
    for labels, model in models.items():
        for outcome, count in model.requests.outcomes.items():
            requests.add_metric((*labels, outcome), count)
        durations.add_metric(labels, *_histogram(model.requests.durations))
        for step, seconds in model.requests.steps.items():
            steps.add_metric((*labels, str(step)), *_histogram(seconds))
        batch_sizes.add_metric(labels, _batch_buckets(model), model.engine.statistics.rows)
    yield from (requests, durations, steps, batch_sizes)
    if counts := [model.requests for model in models.values()]:
        since = time.monotonic() - max(each.answered_at for each in counts)
        idle = 0 if any(each.in_flight for each in counts) else since
        metric = metrics.IDLE_SECONDS
        yield GaugeMetricFamily(metric.name, metric.description, idle)


def collect_totals(counts: Sequence[metrics.RequestCounts]) -> Iterator[Metric]:
    """Only what the operator reads, summed over several models."""
    metric = metrics.REQUESTS_IN_FLIGHT
    yield GaugeMetricFamily(metric.name, metric.description, sum(e.in_flight for e in counts))
    metric = metrics.REQUESTS
    requests = CounterMetricFamily(metric.name, metric.description, labels=[OUTCOME])
    for outcome in OUTCOMES:
        requests.add_metric([outcome], sum(each.outcomes[outcome] for each in counts))
    yield requests
    metric, totals = metrics.REQUEST_DURATION, [each.durations.totals() for each in counts]
    cumulative = [sum(each[i] for each, _ in totals) for i in range(len(metric.bounds) + 1)]
    buckets, seconds = _buckets(metric, cumulative), sum(seconds for _, seconds in totals)
    yield HistogramMetricFamily(metric.name, metric.description, buckets, seconds)


def _buckets(metric: metrics.Metric, cumulative: Iterable[int]) -> list[tuple[str, int]]:
    bounds = [*(str(float(bound)) for bound in metric.bounds), "+Inf"]
    return list(zip(bounds, cumulative, strict=True))


def _histogram(durations: metrics.Durations) -> tuple[list[tuple[str, int]], float]:
    cumulative, seconds = durations.totals()
    return _buckets(metrics.REQUEST_DURATION, cumulative), seconds


def _batch_buckets(model: ServedModel) -> list[tuple[str, int]]:
    batches = list(model.engine.statistics.batches.items())
    cumulative = [
        sum(timings.count for size, timings in batches if size <= bound)
        for bound in (*metrics.BATCH_SIZE.bounds, float("inf"))
    ]
    return _buckets(metrics.BATCH_SIZE, cumulative)


class MetricsApp:
    """`GET /metrics` as an ASGI application."""

    def __init__(self, service: InferenceService) -> None:
        self.service = service
        self._registry = CollectorRegistry()
        self._registry.register(ServiceCollector(service))
        ProcessCollector(registry=self._registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = scope["path"].rstrip("/") == "/metrics"
        body = generate_latest(self._registry) if found else b"This port serves /metrics.\n"
        await send_page(send, 200 if found else 404, body)


async def send_page(send: Send, status: int, body: bytes, kind: bytes = _PROMETHEUS) -> None:
    headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
