"""One request's way through the stages. Times are seconds on `time.monotonic`."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from npuserve_runtime.batching.request import QUEUE_TIMEOUT, QueueTimeout


class Cancelled(BaseException):
    """The caller has left. No `except Exception` in a `forward` should keep the request going."""


@dataclass(frozen=True, slots=True)
class Span:
    """One call of a stage."""

    stage: str
    placement: str
    queued: float
    started: float
    finished: float
    # The real and the added rows of the whole batch. Both are 0 in a stage without batches.
    batch_rows: int = 0
    padding: int = 0


@dataclass(slots=True, eq=False)
class PipelineContext:
    """What a request's thread shares with the event loop, and with the stages that it calls."""

    # How long the request may wait, in all of the pipeline's queues together.
    timeout: float = math.inf
    queue_seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    # Since when the pipeline's own code has been running. None during a call of a stage.
    between_stages_since: float | None = None
    _cancelled: bool = False
    _awaited: Future[Any] | None = None

    @property
    def time_left(self) -> float:
        return self.timeout - self.queue_seconds

    def check(self) -> None:
        """Raises if the request should not go on."""
        if self._cancelled:
            raise Cancelled
        if self.time_left <= 0:
            raise QueueTimeout(QUEUE_TIMEOUT)

    def watch(self, work: Future[Any]) -> None:
        """Has `work` cancelled if the caller leaves."""
        self._awaited = work
        if self._cancelled:
            work.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        if self._awaited:
            self._awaited.cancel()


CURRENT: ContextVar[PipelineContext] = ContextVar("pipeline_context")


def call_stage(stage_call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # A thread that a `forward` starts by itself belongs to no request.
    context = CURRENT.get(None) or PipelineContext()
    context.check()
    context.between_stages_since = None
    try:
        return stage_call(context, args, kwargs)
    finally:
        context.between_stages_since = time.monotonic()
