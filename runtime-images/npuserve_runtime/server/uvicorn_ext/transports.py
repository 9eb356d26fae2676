"""What uvicorn gets in place of a socket's transport: fewer writes, and a gentler close."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

_LINGER_SECONDS = 2.0
_FINAL_HEADS = (b"HTTP/1.1 2", b"HTTP/1.1 4", b"HTTP/1.1 5")


class _GatheringTransport:
    """Keeps what is written until `flush`.

    uvicorn writes headers, body and trailers apart, and each write is a system call and a packet.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._unsent: list[bytes] = []
        self._closing = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if not self._closing and not self._transport.is_closing():
            self._transport.writelines(unsent)

    def is_closing(self) -> bool:
        return self._closing or self._transport.is_closing()

    def close(self) -> None:
        """Closes our half, and gives the peer time to close its own.

        Closing both with data unread sends a reset, which can destroy a reply on its way.
        """
        if self.is_closing():
            return
        self.flush()
        self._closing = True
        transport = self._transport
        transport.set_protocol(_Lingering(transport, transport.get_protocol()))
        transport.write_eof()
        transport.resume_reading()


class Http1Transport(_GatheringTransport):
    """Holds back a reply's head, because our applications send the body straight after it."""

    def write_whole(self, reply: bytes) -> None:
        if not (self._closing or self._transport.is_closing()):
            self._transport.write(reply)

    def write(self, data: bytes) -> None:
        if self._unsent:
            self._unsent.append(data)
            self.flush()
        elif data:
            self._unsent.append(data)
            if not data.startswith(_FINAL_HEADS):
                self.flush()


class Http2Transport(_GatheringTransport):
    """Sends once per turn of the loop, so that the replies of a whole batch go together."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self._loop = asyncio.get_running_loop()
        self._holding_back = False

    @contextlib.contextmanager
    def holding_back(self) -> Iterator[Callable[[bytes], None]]:
        """Meanwhile nothing is sent, but for what is given to the function that this yields."""
        self.flush()
        self._holding_back = True
        try:
            yield self._transport.write
        finally:
            self._holding_back = False
            self.flush()

    def flush(self) -> None:
        if not self._holding_back:
            super().flush()

    def write(self, data: bytes) -> None:
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(data)


class _Lingering(asyncio.Protocol):
    """Discards what still arrives."""

    def __init__(self, transport: asyncio.Transport, owner: asyncio.BaseProtocol) -> None:
        self._owner = owner
        self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._owner.connection_lost(exc)
