"""Carries calls from the devices' threads into an event loop."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from npuserve_runtime.batching.self_pipe import Doorbell


class Outbox:
    def __init__(self) -> None:
        """Call it in the loop."""
        self.loop = asyncio.get_running_loop()
        self._calls: deque[Callable[[], None]] = deque()
        self._doorbell = Doorbell()
        self.loop.add_reader(self._doorbell.fileno(), self._answer)

    def post_and_yield(self, call: Callable[[], None]) -> None:
        """The quickest way for a thread that is about to sleep: the loop can run at once."""
        self._calls.append(call)
        self._doorbell.ring()

    def post(self, call: Callable[[], None]) -> None:
        """For a thread with urgent work left, which keeps the interpreter for that."""
        # A loop that has been closed has nobody left to tell.
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(call)

    def close(self) -> None:
        self.loop.remove_reader(self._doorbell.fileno())
        self._make_calls()

    def _answer(self) -> None:
        self._doorbell.wait()
        self._make_calls()

    def _make_calls(self) -> None:
        while self._calls:
            self._calls.popleft()()
