"""A handler's routes: `POST /` through preprocess, the model and postprocess, and its own."""

import asyncio
import math
import time
from functools import partial
from typing import Protocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    REQUEST_OVERHEAD_BYTES,
    PendingRequest,
    QueueFull,
    RequestContext,
    Step,
    size_in_bytes,
)
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import Route, hung_code
from npuserve_runtime.engines.steps import (
    StepCall,
    StepThreads,
    threads_to_compute,
    threads_to_wait,
)
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.processing import Processing
from npuserve_runtime.sdk.handler import Request, Response
from npuserve_runtime.sdk.routes import path_pattern


class Queue(Protocol):
    policy: BatchingPolicy

    def require_room(self, *, ahead: int) -> None: ...

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest: ...


class HandlerRoutes:
    """Each step has threads of its own, so that neither a finished answer nor a cheap route waits
    behind a backlog of other requests.
    """

    def __init__(
        self, processing: Processing, queue: Queue, max_bytes: int, requests_under_way: int
    ) -> None:
        """`requests_under_way` is how many requests it takes to keep the model busy."""
        self._processing = processing
        self._queue = queue
        step_threads = partial(StepThreads, turns=threads_to_compute(), max_bytes=max_bytes)
        self._preprocessors = step_threads(Step.PREPROCESS)
        self._postprocessors = step_threads(Step.POSTPROCESS)
        own = {
            each.name: step_threads(
                Step.PYTHON, each.name, threads=threads_to_wait(requests_under_way)
            )
            for each in processing.routes
        }
        self._steps = [self._preprocessors, self._postprocessors, *own.values()]
        self.routes = [Route.at("POST", "/", self._predict)] if processing.has_preprocess else []
        self.routes += [
            Route(each.method, path_pattern(each.path), partial(self._answer, own[each.name]))
            for each in processing.routes
        ]

    def fault(self, model: str) -> Failure | None:
        limit = self._processing.hang_timeout or math.inf
        for step in self._steps:
            if step.longest_running_call > limit:
                return hung_code(f"the handler's {step.name}", model, limit)
        return None

    def close(self) -> None:
        for step in self._steps:
            step.close()

    async def _predict(self, request: Request, context: RequestContext) -> Response:
        queue, processing = self._queue, self._processing
        before, after = self._preprocessors, self._postprocessors
        backlog = after.queue_depth
        queue.require_room(ahead=before.unfinished + backlog)
        # What has been computed never times out, so new requests give way to it.
        if backlog and after.longest_wait > (queue.policy.timeout or math.inf):
            raise QueueFull(f"{QUEUE_FULL}: the wait for postprocess exceeds batching.timeout")
        work = partial(processing.preprocess, request)
        inputs = await before.start(self._call(context), work, _size(request))
        computing = queue.submit(inputs, context).outputs
        del inputs  # Only the queue counts them, so only the queue may hold them.
        outputs = await computing
        size = REQUEST_OVERHEAD_BYTES + size_in_bytes(outputs)
        reply = partial(processing.postprocess, outputs, request)
        return await after.start(StepCall(context), reply, size)

    async def _answer(
        self, step: StepThreads, request: Request, context: RequestContext
    ) -> Response:
        if step.queue_depth >= (self._queue.policy.max_queue_size or math.inf):
            raise QueueFull(QUEUE_FULL)
        call = self._call(context)
        infer = partial(self._infer, call, asyncio.get_running_loop())
        work = partial(self._processing.route, step.name, request, infer)
        return await step.start(call, work, _size(request))

    def _call(self, context: RequestContext) -> StepCall:
        now = time.monotonic()
        return StepCall(context, context.queue_deadline(self._queue.policy, now) - now)

    def _infer(self, call: StepCall, loop: asyncio.AbstractEventLoop, inputs: Arrays) -> Arrays:
        """Called in a route's thread."""

        async def compute() -> Arrays:
            return await self._queue.submit(inputs, call.context).outputs

        with call.aside():
            work = asyncio.run_coroutine_threadsafe(compute(), loop)
            call.watch(work)
            return work.result()


def _size(request: Request) -> int:
    return REQUEST_OVERHEAD_BYTES + len(request.body)
