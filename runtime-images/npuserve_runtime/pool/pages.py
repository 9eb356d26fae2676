"""The pool's own two ports: health, metrics, and the report that the operator follows."""

import asyncio
import time
from collections.abc import Iterable, Iterator

import orjson
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npuserve_runtime import metrics
from npuserve_runtime.contract import health
from npuserve_runtime.contract.pool import LOAD_PATH, MEMBER_LABEL, REPORT_PATH
from npuserve_runtime.fetcher.store import POLL_SECONDS
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.members import Members
from npuserve_runtime.server.core.asgi import Receive, Scope, Send
from npuserve_runtime.server.core.service import ServedModel
from npuserve_runtime.server.metrics import collect_models, collect_totals, send_page

_HEARTBEAT_SECONDS = 3
# The operator needs only one. Past this, the oldest is ended.
_MOST_FOLLOWERS = 8
_NO_MODEL = {"error": "this port is the pool's own; call a member through its own Service"}
_JSON = b"application/json"


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


class Pages:
    def __init__(self, host: Host, members: Members) -> None:
        self.service, self._host, self._members = host.service, host, members
        self._process = ProcessCollector(registry=None)
        self._followers: list[asyncio.Event] = []
        self._line = b""

    def end_feeds(self) -> None:
        for follower in self._followers:
            follower.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, members = scope["path"].rstrip("/"), self._members
        is_ready = members.is_ready and not members.is_draining
        if path == REPORT_PATH:
            await self._feed(receive, send)
        elif path == "/metrics":
            # Only the reading needs the loop. Writing out a hundred members takes far longer.
            page = await asyncio.to_thread(generate_latest, _Collected(self._all_metrics()))
            await send_page(send, 200, page)
        elif path == LOAD_PATH:
            counts = [m.requests for _, each in members.revisions() for m in each.loader.models]
            await send_page(send, 200, generate_latest(_Collected(collect_totals(counts))))
        elif path == "/v2/health/live":
            await send_page(send, 200, orjson.dumps(health.live(True)), _JSON)
        elif path == "/v2/health/ready":
            body = orjson.dumps(health.ready(is_ready))
            await send_page(send, 200 if is_ready else 400, body, _JSON)
        else:
            await send_page(send, 404, orjson.dumps(_NO_MODEL), _JSON)

    async def _feed(self, receive: Receive, send: Send) -> None:
        """A line of JSON for each change, as `npuserve.feed` reads it."""
        is_over = asyncio.Event()

        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            is_over.set()

        if len(self._followers) >= _MOST_FOLLOWERS:
            self._followers[0].set()
        self._followers.append(is_over)
        watching = asyncio.create_task(until_disconnected())
        sent, sent_at = b"", 0.0
        try:
            await send({"type": "http.response.start", "status": 200, "headers": []})
            while not is_over.is_set():
                line, now = self._report_line(), time.monotonic()
                if line != sent or now - sent_at > _HEARTBEAT_SECONDS:
                    body = b"\n" if line == sent else line
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    sent, sent_at = line, now
                await asyncio.sleep(POLL_SECONDS)
            await send({"type": "http.response.body", "body": b""})
        finally:
            watching.cancel()
            self._followers.remove(is_over)

    def _report_line(self) -> bytes:
        if self._host.has_news or any(each.entry.lookups for each in self._members):
            self._host.has_news = False
            self._line = self._members.report().model_dump_json().encode() + b"\n"
        return self._line

    def _all_metrics(self) -> Iterator[Metric]:
        residency = self._host.residency
        members = {each.entry.name: each for each in self._members}
        models: dict[tuple[str, ...], ServedModel] = {
            (name, model.info.name, model.info.version): model
            for name, member in members.items()
            for model in member.service.models
        }
        yield from collect_models(models, (MEMBER_LABEL, *metrics.LABELS))
        loaded = _family(GaugeMetricFamily, metrics.POOL_LOADED, MEMBER_LABEL)
        sizes = _family(GaugeMetricFamily, metrics.POOL_MEMBER_BYTES, MEMBER_LABEL)
        loads = _family(CounterMetricFamily, metrics.POOL_LOADS, MEMBER_LABEL)
        for name, member in members.items():
            if member.active:
                loader = member.active.loader
                loaded.add_metric([name], loader.loaded_at is not None)
                sizes.add_metric([name], loader.size)
                loads.add_metric([name], loader.loads)
        unloads = _family(CounterMetricFamily, metrics.POOL_UNLOADS, "cause")
        for cause, count in residency.unloads.items():
            unloads.add_metric([cause], count)
        memory = _family(GaugeMetricFamily, metrics.POOL_BYTES)
        memory.add_metric([], residency.memory)
        yield from (loaded, sizes, loads, unloads, memory, *self._process.collect())


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily], metric: metrics.Metric, *labels: str
) -> GaugeMetricFamily | CounterMetricFamily:
    return kind(metric.name, metric.description, labels=labels)
