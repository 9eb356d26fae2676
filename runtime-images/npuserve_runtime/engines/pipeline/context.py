"""One request's way through the stages. Times are seconds on `time.monotonic`."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from npuserve_runtime.batching.request import QUEUE_TIMEOUT, QueueTimeout


class Abandoned(BaseException):
    """The caller has left. No `except Exception` in a `forward` should keep the request going."""


@dataclass(frozen=True, slots=True)
class Span:
    """One visit to a stage."""

    stage: str
    placement: str
    queued: float
    started: float
    finished: float
    # The real and the added rows of the whole batch. Both are 0 in a stage without batches.
    batch_rows: int = 0
    padding: int = 0


@dataclass(slots=True, eq=False)
class Passage:
    # How much longer the request may wait, in all the queues together.
    patience: float = math.inf
    queue_seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    # Since when the pipeline's own code has been running. None during a visit to a stage.
    between_stages_since: float | None = None
    _abandoned: bool = False
    _awaited: Future[Any] | None = None

    def waited(self, seconds: float) -> None:
        self.queue_seconds += seconds
        self.patience -= seconds

    def require_wanted(self) -> None:
        if self._abandoned:
            raise Abandoned
        if self.patience <= 0:
            raise QueueTimeout(QUEUE_TIMEOUT)

    def watch(self, work: Future[Any]) -> None:
        """Has `work` cancelled if the caller leaves."""
        self._awaited = work
        if self._abandoned:
            work.cancel()

    def abandon(self) -> None:
        self._abandoned = True
        if self._awaited:
            self._awaited.cancel()

    @property
    def time_limit(self) -> float | None:
        return None if self.patience == math.inf else self.patience


CURRENT: ContextVar[Passage] = ContextVar("passage")


def visit(stage_call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # A thread that a `forward` starts by itself belongs to no request.
    passage = CURRENT.get(None) or Passage()
    passage.require_wanted()
    passage.between_stages_since = None
    try:
        return stage_call(passage, args, kwargs)
    finally:
        passage.between_stages_since = time.monotonic()
