"""The batcher, as an event loop sees it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import Allocate, Batch, assemble, measure, split
from npuserve_runtime.batching.device import Computed, DeviceThread, Run
from npuserve_runtime.batching.parts import Parts, SplitJob
from npuserve_runtime.batching.queue import JobQueue
from npuserve_runtime.batching.request import (
    JOB_OVERHEAD_BYTES,
    QUEUE_FULL,
    QUEUE_TIMEOUT,
    Execution,
    Job,
    QueueFull,
    QueueTimeout,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.batching.wakeup import Outbox
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.sdk.handler import BadRequest

DEFAULT_MAX_QUEUE_BYTES = 256 << 20
# A full queue is searched for abandoned jobs this often at most: refusing must stay cheap.
_SWEEP_INTERVAL = 0.01


class Batcher:
    """Runs each of `instances` in a thread of its own, all fed from one queue.

    It may be built anywhere. It then belongs to the event loop that first calls `submit`.
    """

    def __init__(
        self,
        instances: Sequence[Run],
        policy: BatchingPolicy,
        max_queue_bytes: int = DEFAULT_MAX_QUEUE_BYTES,
        allocate: Allocate = np.empty,
    ) -> None:
        self.policy = policy
        self.statistics = Statistics()
        self._max_queue_size = policy.max_queue_size or math.inf
        self._max_queue_bytes = max_queue_bytes
        self._allocate = allocate
        self._queue = JobQueue(policy)
        # Jobs reach the queue once per turn of the loop, so a thread is woken once for many.
        self._arrivals: list[Job] = []
        self._arrived_bytes = 0
        self._split_jobs: set[SplitJob] = set()
        self._split_bytes = self._answer_bytes = 0
        self._prepared: Batch | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._next_deadline = math.inf
        self._last_sweep = 0.0
        self._closed = False
        self._devices = [DeviceThread(run, self._queue, self) for run in instances]
        for device in self._devices:
            device.start()

    def submit(self, inputs: Arrays, timeout: float | None = None, waited: float = 0.0) -> Job:
        """Queues checked inputs: `await job.outputs`. `timeout` may shorten the policy's.

        `waited` is how much of that the request has already spent in another queue.
        """
        policy = self.policy
        rows, layout, length = measure(inputs, policy)
        size = JOB_OVERHEAD_BYTES + size_in_bytes(inputs)
        if self._arrivals or self._queue or self._closed or self._split_jobs:
            self.require_room(size)

        now = time.monotonic()
        patience = policy.timeout or math.inf
        if timeout and policy.allow_timeout_override:
            patience = min(patience, timeout)
        deadline, outputs = now + patience - waited, self._outbox.loop.create_future()
        if rows > policy.max_batch_size > 0:
            return self._split(SplitJob(inputs, rows, layout, length, size, now, deadline, outputs))
        job = Job(inputs, rows, layout, length, size, now, deadline, outputs)
        self._accept(job)
        return job

    def require_room(self, size_in_bytes: int = 0, ahead: int = 0) -> None:
        """Raises QueueFull unless a request fits, behind `ahead` that are yet to be submitted."""
        if self._closed:
            raise QueueFull("the model is shutting down")
        if self._has_room(size_in_bytes, ahead):
            return
        if time.monotonic() - self._last_sweep > _SWEEP_INTERVAL:
            self._sweep()
        if not self._has_room(size_in_bytes, ahead):
            raise QueueFull(QUEUE_FULL)

    @property
    def queue_depth(self) -> int:
        return self._queue.requests + len(self._arrivals)

    @property
    def busy_seconds(self) -> float:
        """Summed over the instances."""
        return sum(device.busy_seconds for device in self._devices)

    @property
    def longest_running_call(self) -> float:
        now = time.monotonic()
        return max(now - (device.busy_since or now) for device in self._devices)

    def stop_delaying(self) -> None:
        """From now on no request waits for batch-mates."""
        self._queue.stop_delaying()

    async def close(self) -> None:
        """Refuses new requests, and returns when the accepted ones are done."""
        self._closed = True
        self.stop_delaying()
        if self._split_jobs:
            await asyncio.wait([job.outputs for job in self._split_jobs])
        self._enqueue_arrivals()
        self._queue.close()
        # Polled, because a thread that waited on a hung device would hold up the exit.
        while any(device.is_alive() for device in self._devices):
            await asyncio.sleep(0.005)
        self._outbox.close()
        self._sweep()

    # Called in the devices' threads.

    def assemble(self, jobs: list[Job]) -> Batch:
        prepared, self._prepared = self._prepared, None
        if prepared and prepared.requests == jobs:
            return prepared
        return assemble(jobs, self.policy, self._allocate)

    def succeed(self, computed: Computed, more_to_run: bool) -> None:
        post = self._outbox.post if more_to_run else self._outbox.post_and_yield
        post(partial(self._deliver, *computed))

    def fail(self, jobs: list[Job], error: Exception) -> None:
        self._outbox.post(partial(self._reject, jobs, error))

    # Called in the event loop.

    @cached_property
    def _outbox(self) -> Outbox:
        return Outbox()

    def _has_room(self, size_in_bytes: int, ahead: int) -> bool:
        waiting = self._queue.requests + len(self._arrivals) + ahead
        held = self._queue.size_in_bytes + self._arrived_bytes + self._split_bytes
        return not (waiting or self._split_jobs) or (
            waiting < self._max_queue_size and held + size_in_bytes <= self._max_queue_bytes
        )

    def _accept(self, job: Job) -> None:
        if job.deadline < self._next_deadline:
            self._expire_at(job.deadline)
        self._arrivals.append(job)
        self._arrived_bytes += job.size_in_bytes
        if job.is_part or not self.policy.merge_requests:
            self._enqueue_arrivals()
        elif len(self._arrivals) == 1:
            self._outbox.loop.call_soon(self._enqueue_arrivals)

    def _split(self, job: SplitJob) -> SplitJob:
        if job.size_in_bytes > self._max_queue_bytes:
            raise BadRequest(
                f"the request's {job.rows} rows take more than {self._max_queue_bytes} bytes."
                " Send fewer rows at a time, or raise runtime.maxRequestBytes"
            )
        self._split_jobs.add(job)
        self._split_bytes += job.size_in_bytes
        job.outputs.add_done_callback(partial(self._finish_split, job))
        parts = Parts(job, self.policy.max_batch_size, self._accept, partial(self._make_room, job))
        # For each device one part runs, one is being delivered, and one is ready to follow.
        for _ in range(3 * len(self._devices)):
            parts.queue_next()
        return job

    def _make_room(self, job: SplitJob, answer_bytes: int) -> None:
        if answer_bytes > self._max_queue_bytes:
            raise BadRequest(
                f"the answer to {job.rows} rows would take more than {self._max_queue_bytes} bytes."
                " Send fewer rows at a time, or raise runtime.maxRequestBytes"
            )
        more = max(0, answer_bytes - job.answer_bytes)
        if self._answer_bytes + more > self._max_queue_bytes:
            raise QueueFull(QUEUE_FULL)
        job.answer_bytes += more
        self._answer_bytes += more

    def _finish_split(self, job: SplitJob, outputs: asyncio.Future[Arrays]) -> None:
        self._split_jobs.remove(job)
        self._split_bytes -= job.size_in_bytes
        self._answer_bytes -= job.answer_bytes
        if job.execution:
            self.statistics.record_requests([job], job.execution)
        elif not outputs.cancelled():
            self.statistics.record_failure(job)

    def _enqueue_arrivals(self) -> None:
        if self._arrivals:
            arrivals, size = self._arrivals, self._arrived_bytes
            self._arrivals, self._arrived_bytes = [], 0
            if not self._queue.put(arrivals, size):
                self._prepare_next_batch()

    def _prepare_next_batch(self) -> None:
        """Copies the next batch together while the devices are busy.

        Its jobs stay in the queue. Should one of them leave, the copy is simply not used.
        """
        if self._prepared or not self._queue:
            return
        candidate = self._queue.peek()
        if candidate.complete and candidate.jobs:
            # The device's thread will meet the same error, and knows whom to tell.
            with contextlib.suppress(Exception):
                self._prepared = assemble(candidate.jobs, self.policy, self._allocate)

    def _deliver(
        self, jobs: list[Job], batch: Batch, execution: Execution, outputs: Arrays
    ) -> None:
        self.statistics.record_success(jobs, execution)
        for job, own_rows in zip(jobs, split(batch, outputs, self.policy), strict=True):
            if not job.outputs.done():
                job.execution = execution
                job.outputs.set_result(own_rows)
        self._prepare_next_batch()

    def _reject(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            self.statistics.record_failure(job)
            if not job.outputs.done():
                job.outputs.set_exception(error)

    def _sweep(self) -> None:
        self._enqueue_arrivals()
        self._last_sweep = time.monotonic()
        expired, next_deadline = self._queue.sweep(self._last_sweep)
        self._reject(expired, QueueTimeout(QUEUE_TIMEOUT))
        self._expire_at(next_deadline)

    def _expire_at(self, deadline: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._next_deadline = deadline
        if deadline < math.inf:
            # uvloop rounds to milliseconds, and would otherwise spin through the last one.
            delay = max(deadline - time.monotonic(), 0.001)
            self._expiry = self._outbox.loop.call_later(delay, self._sweep)
