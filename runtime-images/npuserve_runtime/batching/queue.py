"""The jobs that wait for a device, shared between an event loop and the devices' threads."""

import threading
import time
from collections.abc import Iterable, Iterator

from npuserve_runtime.batching.dispatch import Candidate, Lanes
from npuserve_runtime.batching.request import Job
from npuserve_runtime.batching.wakeup import Doorbell
from npuserve_runtime.models.policy import BatchingPolicy

_NOTHING: Candidate[Job] = Candidate([], complete=False)


class JobQueue:
    def __init__(self, policy: BatchingPolicy) -> None:
        self._policy = policy
        self._lock = threading.Lock()
        self._lanes: Lanes[Job] = Lanes(policy)
        self._jobs = self._lanes.waiting
        # The idle devices, each with how long it sleeps unless it is woken.
        self._sleepers: dict[Doorbell, float | None] = {}
        # A full batch that `peek` found, which the next device need not look for while it idles.
        self._foreseen: list[Job] = []
        self._closed = False
        self.size_in_bytes = 0
        self._sequels = 0

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def requests(self) -> int:
        """Those that have not begun to run."""
        return max(0, len(self._jobs) - self._sequels)

    def put(self, jobs: list[Job], size_in_bytes: int) -> bool:
        """Returns whether a device is idle."""
        with self._lock:
            for job in jobs:
                self._lanes.add(job)
                if job.is_sequel:
                    self._sequels += 1
            self.size_in_bytes += size_in_bytes
            if not self._sleepers:
                return False
            # A device that is waiting out the delay wakes by itself.
            if any(self._sleepers.values()) and not self._candidate().complete:
                return True
            sleeper, _ = self._sleepers.popitem()
        sleeper.ring()
        return True

    def take(self, doorbell: Doorbell | None) -> list[Job]:
        """The next batch. With a doorbell it waits until one is due, or the queue is closed."""
        while True:
            with self._lock:
                if doorbell:
                    self._sleepers.pop(doorbell, None)
                candidate = self._candidate()
                jobs = candidate.jobs
                if candidate.due:
                    self._lanes.take(jobs)
                    self._forget(jobs)
                    if self._jobs and self._sleepers:
                        self._sleepers.popitem()[0].ring()
                    return jobs
                if self._closed or not doorbell:
                    return []
                timeout = self._sleepers[doorbell] = candidate.remaining_delay if jobs else None
            doorbell.wait(timeout)

    def peek(self) -> Candidate[Job]:
        """The batch that the next device to finish will take. Empty if a device is idle."""
        with self._lock:
            candidate = _NOTHING if self._sleepers else self._candidate()
            if sum([job.rows for job in candidate.jobs]) == self._policy.max_batch_size:
                self._foreseen = candidate.jobs
            return candidate

    def sweep(self, now: float) -> tuple[list[Job], float]:
        """Removes abandoned and expired jobs. Returns the expired, and the next deadline."""
        with self._lock:
            self._remove([job for job in self._jobs if job.outputs.done()])
            expired = [job for job in self._jobs if job.deadline <= now]
            self._remove(expired)
            return expired, min((job.deadline for job in self._jobs), default=float("inf"))

    def stop_delaying(self) -> None:
        with self._lock:
            self._lanes.max_delay = 0.0
            while self._sleepers:
                self._sleepers.popitem()[0].ring()

    def close(self) -> None:
        self._closed = True
        self.stop_delaying()

    def _candidate(self) -> Candidate[Job]:
        if not self._jobs:
            return _NOTHING
        now = time.monotonic()
        if self._foreseen:
            for job in self._foreseen:
                if job.deadline <= now or job.outputs.done():
                    break
            else:
                return Candidate(self._foreseen, complete=True)
        merges = self._policy.merge_requests
        if not merges or (len(self._jobs) == 1 and not self._lanes.max_delay):
            first = next(iter(self._jobs))
            if first.deadline > now and not first.outputs.done():
                return Candidate([first], not merges or first.rows == self._policy.max_batch_size)
        abandoned: set[Job] = set()

        def wanted(jobs: Iterable[Job]) -> Iterator[Job]:
            for job in jobs:
                # A caller may leave at any moment, so a job that was just seen may be gone.
                if job.outputs.done():
                    abandoned.add(job)
                # An expired job stays until the event loop sweeps it out and tells its caller.
                elif job.deadline > now:
                    yield job

        candidate = self._lanes.next_batch(now, wanted)
        if abandoned:
            self._remove(abandoned)
            if not candidate.jobs or not abandoned.isdisjoint(candidate.jobs):
                return self._candidate()
        return candidate

    def _remove(self, jobs: list[Job] | set[Job]) -> None:
        self._lanes.remove(jobs)
        self._forget(jobs)

    def _forget(self, jobs: Iterable[Job]) -> None:
        self._foreseen = []
        for job in jobs:
            self.size_in_bytes -= job.size_in_bytes
            if job.is_sequel:
                self._sequels -= 1
