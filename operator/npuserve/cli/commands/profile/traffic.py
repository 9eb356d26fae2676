"""Sends requests to a local model, and times each one's stages."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from npuserve.cli.local import samples
from npuserve.cli.local.model import explaining_refusals
from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import RequestContext, Span, Step
from npuserve_runtime.contract import openai
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.engines.base import Engine
from npuserve_runtime.models.rows.comparison import mixed
from npuserve_runtime.sdk.handler import Request

# That of a handler, or else of `runtime.task`.
_BODY_PATHS = ("/", openai.EMBEDDINGS, openai.RERANK)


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
                arrived, context = time.monotonic(), RequestContext()
                await self._send(context)
                answered, spans = time.monotonic(), list(map(self._named, context.spans))
                timings.append(Timing(number, arrived, answered, spans))

        with explaining_refusals(self._engine.info.name):
            await asyncio.gather(*map(client, range(count)))
        return timings

    async def _send(self, context: RequestContext) -> None:
        if self._body is None:
            await self._engine.submit(next(self._requests), context).outputs
            return
        for path, route in itertools.product(_BODY_PATHS, self._engine.routes):
            if route.method == "POST" and (match := route.path.fullmatch(path)):
                request = Request(self._body, path_params=match.groupdict())
                reply = await route.endpoint(request, context)
                if reply.status >= 400:
                    said = reply.body[:300].decode(errors="replace")
                    raise CommandError(f"POST {path} was answered with {reply.status}: {said!r}")
                return
        raise CommandError("--body needs a handler with preprocess; use --inputs")

    def _named(self, span: Span) -> Span:
        """Only a pipeline's stages say what and where they are."""
        info, on_device = self._engine.info, span.step is Step.DEVICE
        span.stage = span.stage or (info.name if on_device else span.step.value)
        span.placement = span.placement or (info.placement if on_device else "cpu")
        return span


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
