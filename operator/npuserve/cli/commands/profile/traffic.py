"""Sends requests to a local model, and times each one's stages."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from npuserve.cli.local import samples
from npuserve.cli.local.model import explaining_refusals
from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import RequestContext
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.engines.base import Engine
from npuserve_runtime.engines.handler_route import HandlerRoute
from npuserve_runtime.engines.pipeline.context import Span
from npuserve_runtime.engines.pipeline.engine import PipelineRequest
from npuserve_runtime.models.rows.comparison import mixed
from npuserve_runtime.sdk.handler import Request

_T = TypeVar("_T")


@dataclass(frozen=True)
class TrafficSpec:
    """What the requests hold: a raw body, or rows of samples."""

    inputs: Path | None
    body: Path | None
    rows: int


@dataclass(frozen=True)
class Timing:
    """One request. Times are seconds on `time.monotonic`."""

    # Which of the clients sent it. Each waits for its answer before it sends again.
    client: int
    arrived: float
    answered: float
    spans: list[Span]

    @property
    def latency(self) -> float:
        return self.answered - self.arrived


class Clients:
    def __init__(self, engine: Engine, traffic: TrafficSpec) -> None:
        self._engine = engine
        self._body = traffic.body.read_bytes() if traffic.body else None
        self._requests = itertools.cycle([] if traffic.body else _requests(engine, traffic))

    async def run(self, count: int, requests: int = 0, seconds: float = 0) -> list[Timing]:
        """`count` clients send for at least `seconds`, and at least `requests` in all."""
        timings: list[Timing] = []
        sent, deadline = itertools.count(), time.monotonic() + seconds

        async def client(number: int) -> None:
            while next(sent) < max(count, requests) or time.monotonic() < deadline:
                arrived, spans = time.monotonic(), list[Span]()
                await self._send(spans)
                timings.append(Timing(number, arrived, time.monotonic(), spans))

        with explaining_refusals(self._engine.info.name):
            await asyncio.gather(*map(client, range(count)))
        return timings

    async def _send(self, spans: list[Span]) -> None:
        if self._body is None:
            await self._infer(next(self._requests), spans)
            return
        route, request = self._engine.routes.get("/"), Request(self._body)
        if not isinstance(route, HandlerRoute):
            raise CommandError("--body needs a handler with preprocess; use --inputs")
        inputs = await _in_thread("preprocess", spans, route.processing.preprocess, request)
        outputs = await self._infer(inputs, spans)
        await _in_thread("postprocess", spans, route.processing.postprocess, outputs, request)

    async def _infer(self, inputs: Arrays, spans: list[Span]) -> Arrays:
        request = self._engine.submit(inputs, RequestContext())
        outputs = await request.outputs
        if isinstance(request, PipelineRequest):
            spans += request.context.spans
        elif run := request.execution:
            info = self._engine.info
            times = (request.arrived, run.started, run.finished)
            spans.append(Span(info.name, info.placement, *times, run.rows, run.padding))
        return outputs


async def _in_thread(name: str, spans: list[Span], step: Callable[..., _T], *arguments: Any) -> _T:
    queued = time.monotonic()

    def timed() -> _T:
        started = time.monotonic()
        result = step(*arguments)
        spans.append(Span(name, "cpu (thread)", queued, started, time.monotonic()))
        return result

    return await asyncio.to_thread(timed)


def _requests(engine: Engine, traffic: TrafficSpec) -> Iterator[Arrays]:
    rows = samples.read_inputs(traffic.inputs, engine.info.signature, engine.info.policy.lengths)
    if traffic.rows == 1:
        return iter(rows)
    if not engine.info.signature.batched:
        raise CommandError("the model has no batch dimension, so --rows must be 1")
    return (
        mixed(rows, tuple(itertools.islice(itertools.cycle(group), at, at + traffic.rows)))
        for group in samples.by_shape(rows)
        for at in range(len(group))
    )
