"""An engine that may be unloaded. It holds the requests that come meanwhile, and has it loaded."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    QUEUE_TIMEOUT,
    PendingRequest,
    QueueFull,
    QueueTimeout,
    RequestContext,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import Engine, Route
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.sdk.handler import Request, Response


class Loader(Protocol):
    # Why it does not serve, until it has been tried again and has passed.
    failure: Failure | None
    # Whether the artifact's own Python runs in this process.
    runs_own_code: bool

    async def loaded(self) -> None:
        """Returns once the engine is there. Raises Unavailable."""

    def count_call(self, change: int) -> None: ...


class OnDemandEngine:
    def __init__(self, first: Engine, loader: Loader) -> None:
        self._loader = loader
        # None from when it is to be unloaded.
        self.engine: Engine | None = first
        # The same, until it has finished its requests.
        self._present: Engine | None = first
        self.info = first.info
        self.routes: Sequence[Route] = [
            Route(each.method, each.path, partial(self._answer, index))
            for index, each in enumerate(first.routes)
        ]
        self.models: Sequence[LoadedModel] = ()
        self._held = 0
        self._is_draining = False
        self._earlier, self._earlier_seconds = Statistics(), 0.0

    def attach(self, engine: Engine) -> None:
        self.engine = self._present = engine
        if self._is_draining:
            engine.drain()

    async def release(self) -> None:
        """Closes the engine, which finishes what it has accepted."""
        if engine := self._present:
            await engine.close()
            self._earlier.include(engine.statistics)
            self._earlier_seconds += engine.busy_seconds
            self._present = None

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest:
        if self.engine:
            request = self.engine.submit(inputs, context)
            if self._loader.runs_own_code:
                self._loader.count_call(1)
                request.outputs.add_done_callback(lambda _: self._loader.count_call(-1))
            return request
        now, outputs = time.monotonic(), asyncio.ensure_future(self._submit_later(inputs, context))
        return PendingRequest(inputs, 0, frozenset(), 0, 0, now, math.inf, outputs, context)

    def fault(self) -> Failure | None:
        return self._loader.failure or self.own_fault()

    def own_fault(self) -> Failure | None:
        return self._present.fault() if self._present else None

    @property
    def queue_depth(self) -> int:
        return self._held + (self._present.queue_depth if self._present else 0)

    @property
    def busy_seconds(self) -> float:
        return self._earlier_seconds + (self._present.busy_seconds if self._present else 0)

    @property
    def statistics(self) -> Statistics:
        total = Statistics()
        for each in self._earlier, *([self._present.statistics] if self._present else []):
            total.include(each)
        return total

    def drain(self) -> None:
        self._is_draining = True
        if self._present:
            self._present.drain()

    async def close(self) -> None:
        """Its revision unloads it."""

    async def _submit_later(self, inputs: Arrays, context: RequestContext) -> Arrays:
        await self._await_engine(context)
        return await self.submit(inputs, context).outputs

    async def _answer(self, index: int, request: Request, context: RequestContext) -> Response:
        engine = self.engine or await self._await_engine(context)
        # A handler's steps come before the engine's queue, so closing would not wait for them.
        self._loader.count_call(1)
        try:
            return await engine.routes[index].endpoint(request, context)
        finally:
            self._loader.count_call(-1)

    async def _await_engine(self, context: RequestContext) -> Engine:
        policy, began = self.info.policy, time.monotonic()
        if self._held >= (policy.max_queue_size or math.inf):
            raise QueueFull(QUEUE_FULL)
        seconds = context.queue_deadline(policy, began) - began
        self._held += 1
        try:
            async with asyncio.timeout(seconds if seconds < math.inf else None):
                while self.engine is None:
                    await self._loader.loaded()
        except TimeoutError:
            raise QueueTimeout(QUEUE_TIMEOUT) from None
        finally:
            self._held -= 1
            context.waited += time.monotonic() - began
        return self.engine
