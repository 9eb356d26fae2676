"""Which of the waiting requests run next.

Requests of one layout form a lane. Within a lane the rule is that of Triton's dynamic batcher.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from npuserve_runtime.models.policy import BatchingPolicy

# How many batches of other lanes may go ahead of the oldest request once it is due. Full batches
# keep the device useful, and the limit keeps a rare layout from starving.
_MOST_OVERTAKES = 2


class Waiting(Protocol):
    rows: int
    arrived: float

    @property
    def layout(self) -> Hashable: ...


_W = TypeVar("_W", bound=Waiting)


class Candidate(NamedTuple, Generic[_W]):
    requests: list[_W]
    # Whether waiting longer would bring no better batch.
    complete: bool
    # How much longer it may wait for more requests.
    remaining_delay: float = 0.0

    @property
    def due(self) -> bool:
        return bool(self.requests) and (self.complete or self.remaining_delay <= 0)


@dataclass(slots=True)
class _Lane(Generic[_W]):
    requests: dict[_W, None]
    rows: int = 0


class Lanes(Generic[_W]):
    """The waiting requests. It has no lock, clock or thread of its own."""

    def __init__(self, policy: BatchingPolicy) -> None:
        self._policy = policy
        self.max_delay = policy.max_delay
        # A dict keeps the order of arrival, and removes from anywhere at once.
        self.waiting: dict[_W, _Lane[_W]] = {}
        self._lanes: dict[Hashable, _Lane[_W]] = {}
        self._overtakes = 0

    def add(self, request: _W) -> None:
        lane = self._lanes.get(request.layout)
        if lane is None:
            lane = self._lanes[request.layout] = _Lane({})
        self.waiting[request] = lane
        lane.requests[request] = None
        lane.rows += request.rows

    def remove(self, requests: Iterable[_W]) -> None:
        for request in requests:
            lane = self.waiting.pop(request)
            del lane.requests[request]
            lane.rows -= request.rows
            if not lane.requests:
                del self._lanes[request.layout]

    def take(self, requests: list[_W]) -> None:
        """Removes a batch that is about to run."""
        overtakes = self.waiting[requests[0]] is not next(iter(self.waiting.values()))
        self._overtakes = self._overtakes + 1 if overtakes else 0
        self.remove(requests)

    def next_batch(
        self, now: float, eligible: Callable[[Iterable[_W]], Iterator[_W]] = iter
    ) -> Candidate[_W]:
        """That of the oldest request, unless only another lane's is complete.

        `eligible` leaves out the requests that should no longer run.
        """
        oldest = next(eligible(self.waiting), None)
        if oldest is None:
            return Candidate([], complete=False)
        own = self._in_lane(oldest, now, eligible)
        if own.complete or len(self._lanes) == 1:
            return own
        if own.due and self._overtakes >= _MOST_OVERTAKES:
            return own
        fewest = (self._policy.preferred_batch_sizes or (self._policy.max_batch_size,))[0]
        heads = [
            head
            for lane in self._lanes.values()
            if lane.rows >= fewest and (head := next(eligible(lane.requests), oldest)) is not oldest
        ]
        for head in sorted(heads, key=lambda request: request.arrived):
            if (other := self._in_lane(head, now, eligible)).complete:
                return other
        return own

    def _in_lane(
        self, head: _W, now: float, eligible: Callable[[Iterable[_W]], Iterator[_W]]
    ) -> Candidate[_W]:
        remaining_delay = head.arrived + self.max_delay - now if self.max_delay else 0.0
        return _longest_run(eligible(self.waiting[head].requests), self._policy, remaining_delay)


def _longest_run(
    lane: Iterable[_W], policy: BatchingPolicy, remaining_delay: float
) -> Candidate[_W]:
    """As many requests as fit a batch, in order, cut back to a preferred size unless overdue."""
    preferred = policy.preferred_batch_sizes or (policy.max_batch_size,)
    largest_preferred, limit = preferred[-1], policy.max_batch_size
    requests: list[_W] = []
    rows = preferred_count = 0
    closed = not policy.merge_requests
    for request in lane:
        rows_with_it = rows + request.rows
        if requests:
            if rows_with_it > largest_preferred and not preferred_count:
                preferred_count = len(requests)
            if closed or rows_with_it > limit:
                closed = True
                break
        requests.append(request)
        rows = rows_with_it
        if rows in preferred:
            preferred_count = len(requests)
    if preferred_count and remaining_delay >= 0:
        return Candidate(requests[:preferred_count], True, remaining_delay)
    return Candidate(requests, closed or rows >= largest_preferred, remaining_delay)
