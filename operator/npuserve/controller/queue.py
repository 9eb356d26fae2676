"""The work queue: each model is queued once, and reconciled by one worker at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from npuserve.kube_objects.kinds import Key

_log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30


class WorkQueue:
    def __init__(self) -> None:
        self._order: asyncio.Queue[Key] = asyncio.Queue()
        self._queued: set[Key] = set()
        self._running_since: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._queued)

    @property
    def longest_run_seconds(self) -> float:
        return time.monotonic() - min(self._running_since.values(), default=time.monotonic())

    def add(self, key: Key) -> None:
        if key not in self._queued and key not in self._running_since:
            self._order.put_nowait(key)
        self._queued.add(key)

    async def work(self, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        """`reconcile` returns the seconds after which to requeue the model, if at all."""
        while True:
            key = await self._order.get()
            self._queued.remove(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._running_since[key] = time.monotonic()
            delay = await self._run(key, reconcile)
            del self._running_since[key]
            if key in self._queued:
                self._order.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            # A reconcile that writes nothing never waits, and must not starve the watches.
            await asyncio.sleep(0)

    async def _run(
        self, key: Key, reconcile: Callable[[Key], Awaitable[float | None]]
    ) -> float | None:
        try:
            delay = await reconcile(key)
        except Exception:
            _log.exception("Reconciling failed", extra={"model": "/".join(key)})
            failures = self._failures[key] = min(self._failures.get(key, 0) + 1, 16)
            return min(_FIRST_RETRY_SECONDS * 2.0**failures, _LONGEST_RETRY_SECONDS)
        self._failures.pop(key, None)
        return delay
