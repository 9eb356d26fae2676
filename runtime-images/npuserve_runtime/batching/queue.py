"""The requests that wait for a device, shared between an event loop and the devices' threads."""

import math
import threading
import time
from collections.abc import Collection, Iterable, Iterator

from npuserve_runtime.batching.dispatch import Candidate, Lanes
from npuserve_runtime.batching.request import PendingRequest
from npuserve_runtime.batching.wakeup import SelfPipe
from npuserve_runtime.models.policy import BatchingPolicy

_NOTHING: Candidate[PendingRequest] = Candidate([], complete=False)


class RequestQueue:
    def __init__(self, policy: BatchingPolicy) -> None:
        self._policy = policy
        self._lock = threading.Lock()
        self._lanes: Lanes[PendingRequest] = Lanes(policy)
        self._requests = self._lanes.waiting
        # The idle devices, each with how long it sleeps unless it is woken.
        self._sleepers: dict[SelfPipe, float | None] = {}
        # A full batch that `peek` found, which the next device need not look for while it idles.
        self._next_batch: list[PendingRequest] = []
        self._closed = False
        self.size_in_bytes = 0
        # Those that have not begun to run.
        self.requests = 0

    def __len__(self) -> int:
        return len(self._requests)

    def put(self, requests: list[PendingRequest], size_in_bytes: int) -> bool:
        """Returns whether a device is idle."""
        with self._lock:
            for request in requests:
                self._lanes.add(request)
                if not request.is_continuation:
                    self.requests += 1
            self.size_in_bytes += size_in_bytes
            if not self._sleepers:
                return False
            # A device that is waiting out the delay wakes by itself.
            if any(self._sleepers.values()) and not self._candidate().complete:
                return True
            sleeper, _ = self._sleepers.popitem()
        sleeper.wake()
        return True

    def take(self, pipe: SelfPipe | None, *, only_look: bool = False) -> list[PendingRequest]:
        """The next batch. With a pipe it waits until one is due, or the queue is closed."""
        while True:
            with self._lock:
                if pipe:
                    self._sleepers.pop(pipe, None)
                candidate = self._candidate()
                requests = candidate.requests
                if candidate.due:
                    if only_look:
                        return requests
                    self._lanes.take(requests)
                    self._forget(requests)
                    if self._requests and self._sleepers:
                        self._sleepers.popitem()[0].wake()
                    return requests
                if self._closed or not pipe:
                    return []
                timeout = self._sleepers[pipe] = candidate.remaining_delay if requests else None
            pipe.wait(timeout)

    def peek(self) -> Candidate[PendingRequest]:
        """The batch that the next device to finish will take. Empty if a device is idle."""
        with self._lock:
            candidate = _NOTHING if self._sleepers else self._candidate()
            if sum([request.rows for request in candidate.requests]) == self._policy.max_batch_size:
                self._next_batch = candidate.requests
            return candidate

    def sweep(self, now: float) -> tuple[list[PendingRequest], float]:
        """Removes abandoned and expired requests. Returns the expired, and the next deadline."""
        with self._lock:
            self._remove([request for request in self._requests if request.outputs.done()])
            expired = [request for request in self._requests if request.deadline <= now]
            self._remove(expired)
            return expired, min((request.deadline for request in self._requests), default=math.inf)

    def drain(self) -> None:
        with self._lock:
            self._lanes.max_delay = 0.0
            while self._sleepers:
                self._sleepers.popitem()[0].wake()

    def close(self) -> None:
        self._closed = True
        self.drain()

    def _candidate(self) -> Candidate[PendingRequest]:
        if not self._requests:
            return _NOTHING
        now = time.monotonic()
        if self._next_batch:
            for request in self._next_batch:
                if request.deadline <= now or request.outputs.done():
                    break
            else:
                return Candidate(self._next_batch, complete=True)
        merges = self._policy.merge_requests
        if not merges or (len(self._requests) == 1 and not self._lanes.max_delay):
            first = next(iter(self._requests))
            if first.deadline > now and not first.outputs.done():
                return Candidate([first], not merges or first.rows == self._policy.max_batch_size)
        abandoned: set[PendingRequest] = set()

        def eligible(requests: Iterable[PendingRequest]) -> Iterator[PendingRequest]:
            for request in requests:
                # A caller may leave at any moment, so a request that was just seen may be gone.
                if request.outputs.done():
                    abandoned.add(request)
                # An expired request stays until the event loop sweeps it out and tells its caller.
                elif request.deadline > now:
                    yield request

        candidate = self._lanes.next_batch(now, eligible)
        if abandoned:
            self._remove(abandoned)
            if not candidate.requests or not abandoned.isdisjoint(candidate.requests):
                return self._candidate()
        return candidate

    def _remove(self, requests: Collection[PendingRequest]) -> None:
        self._lanes.remove(requests)
        self._forget(requests)

    def _forget(self, requests: Iterable[PendingRequest]) -> None:
        self._next_batch = []
        for request in requests:
            self.size_in_bytes -= request.size_in_bytes
            if not request.is_continuation:
                self.requests -= 1
