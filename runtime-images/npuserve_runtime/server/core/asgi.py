"""The ASGI interface, and help with huge replies and with callers that disconnect."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from typing import Any, Protocol, overload

from npuserve_runtime.protocol.errors import CallerGone

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_PERIOD = 0.01
_SLICE_BYTES = 16 << 20


class Headers(Protocol):
    """By lower-case name: a dict, or the parser's own block, since a dict is costly to make."""

    @overload
    def get(self, name: bytes, /) -> bytes | None: ...

    @overload
    def get(self, name: bytes, default: bytes, /) -> bytes: ...


async def slices(body: bytes) -> AsyncIterator[bytes]:
    """Sending copies a body twice, which for a huge one would stop the event loop."""
    yield body[:_SLICE_BYTES]
    for start in range(_SLICE_BYTES, len(body), _SLICE_BYTES):
        await asyncio.sleep(0)
        yield body[start : start + _SLICE_BYTES]


async def send_body(send: Send, body: bytes, more_body: bool = False) -> None:
    left = len(body)
    async for part in slices(body):
        left -= len(part)
        await send({"type": "http.response.body", "body": part, "more_body": more_body or left > 0})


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
                raise CallerGone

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
