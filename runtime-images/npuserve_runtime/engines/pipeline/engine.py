"""Admits a pipeline's requests and gives each a thread. To the server it is a batcher."""

import asyncio
import contextvars
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import measure
from npuserve_runtime.batching.request import (
    JOB_OVERHEAD_BYTES,
    QUEUE_FULL,
    Execution,
    Job,
    QueueFull,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.engines.pipeline.context import CURRENT, Abandoned, Passage
from npuserve_runtime.engines.pipeline.loading import LoadedPipeline
from npuserve_runtime.engines.pipeline.running import TimedOut

# For each device, one batch runs, the next is queued and a third is in the Python stages.
_BATCHES_UNDER_WAY = 3
_FEWEST_THREADS, _MOST_THREADS = 32, 1024


@dataclass(slots=True, eq=False)
class PipelineJob(Job):
    passage: Passage = field(default_factory=Passage)


class PipelineScheduler:
    """It may be built anywhere. It then belongs to the event loop that calls `submit`."""

    def __init__(self, loaded: LoadedPipeline, max_queue_bytes: int) -> None:
        self.policy = loaded.policy
        self._run = loaded.instances[0].run
        self._stages = loaded.backend.stages
        self._batchers = [stage.batcher for stage in loaded.backend.compiled_stages]
        self._max_queue_bytes = max_queue_bytes
        self._threads = ThreadPoolExecutor(_thread_count(loaded), "forward")
        self._whole_requests = Statistics()
        self._jobs: set[PipelineJob] = set()
        # Those that hold a thread, whether or not their callers still wait.
        self._under_way: set[Passage] = set()
        self._held_bytes = 0
        self._closed = False

    def submit(
        self, inputs: Arrays, timeout: float | None = None, waited: float = 0.0
    ) -> PipelineJob:
        """Starts on checked inputs: `await job.outputs`. `timeout` may shorten the policy's."""
        rows, layout, length = measure(inputs, self.policy)
        size = JOB_OVERHEAD_BYTES + size_in_bytes(inputs)
        self.require_room(size)

        now = time.monotonic()
        passage = Passage(min(self.policy.timeout or math.inf, timeout or math.inf) - waited)
        outputs = asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.Context().run, self._forward, inputs, passage, now
        )
        job = PipelineJob(
            inputs, rows, layout, length, size, now, math.inf, outputs, passage=passage
        )
        self._jobs.add(job)
        self._held_bytes += size
        outputs.add_done_callback(partial(self._finish, job))
        return job

    def require_room(self, size_in_bytes: int = 0, ahead: int = 0) -> None:
        """Raises QueueFull unless a request fits, behind `ahead` that are yet to be submitted."""
        if self._closed:
            raise QueueFull("the model is shutting down")
        waiting = self.queue_depth + ahead
        if waiting and (
            waiting >= (self.policy.max_queue_size or math.inf)
            or self._held_bytes + size_in_bytes > self._max_queue_bytes
        ):
            raise QueueFull(QUEUE_FULL)

    @property
    def queue_depth(self) -> int:
        """The requests that no stage is working on."""
        return max(0, len(self._jobs) - sum([stage.requests_running for stage in self._stages]))

    @property
    def busy_seconds(self) -> float:
        return sum(batcher.busy_seconds for batcher in self._batchers)

    @property
    def longest_running_call(self) -> float:
        """Of a stage, or of `forward` between two. Worker processes recover by themselves."""
        now = time.monotonic()
        in_stages = [stage.longest_running_call for stage in self._stages if stage.hang_timeout]
        between = [now - (each.between_stages_since or now) for each in self._under_way.copy()]
        return max([0.0, *in_stages, *between])

    @property
    def statistics(self) -> Statistics:
        """Requests are counted whole. Rows and batches are summed over the compiled stages."""
        if not self._batchers:
            return self._whole_requests
        total = replace(self._whole_requests, rows=0, batches=Statistics().batches)
        for batcher in self._batchers:
            total.rows += batcher.statistics.rows
            total.padded_rows += batcher.statistics.padded_rows
            for size, timings in batcher.statistics.batches.copy().items():
                summed = total.batches[size]
                summed.count += timings.count
                summed.assembling += timings.assembling
                summed.computing += timings.computing
                summed.delivering += timings.delivering
        return total

    def stop_delaying(self) -> None:
        for batcher in self._batchers:
            batcher.stop_delaying()

    async def close(self) -> None:
        """Refuses new requests, and returns when the accepted ones are done."""
        self._closed = True
        self.stop_delaying()
        await asyncio.to_thread(self._threads.shutdown)

    def _forward(self, inputs: Arrays, passage: Passage, arrived: float) -> Arrays:
        CURRENT.set(passage)
        started = passage.between_stages_since = time.monotonic()
        passage.waited(started - arrived)
        self._under_way.add(passage)
        try:
            passage.require_wanted()
            return self._run(inputs)
        except TimedOut as carrier:
            raise carrier.args[0] from None
        except Abandoned:
            return {}
        finally:
            self._under_way.remove(passage)

    def _finish(self, job: PipelineJob, outputs: asyncio.Future[Arrays]) -> None:
        self._jobs.remove(job)
        self._held_bytes -= job.size_in_bytes
        if outputs.cancelled():
            job.passage.abandon()
        elif outputs.exception():
            self._whole_requests.record_failure(job)
        else:
            began = job.arrived + job.passage.queue_seconds
            job.execution = Execution(job.rows, 0, began, began, time.monotonic())
            self._whole_requests.record_success([job], job.execution)


def _thread_count(loaded: LoadedPipeline) -> int:
    models = [stage.model for stage in loaded.backend.compiled_stages]
    on_devices = sum(len(each.instances) * (each.policy.max_batch_size or 1) for each in models)
    in_python = sum(stage.instance_count for stage in loaded.backend.python_stages)
    return min(max(_BATCHES_UNDER_WAY * on_devices + 2 * in_python, _FEWEST_THREADS), _MOST_THREADS)
