"""Which requests may wait, and when each gets its turn in the engine."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from http import HTTPStatus
from typing import Any

from npuserve_runtime.contract import openai


class Refusal(Exception):
    """Ends a request with an error in OpenAI's form."""

    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(body["error"]["message"])
        self.status, self.body = status, body

    @classmethod
    def of(cls, status: int, message: str, code: str | None = None) -> "Refusal":
        return cls(status, openai.error_body(status, message, code))


def _busy(message: str) -> Refusal:
    return Refusal.of(HTTPStatus.SERVICE_UNAVAILABLE, message, "overloaded")


class Admission:
    """The engines' own queues have no bound, so an engine gets only what it can run."""

    def __init__(
        self, max_sequences: int, max_queue_size: int, max_bytes: int, timeout: float | None
    ) -> None:
        self._max_requests, self._bytes_left = max_sequences + max_queue_size, max_bytes
        self._turns, self._timeout = asyncio.Semaphore(max_sequences), timeout
        self.requests = self.waiting = self._running = 0
        self._busy_seconds = 0.0
        self._busy_since = self._idle_since = time.monotonic()

    @property
    def busy_seconds(self) -> float:
        """For how long the engine has had a request."""
        return self._busy_seconds + (time.monotonic() - self._busy_since if self._running else 0)

    @property
    def idle_seconds(self) -> float:
        return 0 if self.requests else time.monotonic() - self._idle_since

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.requests >= self._max_requests:
            raise _busy("The model's queue is full.")
        self.requests += 1
        try:
            yield
        finally:
            self.requests, self._idle_since = self.requests - 1, time.monotonic()

    def take_bytes(self, size: int) -> None:
        """A negative size gives them back."""
        if size > self._bytes_left:
            raise _busy("The model's open requests are too large to take another.")
        self._bytes_left -= size

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            async with asyncio.timeout(self._timeout):
                await self._turns.acquire()
        except TimeoutError:
            raise _busy(f"The request waited {self._timeout:g} s in the model's queue.") from None
        finally:
            self.waiting -= 1
        self._count_running(1)
        try:
            yield
        finally:
            self._count_running(-1)
            self._turns.release()

    def _count_running(self, change: int) -> None:
        self._busy_seconds, self._busy_since = self.busy_seconds, time.monotonic()
        self._running += change
