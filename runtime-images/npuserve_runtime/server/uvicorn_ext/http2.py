"""uvicorn's HTTP/2 protocol, adjusted for gRPC."""

import asyncio
import struct
from functools import partial
from typing import Any, cast

import zttp
from uvicorn.protocols.http.zttp_h2_impl import RequestResponseCycle, ZttpH2Protocol

from npuserve_runtime.server.core.asgi import Event, Receive, Scope
from npuserve_runtime.server.core.connections import ADMITTED
from npuserve_runtime.server.grpc.app import GrpcApp
from npuserve_runtime.server.uvicorn_ext.transports import Http2Transport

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
_CANCEL = 0x8


class _Send:
    """An `Http2Send`."""

    def __init__(self, cycle: RequestResponseCycle, connection: "Http2Connection") -> None:
        self._cycle = cycle
        self._connection = connection

    async def __call__(self, event: Event) -> None:
        await self._cycle.send(cast(Any, event))
        if event.get("body") and self.unsent_bytes():
            self._connection.watch_reply(self._cycle.stream)

    def trailers_only(self, headers: list[tuple[bytes, bytes]]) -> None:
        cycle = self._cycle
        if not cycle.disconnected:
            cycle.stream.send_response(200, headers, end_stream=True)
            cycle.response_started = cycle.response_complete = True
            self._connection.flush()

    def unsent_bytes(self) -> int:
        return self._cycle.stream.pending_bytes or 0


class Http2Connection(ZttpH2Protocol):
    """Takes care over GOAWAY, because gRPC clients repeat a refused call only if it is small."""

    _closing: asyncio.Task[None] | None = None
    _calls = _cancellations = _bytes_since_call = 0
    _carries_large_calls = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        app: GrpcApp = self.app
        self.service, self.app = app.service, partial(self._run, app)
        self._output = Http2Transport(transport, self.service)
        super().connection_made(cast(asyncio.Transport, self._output))
        self._output.write(_WIDER_WINDOW)
        self.service.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.service.connections.discard(self)
        super().connection_lost(exc)
        # It refers back to us, and would keep the parser's buffers until the collector runs.
        self.app = None

    def has_admitted_request(self) -> bool:
        return any(ADMITTED in cycle.scope for cycle in self.cycles.values())

    def has_unsent_reply(self) -> bool:
        return self.conn.has_pending_send() or self._output.get_write_buffer_size() > 0

    def abort(self) -> None:
        self._output.abort()

    def data_received(self, data: bytes) -> None:
        self.service.connections.mark_used(self)
        self._bytes_since_call += len(data)
        self._carries_large_calls |= self._bytes_since_call > _SMALL_CALL_BYTES
        super().data_received(data)

    def handle_request(self, event: zttp.Request) -> None:
        self.count_call()
        super().handle_request(event)

    def count_call(self) -> None:
        self._calls, self._bytes_since_call = self._calls + 1, 0
        if self._calls == _MOST_CALLS:
            self.go_away()

    def watch_reply(self, stream: zttp.Stream) -> None:
        def unsent() -> int:
            return 0 if self._output.is_closing() else stream.pending_bytes or 0

        # On a slow link, a stream waits for all that its connection has sent before.
        key, ahead = (self, stream.stream_id), self._output.undelivered_bytes
        self.service.replies.watch(key, unsent, partial(self._reset, stream), ahead)

    def handle_rst_stream(self, event: zttp.RstStream) -> None:
        self._cancellations += 1
        if self._cancellations == _MOST_CANCELLATIONS:
            self.go_away()
        super().handle_rst_stream(event)

    def go_away(self) -> None:
        if not self._closing:
            self._closing = self.loop.create_task(self._close_gracefully())

    def handle_idle(self) -> None:
        """Only closes: uvicorn's idle timer would be set and cancelled for every call."""
        if self.draining or (self.shutdown_requested and not self._closing):
            super().handle_idle()

    async def _run(self, app: GrpcApp, scope: Scope, receive: Receive, send: Any) -> None:
        await app(scope, receive, _Send(send.__self__, self))

    def _reset(self, stream: zttp.Stream) -> None:
        stream.reset(_CANCEL)
        self.flush()
        if cycle := self.cycles.get(stream.stream_id):
            cycle.disconnected = True
            cycle.message_event.set()
        self.handle_idle()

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
