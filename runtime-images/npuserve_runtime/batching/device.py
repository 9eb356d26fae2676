"""The thread that keeps one instance of a model busy."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from npuserve_runtime.backends.base import Arrays, InferenceError, WorkerLost
from npuserve_runtime.batching.batch import Batch
from npuserve_runtime.batching.queue import RequestQueue
from npuserve_runtime.batching.request import Execution, PendingRequest
from npuserve_runtime.batching.turns import Seat
from npuserve_runtime.batching.wakeup import SelfPipe
from npuserve_runtime.logs import MEMBER, REQUEST_IDS
from npuserve_runtime.sdk.errors import Busy
from npuserve_runtime.sdk.handler import BadRequest

_log = logging.getLogger(__name__)

Run = Callable[[Arrays], Arrays]


class Computed(NamedTuple):
    requests: list[PendingRequest]
    batch: Batch
    execution: Execution
    outputs: Arrays


class Scheduler(Protocol):
    """What the thread needs of its batcher."""

    def assemble(self, requests: list[PendingRequest]) -> Batch: ...

    def succeed(self, computed: Computed, more_to_run: bool) -> None: ...

    def fail(self, requests: list[PendingRequest], error: Exception) -> None: ...


class DeviceThread(threading.Thread):
    """It takes its next batch itself, so that a busy event loop never leaves the device idle."""

    def __init__(
        self, run_batch: Run, queue: RequestQueue, scheduler: Scheduler, seat: Seat | None
    ) -> None:
        # A daemon, because a call that hangs must not keep the process from ending.
        super().__init__(name="device", daemon=True)
        self._run_batch = run_batch
        self._queue = queue
        self._scheduler = scheduler
        self._seat = seat
        self._member = MEMBER.get()
        self._pipe = SelfPipe()
        # Reporting wakes the event loop, which then competes with us for the interpreter. So a
        # batch is reported at the last moment: just before the next one starts, or we sleep.
        self._unreported: Computed | None = None
        self.busy_since: float | None = None
        self.busy_seconds = 0.0

    def run(self) -> None:
        MEMBER.set(self._member)
        while requests := self._next_requests():
            self._execute(requests)
            # Lets go of the inputs while the thread waits.
            del requests
        # The batcher refers to us too. A pool unloads too often to wait for the collector.
        del self._scheduler, self._run_batch

    def _next_requests(self) -> list[PendingRequest]:
        if self._seat:
            return self._next_in_turn(self._seat)
        if self._queue and (requests := self._queue.take(None)):
            return requests
        self._report(more_to_run=False)
        return self._queue.take(self._pipe)

    def _next_in_turn(self, seat: Seat) -> list[PendingRequest]:
        """The batch is taken only in its turn, so that it grows meanwhile."""
        if self._queue and seat.may_stay() and (requests := self._queue.take(None)):
            return requests
        seat.leave()
        self._report(more_to_run=False)
        while self._queue.take(self._pipe, only_look=True):
            seat.enter()
            if requests := self._queue.take(None):
                return requests
            seat.leave()
        return []

    def _report(self, more_to_run: bool) -> None:
        if self._unreported:
            self._scheduler.succeed(self._unreported, more_to_run)
            self._unreported = None

    def _execute(self, requests: list[PendingRequest]) -> None:
        taken = time.monotonic()
        ids, spans = [], []
        for request in requests:
            ids.append(request.context.id)
            spans.append(request.span)
        REQUEST_IDS.set(ids)
        try:
            batch = self._scheduler.assemble(requests)
            self._report(more_to_run=True)
            started = self.busy_since = time.monotonic()
            for span in spans:
                span.started, span.batch_rows, span.padding = started, batch.rows, batch.padding
            try:
                outputs = self._run_batch(batch.inputs)
            finally:
                finished = time.monotonic()
                self.busy_since = None
                self.busy_seconds += finished - started
                for span in spans:
                    span.finished = finished
        except (BadRequest, InferenceError) as error:
            # The traceback would keep the whole batch in memory.
            failure: Exception = error.with_traceback(None)
        except BaseException as error:
            # Not even SystemExit from user code may end the thread, and with it the model.
            _log.exception("a batch failed")
            failure = InferenceError(f"the model failed with {type(error).__name__}")
        else:
            execution = Execution(batch.rows, batch.padding, taken, started, finished)
            self._unreported = Computed(requests, batch, execution, outputs)
            return
        failure.__context__ = None
        self._isolate(requests, failure)

    def _isolate(self, requests: list[PendingRequest], error: Exception) -> None:
        """Runs each half again, until the request at fault is alone."""
        if len(requests) == 1 or isinstance(error, WorkerLost | Busy):
            self._scheduler.fail(requests, error)
            return
        middle = len(requests) // 2
        for half in requests[:middle], requests[middle:]:
            if self._seat and not self._seat.may_stay():
                self._seat.leave()
                self._seat.enter()
            if eligible := [request for request in half if not request.outputs.done()]:
                self._execute(eligible)
