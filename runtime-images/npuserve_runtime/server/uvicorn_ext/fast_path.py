"""The fast path: answers a small, plain inference request straight from the parser's events.

An ASGI task costs more than all the rest of such a request. Any other request still gets one.
"""

import asyncio
import time
from typing import Any

import zttp
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.errors import Unauthenticated
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.server.core.asgi import Headers
from npuserve_runtime.server.core.inference import Inference
from npuserve_runtime.server.http.app import HttpApp, Reply, error_reply, tensor_reply
from npuserve_runtime.server.uvicorn_ext.transports import Http1Transport

# No more than uvicorn itself buffers for a connection.
_LARGEST_BODY = 64 << 10
_NOT_PLAIN = frozenset((b"content-encoding", b"transfer-encoding", b"expect", b"upgrade"))
_CLOSE = (b"connection", b"close")


class FastPathProtocol(ZttpProtocol):
    transport: Http1Transport  # type: ignore[assignment]
    # From the request's head until its reply.
    _inference: Inference | None = None
    _work: asyncio.Future[Arrays] | None = None
    _is_last = False

    def data_received(self, data: bytes) -> None:
        """As inherited, but with no idle timer to cancel: our connections set none."""
        try:
            self.handle_events(self.conn.receive_event(data))
        except zttp.RemoteProtocolError:
            self.handle_remote_protocol_error()

    def handle_events(self, event: Any) -> None:
        if self._inference is None:
            if type(event) is not zttp.Request or not self._admit(event):
                super().handle_events(event)
                return
            event = self.conn.next_event()
        while type(event) is zttp.Data:
            self._chunks.append(event.data)
            event = self.conn.next_event()
        if type(event) is zttp.EndOfMessage and self._inference:
            self._start(self._inference)

    def shutdown(self) -> None:
        if self._inference:
            self._is_last = True
        else:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._work:
            self._work.cancel()
        elif self._inference:
            self._inference.finish()
        super().connection_lost(exc)

    def _admit(self, head: zttp.Request) -> bool:
        """False leaves the request to the ASGI application."""
        app: HttpApp = self.app
        model = app.known_inference_paths.get(head.target)
        # A caller that does not read its replies must be made to wait.
        if model is None or head.method != b"POST" or head.end_stream or self.flow.write_paused:
            return False
        block: Any = head.headers
        headers: Headers = dict(block.to_list(lowercase_names=True))
        length = headers.get(b"content-length", b"")
        if not (
            length.isdigit()
            and (size := int(length)) <= _LARGEST_BODY
            and size <= model.bodies.max_request_bytes
            and _NOT_PLAIN.isdisjoint(headers)
            and headers.get(b"accept-encoding", b"identity") == b"identity"
        ):
            return False
        try:
            self._inference = app.service.admit(model, headers)
        except Unauthenticated:
            return False
        self._json_length = headers.get(JSON_LENGTH_HEADER)
        self._chunks: list[bytes] = []
        return True

    def _start(self, inference: Inference) -> None:
        body = b"".join(self._chunks)
        try:
            inference.model.bodies.hold(len(body))
            inference.held_bytes = len(body)
            self._work = inference.start(http_codec, body, self._json_length)
        except Exception as error:
            # Not answered from here: a run of pipelined bad requests would recurse.
            self._work = asyncio.get_running_loop().create_future()
            self._work.set_exception(error)
        self._work.add_done_callback(self._answer)

    def _answer(self, work: asyncio.Future[Arrays]) -> None:
        inference, self._inference, self._work = self._inference, None, None
        assert inference
        try:
            if work.cancelled():
                return
            try:
                reply = tensor_reply(inference.encode(http_codec, work.result()))
            except Exception as error:
                reply = error_reply(inference.fail(error))
            self._send(reply)
        finally:
            inference.finish()
        self._read_on()

    def _send(self, reply: Reply) -> None:
        status, headers, content = reply
        conn, is_last = self.conn, self._is_last or time.monotonic() >= self.deadline
        headers.append((b"content-length", b"%d" % len(content)))
        conn.send_response(status, [*headers, _CLOSE] if is_last else headers)
        conn.send_data(content)
        conn.end_message()
        self.transport.write_whole(conn.data_to_send())
        if conn.should_close():
            self.transport.close()

    def _read_on(self) -> None:
        if self.transport.is_closing():
            return
        self.conn.start_next_cycle()
        try:
            if (event := self.conn.next_event()) is not zttp.NEED_DATA:
                self.handle_events(event)
        except zttp.RemoteProtocolError:
            self.handle_remote_protocol_error()
