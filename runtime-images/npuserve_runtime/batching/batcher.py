"""The batcher, as an event loop sees it."""

import asyncio
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import Allocate, Batch, Layout, assemble, measure, split
from npuserve_runtime.batching.device import Computed, DeviceThread, Run
from npuserve_runtime.batching.parts import Parts, SplitRequest
from npuserve_runtime.batching.queue import RequestQueue
from npuserve_runtime.batching.request import (
    QUEUE_TIMEOUT,
    REQUEST_OVERHEAD_BYTES,
    SHUTTING_DOWN,
    Execution,
    PendingRequest,
    QueueFull,
    QueueTimeout,
    RequestContext,
    Span,
    Step,
    no_room,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.batching.turns import Seat
from npuserve_runtime.batching.wakeup import CompletionQueue
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.sdk.handler import BadRequest

DEFAULT_MAX_QUEUE_BYTES = 256 << 20
# A full queue is searched for abandoned requests this often at most: refusing must stay cheap.
_SWEEP_INTERVAL = 0.01
# Looking up an enum's member costs as much as a call.
_DEVICE = Step.DEVICE


def max_queue_bytes(config: ServingConfig) -> int:
    return max(DEFAULT_MAX_QUEUE_BYTES, 4 * config.max_request_bytes)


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
        seats: Sequence[Seat] = (),
    ) -> None:
        """In a pool, each instance has one of `seats`."""
        self.policy = policy
        self.statistics = Statistics()
        self._max_queue_size = policy.max_queue_size or sys.maxsize
        self._max_queue_bytes = max_queue_bytes
        self._allocate = allocate
        self._queue = RequestQueue(policy)
        # Requests reach the queue once per turn of the loop, so a thread is woken once for many.
        self._arrivals: list[PendingRequest] = []
        self._arrived_bytes = 0
        self._split_requests: set[SplitRequest] = set()
        self._split_bytes = self._answer_bytes = 0
        self._prepared: Batch | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._next_deadline = math.inf
        self._last_sweep = 0.0
        self._closed = self._has_loop = False
        self._last_shapes: list[object] | None = None
        self._last_measure: tuple[int, Layout, int, int]
        self._devices = [
            DeviceThread(run, self._queue, self, seat)
            for run, seat in zip_longest(instances, seats)
        ]
        for device in self._devices:
            device.start()

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest:
        """Queues checked inputs: `await request.outputs`."""
        policy = self.policy
        # Most requests have the shapes of the one before them.
        shapes: list[object] = []
        for name, array in inputs.items():
            shapes += name, array.shape
        if shapes == self._last_shapes:
            rows, layout, length, size = self._last_measure
        else:
            size = REQUEST_OVERHEAD_BYTES + size_in_bytes(inputs)
            rows, layout, length, _ = self._last_measure = *measure(inputs, policy), size
            # A shape does not tell the size of texts.
            has_texts = any(array.dtype.hasobject for array in inputs.values())
            self._last_shapes = None if has_texts else shapes
        if self._closed or not self._has_room(size, 0):
            self.require_room(size)

        now = time.monotonic()
        deadline = context.queue_deadline(policy, now)
        if not self._has_loop:
            self._join_loop()
        outputs = self._completions.loop.create_future()
        if rows > policy.max_batch_size > 0:
            return self._split(
                SplitRequest(inputs, rows, layout, length, size, now, deadline, outputs, context)
            )
        request = PendingRequest(
            inputs, rows, layout, length, size, now, deadline, outputs, context
        )
        self._accept(request)
        return request

    def submit_rows(
        self, rows: Sequence[Arrays], context: RequestContext, continues: bool
    ) -> list[PendingRequest]:
        """Queues rows of one request that may differ in shape, each to find a batch of its own.

        The request's first row stands for it: only that one is counted, refused or timed out, and
        adds its span to `context`. `continues` says that it was queued before.
        """
        queued = [] if continues else [self.submit(rows[0], context)]
        now = time.monotonic()
        for inputs in rows[len(queued) :]:
            outputs, size = self._completions.loop.create_future(), size_in_bytes(inputs)
            row = PendingRequest(
                inputs, *measure(inputs, self.policy), size, now, math.inf, outputs, context
            )
            row.is_part = row.is_continuation = True
            row.span = Span(_DEVICE, now, math.inf, math.inf)
            self._arrivals.append(row)
            self._arrived_bytes += size
            queued.append(row)
        # Among the arrivals, they would count as requests.
        if queued[-1].is_continuation:
            self._enqueue_arrivals()
        return queued

    def require_room(self, size_in_bytes: int = 0, ahead: int = 0) -> None:
        """Raises QueueFull unless a request fits, behind `ahead` that are yet to be submitted."""
        if self._closed:
            raise QueueFull(SHUTTING_DOWN)
        if self._has_room(size_in_bytes, ahead):
            return
        if time.monotonic() - self._last_sweep > _SWEEP_INTERVAL:
            self._sweep()
        if not self._has_room(size_in_bytes, ahead):
            raise no_room(self.queue_depth + ahead >= self._max_queue_size, self._max_queue_bytes)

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

    def drain(self) -> None:
        """From now on no request waits for a batch to fill."""
        self._queue.drain()

    async def close(self) -> None:
        """Refuses new requests, and returns when the accepted ones are done."""
        self._closed = True
        self.drain()
        if self._split_requests:
            await asyncio.wait([request.outputs for request in self._split_requests])
        self._enqueue_arrivals()
        self._queue.close()
        # Polled, because a thread that waited on a hung device would hold up the exit.
        while any(device.is_alive() for device in self._devices):
            await asyncio.sleep(0.001)
        if self._has_loop:
            self._completions.close()
        self._sweep()

    # Called in the devices' threads.

    def assemble(self, requests: list[PendingRequest]) -> Batch:
        prepared, self._prepared = self._prepared, None
        if prepared and prepared.requests == requests:
            return prepared
        return assemble(requests, self.policy, self._allocate)

    def succeed(self, computed: Computed, more_to_run: bool) -> None:
        post = self._completions.post if more_to_run else self._completions.post_and_yield
        post(partial(self._deliver, *computed))

    def fail(self, requests: list[PendingRequest], error: Exception) -> None:
        self._completions.post(partial(self._reject, requests, error))

    # Called in the event loop.

    def _join_loop(self) -> None:
        self._completions, self._has_loop = CompletionQueue(), True

    def _has_room(self, size_in_bytes: int, ahead: int) -> bool:
        waiting = self._queue.requests + len(self._arrivals) + ahead
        held = self._queue.size_in_bytes + self._arrived_bytes + self._split_bytes
        if waiting < self._max_queue_size and held + size_in_bytes <= self._max_queue_bytes:
            return True
        return not (waiting or self._split_requests)

    def _accept(self, request: PendingRequest) -> None:
        request.span = span = Span(_DEVICE, request.arrived, math.inf, math.inf)
        request.context.spans.append(span)
        if request.deadline < self._next_deadline:
            self._expire_at(request.deadline)
        self._arrivals.append(request)
        self._arrived_bytes += request.size_in_bytes
        if request.is_part or not self.policy.merge_requests:
            self._enqueue_arrivals()
        elif len(self._arrivals) == 1:
            self._completions.loop.call_soon(self._enqueue_arrivals)

    def _split(self, request: SplitRequest) -> SplitRequest:
        if request.size_in_bytes > self._max_queue_bytes:
            raise BadRequest(
                f"the request's {request.rows} rows take more than {self._max_queue_bytes} bytes."
                " Send fewer rows at a time, or raise runtime.maxRequestBytes"
            )
        self._split_requests.add(request)
        self._split_bytes += request.size_in_bytes
        request.outputs.add_done_callback(partial(self._finish_split, request))
        parts = Parts(
            request, self.policy.max_batch_size, self._accept, partial(self._reserve, request)
        )
        # For each device one part runs, one is being delivered, and one is ready to follow.
        for _ in range(3 * len(self._devices)):
            parts.queue_next()
        return request

    def _reserve(self, request: SplitRequest, answer_bytes: int) -> None:
        if answer_bytes > self._max_queue_bytes:
            raise BadRequest(
                f"the answer to {request.rows} rows would take more than {self._max_queue_bytes}"
                " bytes. Send fewer rows at a time, or raise runtime.maxRequestBytes"
            )
        more = max(0, answer_bytes - request.answer_bytes)
        if self._answer_bytes + more > self._max_queue_bytes:
            raise no_room(False, self._max_queue_bytes)
        request.answer_bytes += more
        self._answer_bytes += more

    def _finish_split(self, request: SplitRequest, outputs: asyncio.Future[Arrays]) -> None:
        self._split_requests.remove(request)
        self._split_bytes -= request.size_in_bytes
        self._answer_bytes -= request.answer_bytes
        if request.execution:
            self.statistics.record_requests([request], request.execution)
        elif not outputs.cancelled():
            self.statistics.record_failure(request)

    def _enqueue_arrivals(self) -> None:
        if self._arrivals:
            arrivals, size = self._arrivals, self._arrived_bytes
            self._arrivals, self._arrived_bytes = [], 0
            if not self._queue.put(arrivals, size):
                self._prepare_next_batch()

    def _prepare_next_batch(self) -> None:
        """Copies the next batch together while the devices are busy.

        Its requests stay in the queue. Should one of them leave, the copy is not used.
        """
        if self._prepared or not self._queue:
            return
        candidate = self._queue.peek()
        if candidate.complete and candidate.requests:
            # The device's thread will meet the same error, and knows whom to tell.
            with contextlib.suppress(Exception):
                self._prepared = assemble(candidate.requests, self.policy, self._allocate)

    def _deliver(
        self, requests: list[PendingRequest], batch: Batch, execution: Execution, outputs: Arrays
    ) -> None:
        self.statistics.record_success(requests, execution)
        for request, own_rows in zip(requests, split(batch, outputs, self.policy), strict=True):
            if not request.outputs.done():
                request.execution = execution
                request.outputs.set_result(own_rows)
        self._prepare_next_batch()

    def _reject(self, requests: list[PendingRequest], error: Exception) -> None:
        for request in requests:
            self.statistics.record_failure(request)
            if not request.outputs.done():
                request.outputs.set_exception(error)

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
            self._expiry = self._completions.loop.call_later(delay, self._sweep)
