"""Runs one step of users' code for many requests, in threads. Times are on `time.monotonic`."""

import asyncio
import concurrent.futures
import contextlib
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from npuserve_runtime.backends.base import Cancelled, cpu_allowance
from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    QUEUE_TIMEOUT,
    SHUTTING_DOWN,
    QueueFull,
    QueueTimeout,
    RequestContext,
    Span,
    Step,
)
from npuserve_runtime.logs import MEMBER, REQUEST_IDS
from npuserve_runtime.sdk.errors import Busy

_T = TypeVar("_T")

# For each device, one batch runs, the next is queued and a third is in the Python around it.
BATCHES_UNDER_WAY = 3


def threads_to_compute() -> int:
    """As many as a thread pool has by default, but by the pod's cores rather than the node's."""
    return min(32, cpu_allowance() + 4)


def threads_to_wait(wanted: int) -> int:
    """For code that spends its time waiting for a model, one request to a thread."""
    return min(max(wanted, 32), 1024)


@dataclass(slots=True, eq=False)
class StepCall:
    """What a request's thread shares with the event loop, and with the models that it calls."""

    context: RequestContext
    # How long the request may wait during this call, in all queues together.
    timeout: float = math.inf
    queue_seconds: float = 0.0
    # Of the stretch of its own code that runs, or waits for a thread. None while it is `aside`.
    span: Span | None = None
    _end_turn: Callable[[], None] | None = None
    _cancelled: bool = False
    _awaited: concurrent.futures.Future[Any] | None = None

    @property
    def time_left(self) -> float:
        return self.timeout - self.queue_seconds

    def waited(self, seconds: float) -> None:
        self.queue_seconds += seconds
        self.context.waited += seconds

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Around a call of a model or a stage, whose time is not that of the step's own code."""
        if self._cancelled:
            raise Cancelled
        before = self._pause()
        try:
            yield
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        except (QueueFull, QueueTimeout) as refusal:
            # Unlike these two, it can pass through a worker process.
            raise Busy(str(refusal)) from None
        finally:
            if before:
                now = time.monotonic()
                self._open_span(Span(before.step, now, now, math.inf, stage=before.stage))

    def watch(self, work: concurrent.futures.Future[Any]) -> None:
        """Has `work` cancelled if the caller leaves."""
        self._awaited = work
        if self._cancelled:
            work.cancel()

    def _open_span(self, span: Span) -> None:
        self.span = span
        self.context.spans.append(span)

    def _pause(self) -> Span | None:
        span, self.span = self.span, None
        if span:
            span.finished = time.monotonic()
        if self._end_turn:
            self._end_turn()
            self._end_turn = None
        return span

    def _cancel(self) -> None:
        self._cancelled = True
        if self._awaited:
            self._awaited.cancel()


CURRENT: ContextVar[StepCall] = ContextVar("step_call")


@dataclass(slots=True)
class _Job:
    work: Callable[[], Any]
    outcome: asyncio.Future[Any]
    queued: float
    # 0 if a thread was free for it.
    size_in_bytes: int = 0
    expiry: asyncio.TimerHandle | None = None


class StepThreads:
    """Unlike with an executor, a request leaves the queue when its caller or its time is gone.

    It belongs to the event loop that calls `start`.
    """

    def __init__(
        self, step: Step, stage: str = "", *, turns: int, threads: int = 0, max_bytes: int
    ) -> None:
        """`turns` calls compute at once. A call's turn ends when it first goes `aside`, so with
        more `threads` than turns the next calls begin while that one waits for the model.
        """
        self._step, self._stage = step, stage
        self.name = stage or step.value
        self._member = MEMBER.get()
        # Calls that wait or run, whether or not their callers are still there.
        self.unfinished = 0
        self._thread_count, self._max_threads = 0, threads or turns
        self._waiting_bytes, self._max_bytes = 0, max_bytes
        self._closed = False
        # Whoever removes a call from here, a thread or the loop, is in charge of it.
        self._waiting: OrderedDict[StepCall, _Job] = OrderedDict()
        self._running: set[StepCall] = set()
        # Both are semaphores, which cost far less than those of `threading`.
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        self._turns: SimpleQueue[None] = SimpleQueue()
        self._end_turn = partial(self._turns.put, None)
        for _ in range(turns):
            self._end_turn()

    def start(
        self, call: StepCall, work: Callable[[], _T], size_in_bytes: int = 0
    ) -> asyncio.Future[_T]:
        """Raises QueueFull. Cancelling the result withdraws the call."""
        if self._closed:
            raise QueueFull(SHUTTING_DOWN)
        backlog = self._backlog()
        if backlog > 0 and self._waiting_bytes + size_in_bytes > self._max_bytes:
            raise QueueFull(f"{QUEUE_FULL}: {self._max_bytes} bytes may wait for {self.name}")
        loop = asyncio.get_running_loop()
        if self._thread_count <= self.unfinished and self._thread_count < self._max_threads:
            # A daemon, because a call that hangs must not keep the process from ending.
            threading.Thread(target=self._serve, name=self.name, daemon=True).start()
            self._thread_count += 1
        job = _Job(work, loop.create_future(), time.monotonic())
        if backlog >= 0:
            job.size_in_bytes = size_in_bytes
            if call.timeout < math.inf:
                job.expiry = loop.call_later(call.timeout, self._expire, call)
        job.outcome.add_done_callback(partial(self._on_done, call))
        call._open_span(Span(self._step, job.queued, math.inf, math.inf, stage=self._stage))
        self.unfinished += 1
        self._waiting_bytes += job.size_in_bytes
        self._waiting[call] = job
        self._wakeups.put(True)
        return job.outcome

    @property
    def queue_depth(self) -> int:
        """The calls that no thread is free for."""
        return max(0, self._backlog())

    @property
    def longest_wait(self) -> float:
        # A thread may take the first call while we look at it.
        with contextlib.suppress(StopIteration, RuntimeError):
            return time.monotonic() - next(iter(self._waiting.values())).queued
        return 0.0

    @property
    def longest_running_call(self) -> float:
        now = time.monotonic()
        spans = filter(None, [call.span for call in self._running.copy()])
        return now - min((span.started for span in spans), default=now)

    def close(self) -> None:
        """Refuses new calls. The threads end when they have done the others."""
        self._closed = True
        for _ in range(self._thread_count):
            self._wakeups.put(False)

    def _backlog(self) -> int:
        """Below 0 if another call could begin at once."""
        return max(len(self._waiting) - self._turns.qsize(), self.unfinished - self._max_threads)

    def _on_done(self, call: StepCall, outcome: asyncio.Future[Any]) -> None:
        if outcome.cancelled() and not self._withdraw(call):
            call._cancel()

    def _expire(self, call: StepCall) -> None:
        if (job := self._withdraw(call)) and not job.outcome.done():
            job.outcome.set_exception(QueueTimeout(QUEUE_TIMEOUT))

    def _withdraw(self, call: StepCall) -> _Job | None:
        """None if a thread has it already."""
        if job := self._waiting.pop(call, None):
            self._release(job)
        return job

    def _release(self, job: _Job) -> None:
        self.unfinished -= 1
        self._waiting_bytes -= job.size_in_bytes
        if job.expiry:
            job.expiry.cancel()

    def _deliver(self, job: _Job, result: Any, error: BaseException | None) -> None:
        self._release(job)
        if job.outcome.done():
            return
        if error:
            job.outcome.set_exception(error)
        else:
            job.outcome.set_result(result)

    # Called in the threads.

    def _serve(self) -> None:
        while self._wakeups.get():
            self._turns.get()
            Context().run(self._run_oldest)

    def _run_oldest(self) -> None:
        try:
            call, job = self._waiting.popitem(last=False)
        except KeyError:
            self._end_turn()
            return
        CURRENT.set(call)
        MEMBER.set(self._member)
        REQUEST_IDS.set((call.context.id,))
        call._end_turn = self._end_turn
        if span := call.span:
            span.started = time.monotonic()
            call.waited(span.started - span.queued)
        self._running.add(call)
        result = error = None
        try:
            result = job.work()
        except Exception as raised:
            error = raised
        except BaseException as raised:
            # It would end the server's loop. For `Cancelled`, nobody is left to be told.
            error = RuntimeError(f"{self.name} raised {raised!r}")
        self._running.remove(call)
        call._pause()
        # A loop that has been closed has nobody left to tell.
        with contextlib.suppress(RuntimeError):
            job.outcome.get_loop().call_soon_threadsafe(self._deliver, job, result, error)
        # The error's traceback holds this frame, which must not hold the error in turn.
        del job, error
