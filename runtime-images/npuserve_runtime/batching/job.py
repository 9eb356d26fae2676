"""A request on its way through a batcher. Times are seconds on `time.monotonic`."""

import asyncio
from dataclasses import dataclass

from npuserve_runtime.backends.base import Arrays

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
class Job:
    inputs: Arrays
    rows: int
    # The shape of one row of each input. Jobs may share a batch when these are equal.
    layout: dict[str, tuple[int, ...]]
    size_in_bytes: int
    arrived: float
    deadline: float
    # Gives the job's own rows. Cancelling it keeps a waiting job from being computed.
    outputs: asyncio.Future[Arrays]
    # Set by the time that `outputs` has a result.
    execution: Execution | None = None
