"""Where one model's requests wait, within bounds of count, bytes and time."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Counter, Gauge, Histogram

from npuserve.activator.messages import Demand, Route

RETRY_AFTER_SECONDS = 5
_NO_LONGER_HELD = "its requests are no longer held"
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 1.0

_LABELS = ("namespace", "inference_model")
_OUTCOMES = ("forwarded", "full", "timeout", "closed")
_REQUESTS = Counter(
    "npuserve_activator_requests", "Requests, by how their wait ended.", (*_LABELS, "outcome")
)
_HELD = Gauge("npuserve_activator_held_requests", "Requests that wait for a model.", _LABELS)
_HELD_BYTES = Gauge("npuserve_activator_held_bytes", "Bytes of the requests that it holds.")
_WAITS = Histogram(
    "npuserve_activator_wait_seconds",
    "How long forwarded requests waited for their model.",
    buckets=(0.1, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 2400),
)


class RetryLaterError(Exception):
    """The caller should try again later."""


@dataclass
class Budget:
    max_requests: int
    max_bytes: int
    requests: int = 0
    bytes: int = 0


class RequestQueue:
    def __init__(
        self, route: Route, own: Budget, shared: Budget, on_change: Callable[[], None]
    ) -> None:
        self.route = route
        self.max_bytes = min(own.max_bytes, shared.max_bytes)
        self.closed = asyncio.Event()
        self._own, self._budgets, self._on_change = own, (own, shared), on_change
        self._labels = route.namespace, route.name
        self._requests = 0
        self._turns = itertools.count()
        self._rerouted = asyncio.Event()
        # A series that starts at zero lets an alert see its first refusal.
        self._outcomes = {each: _REQUESTS.labels(*self._labels, each) for each in _OUTCOMES}

    @property
    def demand(self) -> Demand:
        return Demand(held=self._own.requests, requests=self._requests)

    def reroute(self, route: Route) -> None:
        self.route = route
        self._rerouted.set()
        self._rerouted = asyncio.Event()

    def close(self) -> None:
        self.closed.set()
        self._rerouted.set()

    @contextlib.contextmanager
    def enqueue(self) -> Iterator["PendingRequest"]:
        """Wakes the model, even if the request then finds the queue full."""
        self._requests += 1
        self._on_change()
        pending = PendingRequest(self)
        try:
            yield pending
        finally:
            pending.release()

    def has_space(self, size: int) -> bool:
        return all(budget.bytes + size <= budget.max_bytes for budget in self._budgets)

    def take(self, *, requests: int = 0, size: int = 0) -> None:
        """Negative amounts give back."""
        for budget in self._budgets:
            if budget.requests + requests > budget.max_requests:
                raise self.refusal("full", "too many requests wait for it")
            if budget.bytes + size > budget.max_bytes:
                raise self.refusal("full", "the requests that wait for it are too large")
        for budget in self._budgets:
            budget.requests += requests
            budget.bytes += size
        _HELD_BYTES.inc(size)
        if requests:
            _HELD.labels(*self._labels).inc(requests)
            self._on_change()

    def refusal(self, outcome: str, why: str) -> RetryLaterError:
        self._outcomes[outcome].inc()
        is_stuck = self.route.lacks_card and not self.route.http_backends
        cause = ": no card is free for it" if is_stuck else ""
        return RetryLaterError(f"model {self.route.name} is waking, and {why}{cause}")

    def count_forwarded(self, waited_seconds: float) -> None:
        self._outcomes["forwarded"].inc()
        _WAITS.observe(waited_seconds)

    async def backend(self, backends_of: Callable[[Route], list[str]]) -> str:
        while not (self.closed.is_set() or backends_of(self.route)):
            await self._rerouted.wait()
        if not (backends := backends_of(self.route)):
            raise self.refusal("closed", _NO_LONGER_HELD)
        return backends[next(self._turns) % len(backends)]


class PendingRequest:
    """One request, from its arrival until a pod has it."""

    def __init__(self, queue: RequestQueue) -> None:
        self._queue = queue
        self._arrived = time.monotonic()
        self._deadline = self._arrived + queue.route.wake_timeout
        self._size = 0
        self._is_waiting = False
        self._pause = _FIRST_PAUSE_SECONDS

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def hold(self, size: int) -> None:
        self._queue.take(size=size)
        self._size += size

    def hold_if_it_fits(self, size: int) -> bool:
        if fits := self._queue.has_space(size):
            self.hold(size)
        return fits

    def release(self) -> None:
        self._count_as_waiting(False)
        self._queue.take(size=-self._size)
        self._size = 0

    def timed_out(self) -> RetryLaterError:
        return self._queue.refusal(
            "timeout", f"did not answer within {self._queue.route.wake_timeout:g} s"
        )

    async def backend(self, backends_of: Callable[[Route], list[str]]) -> str:
        """A ready pod. If it does not take the request, `pause` and ask again."""
        if backends_of(self._queue.route):
            return await self._queue.backend(backends_of)
        self._count_as_waiting(True)
        try:
            async with asyncio.timeout(self.seconds_left):
                return await self._queue.backend(backends_of)
        except TimeoutError:
            raise self.timed_out() from None
        finally:
            self._count_as_waiting(False)

    async def pause(self) -> None:
        """The request counts as held again, so the operator adds replicas and keeps the route."""
        self._count_as_waiting(True)
        # At random, or all that a full queue sent away would come back together.
        await asyncio.sleep(min(self._pause * random.uniform(0.5, 1), self.seconds_left))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        if self.seconds_left <= 0:
            raise self.timed_out()
        # Nothing keeps a closed queue's addresses up to date.
        if self._queue.closed.is_set():
            raise self._queue.refusal("closed", _NO_LONGER_HELD)

    def forwarded(self) -> None:
        self._queue.count_forwarded(time.monotonic() - self._arrived)

    def _count_as_waiting(self, is_waiting: bool) -> None:
        self._queue.take(requests=is_waiting - self._is_waiting)
        self._is_waiting = is_waiting
