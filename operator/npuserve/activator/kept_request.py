"""The one message of a unary gRPC call, kept so that it can be sent again."""

import asyncio
from collections.abc import AsyncIterator

from npuserve.activator.request_queue import Visit


class KeptRequest:
    def __init__(self, requests: AsyncIterator[bytes], visit: Visit) -> None:
        self._requests, self._visit = requests, visit
        self._reading: asyncio.Task[bytes | None] | None = None
        self._is_counted = False
        # The bound on bytes left no space for it, so it was sent once and let go.
        self.is_dropped = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._reading = self._reading or asyncio.create_task(self._read())
        # A pod may refuse the call before the caller has sent all of it.
        message = await asyncio.shield(self._reading)
        if message is None:
            return
        self._is_counted = self._is_counted or self._visit.hold_if_it_fits(len(message))
        if not self._is_counted:
            self._reading, self.is_dropped = None, True
        yield message

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read(self) -> bytes | None:
        return await anext(self._requests, None)
