"""uvicorn's HTTP/1 protocol, with bounds on a caller that stalls."""

import asyncio
from functools import lru_cache
from http import HTTPStatus
from typing import Any, cast

import zttp
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.server.core.connections import ADMITTED
from npuserve_runtime.server.core.exchange import Exchange
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.replies import CLOSE, Reply, error_reply
from npuserve_runtime.server.uvicorn_ext.transports import Http1Transport


class _LoopWithoutIdleTimers:
    """uvicorn sets and cancels a timer for every request, and has no switch for that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.create_task = loop.create_task

    def call_later(self, delay: float, callback: object) -> None:
        return None


class Http1Connection(ZttpProtocol):
    """Not on httptools, which drops the body of a request that offers an upgrade, as Java's do.

    The application bounds the bodies that it reads. This bounds a head, and a refused body.
    """

    # uvicorn's own attributes nearly fill the dict that Python keeps fast.
    __slots__ = ("_is_backed_up", "_is_watched", "_received_bytes", "service")

    transport: Http1Transport  # type: ignore[assignment]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.service: InferenceService = self.app.service
        self._is_watched, self._received_bytes = False, 0
        self._is_backed_up = False
        self.loop = cast(asyncio.AbstractEventLoop, _LoopWithoutIdleTimers(self.loop))
        super().connection_made(cast(asyncio.Transport, Http1Transport(transport, self.service)))
        self.service.connections.add(self)

    def data_received(self, data: bytes) -> None:
        """As inherited, but with no idle timer to cancel."""
        self.service.connections.mark_used(self)
        try:
            event = self.conn.receive_event(data)
            if self._is_watched:
                self._received_bytes += len(data)
            if event is not zttp.NEED_DATA:
                self.handle_events(event)
            elif self.is_answering():
                # The start of a pipelined request, of which zttp would keep megabytes.
                self.flow.pause_reading()
            elif not self.cycle or self.cycle.response_complete:
                self.watch_upload()
        except zttp.RemoteProtocolError:
            self.handle_remote_protocol_error()

    def handle_events(self, event: Any) -> None:
        is_discarding = self.cycle and self.cycle.response_complete and self.cycle.more_body
        super().handle_events(event)
        if not (is_discarding and self.cycle.response_complete and self.cycle.more_body):
            self.forget_upload()

    def pause_writing(self) -> None:
        """Only the next reply waits. A request whose caller reads slowly is no longer load."""
        self._is_backed_up = True
        if not (self.cycle and self.cycle.response_started and not self.cycle.response_complete):
            super().pause_writing()

    def resume_writing(self) -> None:
        self._is_backed_up = False
        super().resume_writing()

    def on_response_complete(self) -> None:
        if self._is_backed_up:
            super().pause_writing()
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:
            self.watch_upload()

    def send_400_response(self, msg: str) -> None:
        cycle = self.cycle
        is_in_body = bool(cycle and cycle.more_body)
        if not (is_in_body and cycle.response_started):
            headers = dict(self.headers) if is_in_body else {}
            exchange = Exchange(self.service, "HTTP", "(malformed)", headers)
            error = InvalidRequest("the request is not valid HTTP/1.1, or its head is too large")
            self.write_reply(exchange, error_reply(exchange.fail(error)), is_last=True)
            exchange.finish()
        if cycle and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
        self.transport.close()

    def write_reply(self, exchange: Exchange, reply: Reply, is_last: bool) -> bool:
        """Returns whether the connection stays open.

        Not through the parser, which copies a body twice, and refuses a body after a HEAD.
        """
        status, headers, body = reply
        start, says_close = _start_of_head(status, is_last, *headers)
        head = b"%bx-request-id: %b\r\ncontent-length: %d\r\n\r\n" % (
            start,
            exchange.id.encode(),
            len(body),
        )
        is_open = self.transport.write_whole(head, body)
        if says_close:
            self.transport.close()
        return is_open and not says_close

    def connection_lost(self, exc: Exception | None) -> None:
        self.forget_upload()
        self.service.connections.discard(self)
        super().connection_lost(exc)

    def has_admitted_request(self) -> bool:
        cycle = self.cycle
        return bool(cycle and not cycle.response_complete and ADMITTED in cycle.scope)

    def has_unsent_reply(self) -> bool:
        return self.transport.get_write_buffer_size() > 0

    def abort(self) -> None:
        self.transport.abort()

    def is_answering(self) -> bool:
        return bool(self.cycle and not self.cycle.more_body and not self.cycle.response_complete)

    def watch_upload(self) -> None:
        self._is_watched = True
        self.service.bodies.uploads.watch(self, lambda: self._received_bytes, self.upload_stalled)

    def forget_upload(self) -> None:
        self._is_watched = False
        self.service.bodies.uploads.forget(self)

    def upload_stalled(self) -> None:
        self.transport.close()


@lru_cache(maxsize=64)
def _start_of_head(status: int, is_last: bool, *headers: tuple[bytes, bytes]) -> tuple[bytes, bool]:
    """And whether it closes the connection. The headers are all our own."""
    fields = dict([*headers, CLOSE] if is_last else headers)
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()]
    lines += map(b": ".join, fields.items())
    return b"\r\n".join([*lines, b""]), CLOSE in fields.items()
