"""A request on its way through a batcher. Times are seconds on `time.monotonic`."""

import asyncio
from dataclasses import dataclass

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batch import Rows

# In Triton's words, which its clients may match on.
QUEUE_FULL = "Exceeds maximum queue size"
QUEUE_TIMEOUT = "Request timeout expired"
# About what a waiting request holds besides its tensors, so that tiny ones are bounded too.
JOB_OVERHEAD_BYTES = 8 << 10


class QueueFull(Exception):
    """The request was refused without waiting."""


class QueueTimeout(Exception):
    """The request waited too long, and was not computed."""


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
class Job(Rows):
    size_in_bytes: int
    arrived: float
    deadline: float
    # Gives the job's own rows. Cancelling it keeps a waiting job from being computed.
    outputs: asyncio.Future[Arrays]
    # Set by the time that `outputs` has a result.
    execution: Execution | None = None
    # True for some of the rows of a larger request, which is counted as a whole.
    is_part: bool = False
    # True for all parts but the first. Their request has begun, and no longer waits.
    is_sequel: bool = False


def size_in_bytes(arrays: Arrays) -> int:
    size = 0
    for array in arrays.values():
        size += array.nbytes
        if array.dtype.hasobject:
            size += sum(map(len, array.flat))
    return size
