"""The ASGI interface, and the cancelling of work whose caller has disconnected."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from npuserve_runtime.protocol.errors import CallerGone

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = dict[bytes, bytes]

_PERIOD = 0.01


class DisconnectWatcher:
    """ASGI tells of a disconnect only to a task that waits for it, and a task is costly.

    So a request gets one only after it has lasted a whole period. Most never do.
    """

    def __init__(self) -> None:
        self._new: dict[asyncio.Future[Any], Receive] = {}
        self._older: dict[asyncio.Future[Any], Receive] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        self._ticking = False

    def watch(self, work: asyncio.Future[Any], receive: Receive) -> None:
        """The body must have been read. Call `forget` when `work` has been awaited."""
        self._new[work] = receive
        if not self._ticking:
            self._ticking = True
            work.get_loop().call_later(_PERIOD, self._tick)

    def forget(self, work: asyncio.Future[Any]) -> None:
        if self._new.pop(work, None) is None:
            self._older.pop(work, None)
        if work.cancelled():
            task = asyncio.current_task()
            if task and not task.cancelling():
                raise CallerGone("the caller has gone away")

    def _tick(self) -> None:
        for work, receive in self._older.items():
            self._start_watcher(work, receive)
        self._older, self._new = self._new, {}
        self._ticking = bool(self._older)
        if self._ticking:
            asyncio.get_running_loop().call_later(_PERIOD, self._tick)

    def _start_watcher(self, work: asyncio.Future[Any], receive: Receive) -> None:
        async def cancel_on_disconnect() -> None:
            if (await receive())["type"] == "http.disconnect":
                work.cancel()

        def stop(_: object) -> None:
            watcher.cancel()
            self._watchers.discard(watcher)

        watcher = asyncio.create_task(cancel_on_disconnect())
        self._watchers.add(watcher)
        work.add_done_callback(stop)
