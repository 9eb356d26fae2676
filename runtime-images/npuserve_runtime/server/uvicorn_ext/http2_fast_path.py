"""Answers a plain ModelInfer call straight from the HTTP/2 parser's events.

It takes only a call that arrives whole in one read. Any other call gets an ASGI task.
"""

import asyncio
from collections.abc import Generator
from functools import partial
from time import monotonic
from typing import Any

import zttp

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import DeadlineExceeded, ProtocolError
from npuserve_runtime.protocol.grpc_framing import (
    OK_TRAILERS,
    frame,
    parse_timeout,
    status_trailers,
    unframe,
)
from npuserve_runtime.server.core.asgi import slices
from npuserve_runtime.server.core.exchange import Exchange
from npuserve_runtime.server.grpc.app import reply_headers
from npuserve_runtime.server.grpc.methods import INFER, decode
from npuserve_runtime.server.uvicorn_ext.http2 import Http2Connection

_INFER = INFER.encode()


class FastHttp2Connection(Http2Connection):
    """For a port that serves `GrpcApp`."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        # By stream: the outputs, and after those the sending of a large reply.
        self._work: dict[int, asyncio.Future[Any]] = {}
        self._deadlines: dict[int, asyncio.TimerHandle] = {}
        super().connection_made(transport)

    def events(self) -> Generator[zttp.Event]:
        """Those that are left to uvicorn."""
        calls: dict[int, list[Any]] = {}
        next_event = self.conn.next_event
        event: Any
        while (event := next_event()) is not zttp.NEED_DATA:
            kind = type(event)
            if kind is zttp.Request and event.target == _INFER:
                calls[event.stream_id] = [event]
            elif call := calls.get(getattr(event, "stream_id", 0)):
                call.append(event)
                if kind is zttp.EndOfMessage and self._start(call):
                    del calls[event.stream_id]
            else:
                yield event
        for call in calls.values():
            yield from call

    def handle_rst_stream(self, event: zttp.RstStream) -> None:
        if work := self._work.pop(event.stream_id, None):
            work.cancel()
        super().handle_rst_stream(event)

    def has_admitted_request(self) -> bool:
        return bool(self._work) or super().has_admitted_request()

    def handle_idle(self) -> None:
        if not self._work:
            super().handle_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        while self._work:
            self._work.popitem()[1].cancel()
        super().connection_lost(exc)

    def _start(self, call: list[Any]) -> bool:
        """False leaves the call to the ASGI application, which explains what is wrong with it."""
        service, head = self.service, call[0]
        headers = dict(head.headers)
        # A caller that does not read its replies must be made to wait.
        if self.flow.write_paused or self.shutdown_requested:
            return False
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            return False
        if not service.api_key.admits(headers):
            return False
        try:
            timeout = parse_timeout(headers.get(b"grpc-timeout"))
            compressed, message = unframe(
                b"".join([event.data for event in call if type(event) is zttp.Data])
            )
        except ProtocolError:
            return False
        if compressed or len(message) > service.bodies.max_request_bytes:
            return False

        self.count_call()
        if monotonic() >= self.deadline:
            self.go_away()
        exchange, stream_id = Exchange(service, "GRPC", INFER, headers), head.stream_id
        try:
            service.connections.admit(exchange)
            exchange.hold_body(len(message))
            decode(exchange, message)
            work = self._work[stream_id] = exchange.submit()
        except Exception as error:
            self._refuse(stream_id, exchange, error)
            return True
        work.add_done_callback(partial(self._answer, stream_id, exchange))
        if timeout is not None:
            self._deadlines[stream_id] = self.loop.call_later(timeout, work.cancel)
        return True

    def _answer(self, stream_id: int, exchange: Exchange, work: asyncio.Future[Arrays]) -> None:
        if self._deadlines and (timer := self._deadlines.pop(stream_id, None)):
            timer.cancel()
        if self._is_awaited(stream_id, exchange, work):
            try:
                if work.cancelled():
                    raise DeadlineExceeded
                self._send(stream_id, exchange, work.result())
            except Exception as error:
                self._refuse(stream_id, exchange, error)
        if not self._work:
            self.handle_idle()

    def _is_awaited(self, stream_id: int, exchange: Exchange, work: asyncio.Future[Any]) -> bool:
        """Finishes a call whose caller has left."""
        if self._work.pop(stream_id, None):
            return True
        if not work.cancelled() and isinstance(error := work.exception(), Exception):
            exchange.fail(error)
        exchange.finish()
        return False

    def _send(self, stream_id: int, exchange: Exchange, outputs: Arrays) -> None:
        if (message := exchange.encode_small(grpc_codec, outputs)) is None:
            task = self.loop.create_task(self._send_large(stream_id, exchange, outputs))
            task.add_done_callback(partial(self._on_sent, stream_id, exchange))
            self._work[stream_id] = task
            return
        stream = self.conn.stream(stream_id)
        stream.send_response(200, reply_headers(exchange))
        stream.send_data(frame(message))
        self._end(stream, exchange)
        exchange.finish()

    async def _send_large(self, stream_id: int, exchange: Exchange, outputs: Arrays) -> None:
        body = frame(await exchange.encode(grpc_codec, outputs))
        stream = self.conn.stream(stream_id)
        stream.send_response(200, reply_headers(exchange))
        async for part in slices(body):
            stream.send_data(part)
            self.flush()
        self._end(stream, exchange)

    def _on_sent(self, stream_id: int, exchange: Exchange, task: asyncio.Task[None]) -> None:
        if self._is_awaited(stream_id, exchange, task):
            if isinstance(error := task.exception(), Exception):
                self._refuse(stream_id, exchange, error)
            else:
                exchange.finish()
        self.handle_idle()

    def _end(self, stream: zttp.Stream, exchange: Exchange) -> None:
        stream.end_message(OK_TRAILERS)
        exchange.status = 200
        self.flush()
        if stream.pending_bytes:
            self.watch_reply(stream)

    def _refuse(self, stream_id: int, exchange: Exchange, error: Exception) -> None:
        headers = reply_headers(exchange) + status_trailers(exchange.fail(error))
        self.conn.stream(stream_id).send_response(200, headers, end_stream=True)
        self.flush()
        exchange.finish()
