"""The usual request metrics, and those of tokens."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from npuserve_runtime import metrics
from npuserve_runtime.sidecar.admission import Admission
from npuserve_runtime.sidecar.stream import Answer


class SidecarMetrics(Collector):
    def __init__(self, model_name: str, admission: Admission) -> None:
        self._labels, self._admission = (model_name, ""), admission
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = metrics.ApplicationMetrics(model_name, self.registry)
        self.requests.in_flight.set_function(lambda: admission.requests)
        self._own(Gauge, metrics.QUEUE_DEPTH).set_function(lambda: admission.waiting)
        self._own(Gauge, metrics.IDLE_SECONDS).set_function(lambda: admission.idle_seconds)
        self._own(Gauge, metrics.INSTANCES).set(1)
        self._prompt = self._own(Counter, metrics.PROMPT_TOKENS)
        self._cached = self._own(Counter, metrics.CACHED_PROMPT_TOKENS)
        self._generated = self._own(Counter, metrics.GENERATED_TOKENS)
        metric = metrics.TIME_TO_FIRST_TOKEN
        first_token = metric.define(Histogram, self.registry, "stream", buckets=metric.bounds)
        # By whether the answer is a stream. If not, its first token comes with its last.
        self.first_token: dict[bool, Histogram] = {
            each: first_token.labels(*self._labels, str(each).lower()) for each in (True, False)
        }

    def _own(self, kind: type, metric: metrics.Metric) -> Any:
        return metric.define(kind, self.registry).labels(*self._labels)

    def collect(self) -> list[Metric]:
        metric = metrics.DEVICE_BUSY_SECONDS
        busy = CounterMetricFamily(metric.name, metric.description, labels=metrics.LABELS)
        busy.add_metric(self._labels, self._admission.busy_seconds)
        return [busy]

    def count_tokens(self, answer: Answer) -> None:
        self._prompt.inc(answer.prompt_tokens)
        self._cached.inc(answer.cached_tokens)
        self._generated.inc(answer.generated_tokens)
