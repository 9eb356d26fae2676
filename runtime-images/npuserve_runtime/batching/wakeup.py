"""How the event loop and the devices' threads wake each other."""

import asyncio
import contextlib
import os
import select
import weakref
from collections import deque
from collections.abc import Callable

_FD_SETSIZE = 1024
_LONGEST_WAIT = 3600.0


class SelfPipe:
    """A pipe, because writing to one lets go of the interpreter lock.

    A thread that a `threading.Condition` wakes finds that lock taken, and goes back to sleep.
    """

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        for end in self._reading, self._writing:
            weakref.finalize(self, os.close, end).atexit = False

    def fileno(self) -> int:
        return self._reading

    def wake(self) -> None:
        os.write(self._writing, b"\0")

    def wait(self, timeout: float | None = None) -> None:
        """May return early."""
        if timeout is None or self._is_woken_within(min(timeout, _LONGEST_WAIT)):
            os.read(self._reading, 256)

    def _is_woken_within(self, timeout: float) -> bool:
        # `poll` rounds the timeout up to milliseconds, but `select` takes only low descriptors.
        if self._reading < _FD_SETSIZE:
            return bool(select.select([self._reading], [], [], timeout)[0])
        poller = select.poll()
        poller.register(self._reading, select.POLLIN)
        return bool(poller.poll(timeout * 1000))


class CompletionQueue:
    def __init__(self) -> None:
        """Call it in the loop."""
        self.loop = asyncio.get_running_loop()
        self._calls: deque[Callable[[], None]] = deque()
        self._pipe = SelfPipe()
        self.loop.add_reader(self._pipe.fileno(), self._on_wakeup)

    def post_and_yield(self, call: Callable[[], None]) -> None:
        """The quickest way for a thread that is about to sleep: the loop can run at once."""
        self._calls.append(call)
        self._pipe.wake()

    def post(self, call: Callable[[], None]) -> None:
        """For a thread with urgent work left, which keeps the interpreter for that."""
        # A loop that has been closed has nobody left to tell.
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(call)

    def close(self) -> None:
        self.loop.remove_reader(self._pipe.fileno())
        self._make_calls()

    def _on_wakeup(self) -> None:
        self._pipe.wait()
        self._make_calls()

    def _make_calls(self) -> None:
        while self._calls:
            self._calls.popleft()()
