"""Reads request metrics straight from models' pods."""

import asyncio
import contextlib
import math
import time
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from npuserve.api.autoscaling import LoadMetrics
from npuserve.api.model import InferenceModel
from npuserve.controller.activation.routes import host_and_port
from npuserve.controller.load import Counts, LoadMeter
from npuserve.plan.observed import Pod, Reading, Traffic
from npuserve.render.revision import Workload
from npuserve.render.runtimes.base import Metrics, Series
from npuserve_runtime.contract.durations import parse_duration

_TIMEOUT = aiohttp.ClientTimeout(total=3)
# The pod is a tenant's, and may send anything.
_MAX_BYTES = 4 << 20
_FRESH_SECONDS = 1
# Slower pods are read in the background, so that they hold up no other model.
_WAIT_SECONDS = 0.25


@dataclass(frozen=True)
class PodMetrics:
    traffic: Traffic
    # None if the pod exports no gauge of its load.
    counts: Counts | None


class Scraper:
    """Reads one model's pods."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        # By pod uid.
        self.readings: dict[str, Reading] = {}
        self.meter = LoadMeter()
        self._first: dict[str, Traffic] = {}
        self._canary_started_at: datetime | None = None
        self._started_at = -math.inf
        self._task: asyncio.Task[None] | None = None

    async def refresh(
        self, model: InferenceModel, workloads: list[Workload], pods: list[Pod]
    ) -> None:
        if self._canary_started_at != model.status.rollout.canary_started_at:
            self._canary_started_at = model.status.rollout.canary_started_at
            self._first, self.readings = {}, {}
        is_reading = self._task is not None and not self._task.done()
        if is_reading or time.monotonic() - self._started_at < _FRESH_SECONDS:
            return
        self._started_at = time.monotonic()
        self._task = asyncio.create_task(self._read_all(model, workloads, pods))
        await asyncio.wait([self._task], timeout=_WAIT_SECONDS)

    async def _read_all(
        self, model: InferenceModel, workloads: list[Workload], pods: list[Pod]
    ) -> None:
        by_name = {workload.name: workload for workload in workloads}
        pods = [pod for pod in pods if pod.parent in by_name and pod.ready_since]
        policy = model.spec.autoscaling
        named = policy.metrics if policy else None
        reads = (_read(self._session, by_name[pod.parent], pod, named) for pod in pods)
        answers = list(zip(pods, await asyncio.gather(*reads), strict=True))

        self._first = {pod.uid: self._first[pod.uid] for pod in pods if pod.uid in self._first}
        self.readings = {pod.uid: self._reading(pod, answer) for pod, answer in answers if answer}
        if policy:
            counts = {
                pod.uid: answer.counts if answer else None
                for pod, answer in answers
                # A pod that is stopping may well not answer.
                if answer or not pod.deletion_timestamp
            }
            keep = timedelta(seconds=parse_duration(policy.scale_down_after))
            self.meter.record(counts, datetime.now(UTC), keep)

    def _reading(self, pod: Pod, answer: PodMetrics) -> Reading:
        total = answer.traffic
        first = self._first.setdefault(pod.uid, total)
        growth = [now - then for now, then in zip(astuple(total), astuple(first), strict=True)]
        # Counters fall only when the server has restarted.
        return Reading(total, recent=total if min(growth) < 0 else Traffic(*growth))


async def _read(
    session: aiohttp.ClientSession, workload: Workload, pod: Pod, named: LoadMetrics | None
) -> PodMetrics | None:
    if not (workload.metrics and workload.metrics_port and pod.ip):
        return None
    address = host_and_port(pod.ip, workload.metrics_port)
    url = f"http://{address}/{workload.metrics.path.lstrip('/')}"
    with contextlib.suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with session.get(
            url, timeout=_TIMEOUT, allow_redirects=False, raise_for_status=True
        ) as response:
            text = bytearray()
            async for chunk in response.content.iter_any():
                text += chunk
                if len(text) > _MAX_BYTES:
                    return None
        return parse_metrics(text.decode(), workload.metrics, named)
    return None


def parse_metrics(text: str, metrics: Metrics, named: LoadMetrics | None = None) -> PodMetrics:
    """The named metrics tell the load if the pod has them. A fallback's runtime may not."""
    figures = (metrics.successes, metrics.errors, metrics.duration_seconds, metrics.duration_count)
    names = [series.name for figure in (*figures, metrics.in_flight) for series in figure]
    prefixes = (*names, *(named.to_json().values() if named else ()))
    # Without its TYPE line, the parser leaves a counter's name as the server wrote it.
    lines = "\n".join(line for line in text.splitlines() if line.startswith(prefixes))
    samples = [s for family in text_string_to_metric_families(lines) for s in family.samples]

    def total(figure: list[Series]) -> float | None:
        values = [
            sample.value * series.scale
            for series in figure
            for sample in samples
            if sample.name == series.name
            and series.labels.items() <= sample.labels.items()
            and math.isfinite(sample.value)
        ]
        return sum(values) if values else None

    traffic = Traffic(*(total(figure) or 0 for figure in figures))
    if named and (in_flight := total([Series(name=named.in_flight)])) is not None:
        requests = total([Series(name=named.requests)]) if named.requests else 0
        return PodMetrics(traffic, None if requests is None else Counts(in_flight, requests, 0))
    if (in_flight := total(metrics.in_flight)) is None:
        return PodMetrics(traffic, None)
    # Some runtimes time every request, and others only the successes.
    answered = max(traffic.duration_count, traffic.successes + traffic.errors)
    return PodMetrics(traffic, Counts(in_flight, answered, traffic.duration_seconds))
