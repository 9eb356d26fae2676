"""What uvicorn gets in place of a socket's transport: fewer writes, and a gentler close,
and a bound on what the caller does not read.
"""

import asyncio
import contextlib
import fcntl
import sys
import termios
from collections.abc import Callable, Iterator
from functools import partial

from npuserve_runtime.server.core.service import InferenceService

_LINGER_SECONDS = 2.0
# Copying it behind its head is quicker than a write of two buffers.
_SMALL_BODY_BYTES = 64 << 10
_FINAL_HEADS = (b"HTTP/1.1 2", b"HTTP/1.1 4", b"HTTP/1.1 5")


class _GatheringTransport:
    """Keeps what is written until `flush`.

    uvicorn writes headers, body and trailers apart, and each write is a system call and a packet.
    """

    def __init__(self, transport: asyncio.Transport, service: InferenceService) -> None:
        self._transport = transport
        self._replies = service.replies
        self._unsent: list[bytes] = []
        self._closing = False
        # By name, because a `__getattr__` would slow every other attribute.
        self.get_extra_info = transport.get_extra_info
        self.abort = transport.abort
        self.get_write_buffer_size = transport.get_write_buffer_size
        self.pause_reading = transport.pause_reading
        self.resume_reading = transport.resume_reading

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if not self._closing and not self._transport.is_closing():
            self._transport.writelines(unsent)
            if self._transport.get_write_buffer_size():
                self._watch_unsent()

    def is_closing(self) -> bool:
        return self._closing or self._transport.is_closing()

    def undelivered_bytes(self) -> int:
        return self._transport.get_write_buffer_size() + _bytes_in_kernel(self._transport)

    def close(self) -> None:
        """Closes our half, and gives the peer time to close its own.

        Closing both with data unread sends a reset, which can destroy a reply on its way.
        """
        if self.is_closing():
            return
        self.flush()
        self._closing = True
        transport = self._transport
        transport.set_protocol(_Lingering(transport, self.undelivered_bytes))
        transport.write_eof()
        transport.resume_reading()

    def _watch_unsent(self) -> None:
        transport = self._transport
        in_kernel = partial(_bytes_in_kernel, transport)
        self._replies.watch(self, transport.get_write_buffer_size, transport.abort, in_kernel)


class Http1Transport(_GatheringTransport):
    """Holds back a reply's head, because our applications send the body straight after it."""

    def write_whole(self, head: bytes, body: bytes) -> bool:
        """Returns whether the connection is open."""
        transport = self._transport
        if self._closing or transport.is_closing():
            return False
        if len(body) < _SMALL_BODY_BYTES:
            transport.write(head + body)
        else:
            transport.writelines((head, body))
        if transport.get_write_buffer_size():
            self._watch_unsent()
        return True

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

    def __init__(self, transport: asyncio.Transport, service: InferenceService) -> None:
        super().__init__(transport, service)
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
    """Discards what still arrives, for as long as the last reply keeps moving."""

    def __init__(self, transport: asyncio.Transport, undelivered: Callable[[], int]) -> None:
        self._transport, self._owner = transport, transport.get_protocol()
        self._undelivered = undelivered
        self._wait(undelivered())

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._owner.connection_lost(exc)

    def _wait(self, left: int) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._look, left)

    def _look(self, before: int) -> None:
        if 0 < (left := self._undelivered()) < before:
            self._wait(left)
        else:
            self._transport.close()


def _bytes_in_kernel(transport: asyncio.Transport) -> int:
    """Sent, and not yet acknowledged: up to megabytes. Only Linux tells."""
    if connection := transport.get_extra_info("socket"):
        with contextlib.suppress(OSError, ValueError):
            count = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(count, sys.byteorder)
    return 0
