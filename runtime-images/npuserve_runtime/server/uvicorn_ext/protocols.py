"""uvicorn's two protocols, adjusted."""

import asyncio
import struct
from typing import cast

import zttp
from uvicorn.protocols.http.zttp_h2_impl import RequestResponseCycle, ZttpH2Protocol
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from npuserve_runtime.server.core.asgi import Send
from npuserve_runtime.server.uvicorn_ext.fast_path import FastPathProtocol
from npuserve_runtime.server.uvicorn_ext.transports import Http1Transport, Http2Transport

_QUIET_SECONDS = 0.025
_GOAWAY_GRACE_SECONDS = 1.0
_ANY_STREAM = 2**31 - 1
# zttp drops a connection at its 4,097th call or 257th cancellation, and has no setting for that.
# The margins are for what the client sends before it has read our GOAWAY.
_MOST_CALLS, _MOST_CANCELLATIONS = 3500, 64
# Half of what a gRPC client keeps of a call, so that it can send it again.
_SMALL_CALL_BYTES = 128 << 10
# zttp invites 64 KiB a round trip, has no setting for that, and renews the window as it parses.
# These frames (SETTINGS_INITIAL_WINDOW_SIZE, then WINDOW_UPDATE) let a large tensor come at once.
_WINDOW_BYTES = 4 << 20
_WIDER_WINDOW = struct.pack(">xHBBI HI", 6, 0x4, 0, 0, 0x4, _WINDOW_BYTES) + struct.pack(
    ">xHBBI I", 4, 0x8, 0, 0, _WINDOW_BYTES
)


def unsent_bytes(send: Send) -> int:
    """What an HTTP/2 `send` has taken and the caller has no room for. It never waits for room."""
    cycle = getattr(send, "__self__", None)
    return (cycle.stream.pending_bytes or 0) if isinstance(cycle, RequestResponseCycle) else 0


class _LoopWithoutIdleTimers:
    """uvicorn sets and cancels a timer for every request, and has no switch for that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.create_task = loop.create_task

    def call_later(self, delay: float, callback: object) -> None:
        return None


class Http1Connection(ZttpProtocol):
    """Not on httptools, which drops the body of a request that offers an upgrade, as Java's do."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.loop = cast(asyncio.AbstractEventLoop, _LoopWithoutIdleTimers(self.loop))
        super().connection_made(cast(asyncio.Transport, Http1Transport(transport)))


class InferenceConnection(FastPathProtocol, Http1Connection):
    """For a port that serves `HttpApp`."""


class Http2Connection(ZttpH2Protocol):
    """Takes care over GOAWAY, because gRPC clients repeat a refused call only if it is small."""

    _closing: asyncio.Task[None] | None = None
    _calls = _cancellations = _bytes_since_call = 0
    _carries_large_calls = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._output = Http2Transport(transport)
        super().connection_made(cast(asyncio.Transport, self._output))
        self._output.write(_WIDER_WINDOW)

    def data_received(self, data: bytes) -> None:
        self._bytes_since_call += len(data)
        self._carries_large_calls |= self._bytes_since_call > _SMALL_CALL_BYTES
        super().data_received(data)

    def handle_request(self, event: zttp.Request) -> None:
        self._calls, self._bytes_since_call = self._calls + 1, 0
        if self._calls == _MOST_CALLS:
            self.go_away()
        super().handle_request(event)

    def handle_rst_stream(self, event: zttp.RstStream) -> None:
        self._cancellations += 1
        if self._cancellations == _MOST_CANCELLATIONS:
            self.go_away()
        super().handle_rst_stream(event)

    def go_away(self) -> None:
        if not self._closing:
            self._closing = self.loop.create_task(self._close_gracefully())

    def handle_idle(self) -> None:
        if self.draining or not self._closing:
            super().handle_idle()

    async def _close_gracefully(self) -> None:
        # A client fails a large call that it starts just as GOAWAY arrives. Most calls are started
        # by a reply, so none is sent around that moment.
        quiet_seconds = _QUIET_SECONDS if self._carries_large_calls else 0
        with self._output.holding_back() as send_now:
            await asyncio.sleep(quiet_seconds)
            if self._output.is_closing():
                return
            self.conn.close(0, _ANY_STREAM)
            send_now(self.conn.data_to_send())
            await asyncio.sleep(quiet_seconds)
        # Calls that crossed it on the wire are still served.
        await asyncio.sleep(_GOAWAY_GRACE_SECONDS)
        self.draining = True
        self.handle_idle()
