"""A request on its way through the queues. Times are seconds on `time.monotonic`."""

import asyncio
import math
from dataclasses import dataclass

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import Rows
from npuserve_runtime.models.policy import BatchingPolicy

# In Triton's words, which its clients may match on.
QUEUE_FULL = "Exceeds maximum queue size"
QUEUE_TIMEOUT = "Request timeout expired"
# About what a waiting request holds besides its tensors, so that tiny ones are bounded too.
REQUEST_OVERHEAD_BYTES = 8 << 10


class QueueFull(Exception):
    """The request was refused without waiting."""


class QueueTimeout(Exception):
    """The request waited too long, and was not computed."""


@dataclass(slots=True, eq=False)
class RequestContext:
    """What every step of a request may need to know of it."""

    # The caller's own, if it gave one.
    id: str = ""
    # When the caller's own timeout ends.
    deadline: float = math.inf
    # How long it has waited in earlier queues. Being worked on does not count toward a timeout.
    waited: float = 0.0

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
            size += sum(map(len, array.flat))
    return size
