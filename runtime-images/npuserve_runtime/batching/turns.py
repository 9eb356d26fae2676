"""Members of a pool take each card in turns, in the order in which they came to have a batch.

A member that has had its turn goes to the back of the line. So however many requests it has, it
costs another member one batch of waiting.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.workers.worker import WorkerBackend

# A worker that hangs is ended only after `hang_timeout`. The others go on long before that.
_SHORTEST_LEASE_SECONDS = 1.0
_LEASE_IN_BATCHES = 3
_LOOK_EVERY_SECONDS = 0.25

# Is told when the calling thread begins to work for a member, and when it ends.
Mark = Callable[[bool], None]


class Line:
    """For one card. Batches of one member may overlap on it, as they do outside a pool."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.holders: set[Seat] = set()
        self.waiting: deque[Seat] = deque()

    def enter(self, seat: "Seat") -> None:
        with self._lock:
            self.waiting.append(seat)
            self._advance()
        while not seat.called.acquire(timeout=_LOOK_EVERY_SECONDS):
            with self._lock:
                now = time.monotonic()
                self.holders = {each for each in self.holders if each.lease_ends > now}
                self._advance()

    def leave(self, seat: "Seat") -> None:
        with self._lock:
            self.holders.discard(seat)
            self._advance()

    def _advance(self) -> None:
        waiting = self.waiting
        while waiting and all(each.sharer is waiting[0].sharer for each in self.holders):
            self.holders.add(seat := waiting.popleft())
            seat.called.release()


@dataclass(frozen=True, eq=False)
class Sharer:
    """One revision of a member."""

    # By the card's number. It makes those that it lacks.
    lines: Mapping[int, Line]
    new_mark: Callable[[], Mark]


# That of the revision which this thread loads. None outside a pool.
CURRENT: ContextVar[Sharer | None] = ContextVar("sharer", default=None)


class Seat:
    """One instance's place in the lines of its cards. It belongs to the instance's thread."""

    def __init__(self, sharer: Sharer, cards: Sequence[int], *, is_in_worker: bool) -> None:
        self.sharer = sharer
        self.called = threading.Lock()
        self.called.acquire()
        self.lease_ends = math.inf
        # Always in one order, so that two seats never wait for each other.
        self._lines = [sharer.lines[number] for number in sorted(cards)]
        self._is_in_worker = is_in_worker
        # What a worker does cannot end the server.
        self._mark = None if is_in_worker else sharer.new_mark()
        self._since: float | None = None
        self._longest = 0.0

    def enter(self) -> None:
        for line in self._lines:
            line.enter(self)
        if self._mark:
            self._mark(True)
        self._begin()

    def may_stay(self) -> bool:
        """For another batch, since nobody waits."""
        if self._since is None:
            return False
        for line in self._lines:
            if line.waiting or self not in line.holders:
                return False
        if self._is_in_worker:
            self._begin()
        return True

    def leave(self) -> None:
        if self._since is None:
            return
        self._begin()
        self._since, self.lease_ends = None, math.inf
        if self._mark:
            self._mark(False)
        for line in self._lines:
            line.leave(self)

    def _begin(self) -> None:
        now = time.monotonic()
        if self._is_in_worker:
            # A batch that outlasted its lease may have hung, so it only doubles the next one.
            took = min(now, self.lease_ends) - (self._since or now)
            self._longest = max(self._longest, took * (2 / 3 if now > self.lease_ends else 1))
            self.lease_ends = now + max(_SHORTEST_LEASE_SECONDS, _LEASE_IN_BATCHES * self._longest)
        self._since = now


def seats_for(model: LoadedModel) -> list[Seat]:
    """One for each instance, or none outside a pool."""
    if (sharer := CURRENT.get()) is None:
        return []
    # Nothing tells whether a handler's predict uses a card. If it does not, the card would idle.
    is_code = model.triton_config.backend == "python"
    return [
        Seat(
            sharer,
            () if is_code else each.backend.cards().numbers,
            is_in_worker=isinstance(each.backend, WorkerBackend),
        )
        for each in model.instances
    ]
