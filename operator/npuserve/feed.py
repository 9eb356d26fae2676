"""A value that one process publishes and others follow: a line of JSON for each change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import aiohttp
from aiohttp import web
from pydantic import BaseModel

_Value = TypeVar("_Value", bound=BaseModel)

_HEARTBEAT_SECONDS = 3
# Changes within this time are sent as one.
_GATHER_SECONDS = 0.05
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=4 * _HEARTBEAT_SECONDS)
_MAX_LINE_BYTES = 8 << 20

_RECONNECT_SECONDS = 0.5

FEED_ERRORS = (aiohttp.ClientError, TimeoutError, ValueError)


class Feed:
    def __init__(self, current: Callable[[], BaseModel]) -> None:
        self._current = current
        self._line: bytes | None = None
        self._changed = asyncio.Event()

    def announce_change(self) -> None:
        self._line = None
        self._changed.set()
        self._changed = asyncio.Event()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while True:
                changed = self._changed
                self._line = self._line or self._current().model_dump_json().encode() + b"\n"
                await response.write(self._line)
                await asyncio.sleep(_GATHER_SECONDS)
                while not await _is_set_soon(changed):
                    await response.write(b"\n")
        return response


async def _is_set_soon(event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), _HEARTBEAT_SECONDS)
    return event.is_set()


async def follow(url: str, kind: type[_Value]) -> AsyncIterator[_Value]:
    """The present value, then each new one. Ends or raises one of FEED_ERRORS when it breaks."""
    async with (
        aiohttp.ClientSession(timeout=_TIMEOUT, read_bufsize=_MAX_LINE_BYTES) as session,
        session.get(url, allow_redirects=False, raise_for_status=True) as response,
    ):
        async for line in response.content:
            if line.strip():
                yield kind.model_validate_json(line)


async def keep_following(
    url: str, kind: type[_Value], take: Callable[[_Value | None], None]
) -> None:
    """Hands over each value, and None whenever the feed breaks, until it is cancelled."""
    while True:
        try:
            with contextlib.suppress(*FEED_ERRORS):
                async for value in follow(url, kind):
                    take(value)
                    # The publisher may be a tenant's pod, and send without end.
                    await asyncio.sleep(_GATHER_SECONDS)
        finally:
            take(None)
        await asyncio.sleep(_RECONNECT_SECONDS)
