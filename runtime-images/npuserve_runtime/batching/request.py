"""A request on its way through the queues. Times are seconds on `time.monotonic`."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import Rows
from npuserve_runtime.models.policy import BatchingPolicy

# In Triton's words, which its clients may match on.
QUEUE_FULL = "Exceeds maximum queue size"
QUEUE_TIMEOUT = "Request timeout expired"

SHUTTING_DOWN = "the model is shutting down"
# About what a waiting request holds besides its tensors, so that tiny ones are bounded too.
REQUEST_OVERHEAD_BYTES = 8 << 10
# What Python adds to each element of a BYTES tensor.
_ELEMENT_OVERHEAD_BYTES = 48


class QueueFull(Exception):
    """The request was refused without waiting."""


def no_room(is_by_count: bool, max_bytes: int) -> QueueFull:
    by_bytes = f"{QUEUE_FULL}: {max_bytes} bytes of tensors may wait"
    return QueueFull(QUEUE_FULL if is_by_count else by_bytes)


class QueueTimeout(Exception):
    """The request waited too long, and was not computed."""


# The waits for all of a request's steps, as a step of its own.
QUEUE = "queue"


class Step(StrEnum):
    PREPROCESS = "preprocess"
    DEVICE = "device"
    # A pipeline's Python stage, or the code of a handler's own route.
    PYTHON = "python"
    POSTPROCESS = "postprocess"


@dataclass(slots=True)
class Span:
    """One step of a request, and its wait for that step. A time still to come is infinite."""

    step: Step
    queued: float
    started: float
    finished: float
    # The real and the added rows of the whole batch. Both are 0 in a step without batches.
    batch_rows: int = 0
    padding: int = 0
    # Only in a pipeline.
    stage: str = ""
    placement: str = ""


def seconds_by_step(spans: Sequence[Span], now: float) -> dict[str, float]:
    """Only of the steps that began. A step that has not ended counts until `now`."""
    if len(spans) == 1 and (span := spans[0]).finished <= now and span.started < now:
        return {QUEUE: span.started - span.queued, span.step: span.finished - span.started}
    seconds: dict[str, float] = {}
    waited = busy_until = 0.0
    for span in spans:
        started, finished = span.started, span.finished
        if finished > now:
            started, finished = min(started, now), now
        # The parts of a large request wait side by side, and while others of them run.
        queued = span.queued if span.queued > busy_until else busy_until
        if started > queued:
            waited += started - queued
        seconds[QUEUE] = waited
        if started < now:
            seconds[span.step] = seconds.get(span.step, 0.0) + finished - started
        if finished > busy_until:
            busy_until = finished
    return seconds


@dataclass(slots=True, eq=False)
class RequestContext:
    """What every step of a request may need to know of it."""

    # As in the answer's `X-Request-Id`.
    id: str = ""
    # When the caller's own timeout ends.
    deadline: float = math.inf
    # How long it has waited in earlier queues. Being worked on does not count toward a timeout.
    waited: float = 0.0
    # Whoever runs a step adds it here.
    spans: list[Span] = field(default_factory=list)

    @property
    def has_begun(self) -> bool:
        """Whether the model or the user's code has seen any of it."""
        return any(span.started < math.inf for span in self.spans)

    def queue_deadline(self, policy: BatchingPolicy, now: float) -> float:
        """Until when it may wait in a queue that it enters now."""
        deadline = now + policy.timeout - self.waited if policy.timeout else math.inf
        if self.deadline < deadline and policy.allow_timeout_override:
            return self.deadline
        return deadline


@dataclass(slots=True)
class Execution:
    """One call of the device."""

    rows: int
    padding: int
    # When the batch left the queue, when it reached the device, and when it came back.
    taken: float
    started: float
    finished: float


@dataclass(slots=True, eq=False)
class PendingRequest(Rows):
    size_in_bytes: int
    arrived: float
    deadline: float
    # Gives the request's own rows. Cancelling it keeps a waiting request from being computed.
    outputs: asyncio.Future[Arrays]
    context: RequestContext
    # Among the context's spans from when it is queued, and filled in as it runs.
    span: Span = field(init=False)
    # Set by the time that `outputs` has a result.
    execution: Execution | None = None
    # True for some of the rows of a larger request, which is counted as a whole.
    is_part: bool = False
    # True for all parts but the first. Their request has begun, and no longer waits.
    is_continuation: bool = False


def size_in_bytes(arrays: Arrays) -> int:
    size = 0
    for array in arrays.values():
        size += array.nbytes
        if array.dtype.hasobject:
            size += sum(map(len, array.flat)) + _ELEMENT_OVERHEAD_BYTES * array.size
    return size
