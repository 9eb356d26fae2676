"""`POST /`: a raw request through a handler's preprocess, the model and its postprocess."""

import asyncio
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import (
    QUEUE_TIMEOUT,
    PendingRequest,
    QueueTimeout,
    RequestContext,
)
from npuserve_runtime.models.handlers import Processing
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.sdk.handler import Request, Response

# As many as a thread pool has by default.
_PREPROCESSORS = min(32, (os.cpu_count() or 1) + 4)


class Queue(Protocol):
    policy: BatchingPolicy

    def require_room(self, *, ahead: int) -> None: ...

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest: ...


class HandlerRoute:
    def __init__(self, processing: Processing, queue: Queue) -> None:
        self.processing = processing
        self._queue = queue
        # Two pools, so that a finished answer never waits behind a backlog of new requests.
        self._preprocessors = ThreadPoolExecutor(_PREPROCESSORS, thread_name_prefix="preprocess")
        self._postprocessors = ThreadPoolExecutor(thread_name_prefix="postprocess")
        # Requests wait here and not in the pool, whose queue they could not leave.
        self._free_preprocessors = asyncio.Semaphore(_PREPROCESSORS)
        self._preprocessing = 0

    async def __call__(self, request: Request, context: RequestContext) -> tuple[int, Response]:
        self._queue.require_room(ahead=self._preprocessing)
        loop, processing = asyncio.get_running_loop(), self.processing
        self._preprocessing += 1
        try:
            await self._take_preprocessor(context)
            work = loop.run_in_executor(self._preprocessors, processing.preprocess, request)
            work.add_done_callback(lambda _: self._free_preprocessors.release())
            # The thread stays busy even if the caller leaves.
            inputs = await asyncio.shield(work)
        finally:
            self._preprocessing -= 1
        outputs = await self._queue.submit(inputs, context).outputs
        return 200, await loop.run_in_executor(
            self._postprocessors, processing.postprocess, outputs, request
        )

    def close(self) -> None:
        self._preprocessors.shutdown(wait=False)
        self._postprocessors.shutdown(wait=False)

    async def _take_preprocessor(self, context: RequestContext) -> None:
        began = time.monotonic()
        limit = context.queue_deadline(self._queue.policy, began) - began
        must_wait = self._free_preprocessors.locked() and limit < math.inf
        try:
            async with asyncio.timeout(limit if must_wait else None):
                await self._free_preprocessors.acquire()
        except TimeoutError:
            raise QueueTimeout(QUEUE_TIMEOUT) from None
        context.waited += time.monotonic() - began
