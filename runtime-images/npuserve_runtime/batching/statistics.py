"""What a batcher has done. Padding is counted apart, and warm-up never passes through one."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from npuserve_runtime.batching.request import Execution, PendingRequest


@dataclass(slots=True)
class Timings:
    """Summed seconds of `count` batches or requests."""

    count: int = 0
    assembling: float = 0.0
    computing: float = 0.0
    delivering: float = 0.0

    def add(self, execution: Execution, times: int) -> None:
        self.count += times
        self.assembling += times * (execution.started - execution.taken)
        self.computing += times * (execution.finished - execution.started)
        self.delivering += times * (time.monotonic() - execution.finished)

    def include(self, other: "Timings") -> None:
        self.count += other.count
        self.assembling += other.assembling
        self.computing += other.computing
        self.delivering += other.delivering


@dataclass(slots=True)
class Statistics:
    rows: int = 0
    padded_rows: int = 0
    # Successful batches, by their number of real rows.
    batches: defaultdict[int, Timings] = field(default_factory=lambda: defaultdict(Timings))
    # Successful requests. Each counts the whole time of its batch.
    requests: Timings = field(default_factory=Timings)
    queue_seconds: float = 0.0
    # Requests that were accepted, and then timed out or failed on the device.
    failures: int = 0
    failure_seconds: float = 0.0
    # Seconds since the epoch.
    last_execution: float = 0.0

    def include_batches(self, other: "Statistics") -> None:
        self.rows += other.rows
        self.padded_rows += other.padded_rows
        for size, timings in other.batches.copy().items():
            self.batches[size].include(timings)

    def include(self, other: "Statistics") -> None:
        self.include_batches(other)
        self.requests.include(other.requests)
        self.queue_seconds += other.queue_seconds
        self.failures += other.failures
        self.failure_seconds += other.failure_seconds
        self.last_execution = max(self.last_execution, other.last_execution)

    def record_success(self, requests: Sequence[PendingRequest], execution: Execution) -> None:
        self.batches[execution.rows].add(execution, 1)
        self.rows += execution.rows
        self.padded_rows += execution.padding
        self.last_execution = time.time()
        self.record_requests([request for request in requests if not request.is_part], execution)

    def record_requests(self, requests: Sequence[PendingRequest], execution: Execution) -> None:
        self.requests.add(execution, len(requests))
        for request in requests:
            self.queue_seconds += execution.taken - request.arrived

    def record_failure(self, request: PendingRequest) -> None:
        if not request.is_part:
            self.failures += 1
            self.failure_seconds += time.monotonic() - request.arrived
