"""One version of one model behind its batcher, whichever protocol or server calls it."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batcher import DEFAULT_MAX_QUEUE_BYTES, Batcher
from npuserve_runtime.batching.request import QUEUE_TIMEOUT, QueueTimeout
from npuserve_runtime.engines.pipeline.engine import LoadedPipeline, PipelineScheduler
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.protocol.errors import NotFound
from npuserve_runtime.protocol.schema import Schema
from npuserve_runtime.sdk.handler import Request, Response
from npuserve_runtime.server.core.request_metrics import RequestMetrics

# As many as a thread pool has by default.
_PREPROCESSORS = min(32, (os.cpu_count() or 1) + 4)


class ServedModel:
    def __init__(self, loaded: LoadedModel, max_queue_bytes: int = DEFAULT_MAX_QUEUE_BYTES) -> None:
        self.loaded = loaded
        max_rows = loaded.policy.max_request_rows
        self.schema = Schema(loaded.name, loaded.version, loaded.signature, max_rows)
        self.batcher = _batcher(loaded, max_queue_bytes)
        self.requests = RequestMetrics()
        # Two pools, so that a finished answer never waits behind a backlog of new requests.
        self._preprocessors = ThreadPoolExecutor(_PREPROCESSORS, thread_name_prefix="preprocess")
        self._postprocessors = ThreadPoolExecutor(thread_name_prefix="postprocess")
        # Requests wait here and not in the pool, whose queue they could not leave.
        self._free_preprocessors = asyncio.Semaphore(_PREPROCESSORS)
        self._preprocessing = 0

    @property
    def hung(self) -> bool:
        limit = self.loaded.hang_timeout
        return limit is not None and self.batcher.longest_running_call > limit

    @property
    def live(self) -> bool:
        """False when only a restart can help: a device call hangs, or a worker is lost."""
        return self.loaded.healthy and not self.hung

    async def infer(self, inputs: Arrays) -> Arrays:
        """The inputs must already fit the signature."""
        return await self.batcher.submit(inputs).outputs

    async def process(self, request: Request) -> Response:
        """A raw request, through the handler's preprocess, the model and its postprocess."""
        processing = self.loaded.processing
        if processing is None:
            raise NotFound(
                f"model '{self.loaded.name}' has no handler with preprocess; "
                f"send tensors to /v2/models/{self.loaded.name}/infer"
            )
        self.batcher.require_room(ahead=self._preprocessing)
        loop = asyncio.get_running_loop()
        self._preprocessing += 1
        try:
            waited = await self._take_preprocessor()
            work = loop.run_in_executor(self._preprocessors, processing.preprocess, request)
            work.add_done_callback(lambda _: self._free_preprocessors.release())
            # The thread stays busy even if the caller leaves.
            inputs = await asyncio.shield(work)
        finally:
            self._preprocessing -= 1
        outputs = await self.batcher.submit(inputs, waited=waited).outputs
        return await loop.run_in_executor(
            self._postprocessors, processing.postprocess, outputs, request
        )

    async def _take_preprocessor(self) -> float:
        """Returns the seconds that it waited."""
        began = time.monotonic()
        limit = self.loaded.policy.timeout if self._free_preprocessors.locked() else None
        try:
            async with asyncio.timeout(limit or None):
                await self._free_preprocessors.acquire()
        except TimeoutError:
            raise QueueTimeout(QUEUE_TIMEOUT) from None
        return time.monotonic() - began

    async def close(self) -> None:
        await self.batcher.close()
        self._preprocessors.shutdown(wait=False)
        self._postprocessors.shutdown(wait=False)
        self.loaded.close()


def _batcher(loaded: LoadedModel, max_queue_bytes: int) -> Batcher | PipelineScheduler:
    if isinstance(loaded, LoadedPipeline):
        return PipelineScheduler(loaded, max_queue_bytes)
    runs = [instance.run for instance in loaded.instances]
    return Batcher(runs, loaded.policy, max_queue_bytes, loaded.allocate)
