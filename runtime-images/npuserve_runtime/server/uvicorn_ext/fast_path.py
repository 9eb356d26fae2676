"""Answers a small, plain inference request straight from the parser's events.

An ASGI task costs more than all the rest of such a request. Any other request still gets one.
"""

import asyncio
import time
from typing import Any, cast

import zttp
from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.errors import CallerGone
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.server.core.asgi import Headers
from npuserve_runtime.server.core.model import ServedModel
from npuserve_runtime.server.http.app import HttpApp, Reply, error_reply, inference_reply
from npuserve_runtime.server.uvicorn_ext.transports import Http1Transport

# No more than uvicorn itself buffers for a connection.
_LARGEST_BODY = 64 << 10
_NOT_PLAIN = frozenset((b"content-encoding", b"transfer-encoding", b"expect", b"upgrade"))
_CLOSE = (b"connection", b"close")


class ShortcutProtocol(ZttpProtocol):
    # From the request's head until its reply.
    _model: ServedModel | None = None
    _work: asyncio.Future[Arrays] | None = None
    _is_last = False

    def handle_events(self, event: Any) -> None:
        if self._model is None:
            if type(event) is not zttp.Request or not self._takes(event):
                super().handle_events(event)
                return
            event = self.conn.next_event()
        while type(event) is zttp.Data:
            self._chunks.append(event.data)
            event = self.conn.next_event()
        if type(event) is zttp.EndOfMessage and self._model:
            self._submit(self._model)

    def shutdown(self) -> None:
        if self._model:
            self._is_last = True
        else:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._work:
            self._work.cancel()
        elif self._model:
            self._model.requests.end(self._began, CallerGone.http_status)
        super().connection_lost(exc)

    def _takes(self, head: zttp.Request) -> bool:
        app = cast(HttpApp, self.app)
        model = app.known_inference_paths.get(head.target)
        # A caller that does not read its replies must be made to wait.
        if model is None or head.method != b"POST" or head.end_stream or self.flow.write_paused:
            return False
        headers: Headers = dict(cast(zttp.HeaderBlock, head.headers).to_list(lowercase_names=True))
        length = headers.get(b"content-length", b"")
        if not (
            length.isdigit()
            and int(length) <= min(_LARGEST_BODY, app.service.bodies.max_request_bytes)
            and _NOT_PLAIN.isdisjoint(headers)
            and headers.get(b"accept-encoding", b"identity") == b"identity"
        ):
            return False
        self._model, self._headers, self._began = model, headers, model.requests.begin()
        self._chunks: list[bytes] = []
        return True

    def _submit(self, model: ServedModel) -> None:
        headers, body = self._headers, b"".join(self._chunks)
        try:
            cast(HttpApp, self.app).service.authorize(headers)
            request = http_codec.decode_request(model.schema, body, headers.get(JSON_LENGTH_HEADER))
            self._request = request
            self._work = model.batcher.submit(request.inputs, request.timeout).outputs
        except Exception as error:
            # Not answered from here: a run of pipelined bad requests would recurse.
            self._work = asyncio.get_running_loop().create_future()
            self._work.set_exception(error)
        self._work.add_done_callback(self._answer)

    def _answer(self, work: asyncio.Future[Arrays]) -> None:
        model = cast(ServedModel, self._model)
        self._model = self._work = None
        if work.cancelled():
            model.requests.end(self._began, CallerGone.http_status)
            return
        try:
            outputs = work.result()
            reply = inference_reply(model, self._request, outputs)
        except Exception as error:
            reply = error_reply(error)
        try:
            self._send(reply)
        finally:
            model.requests.end(self._began, reply[0])
        self._read_on()

    def _send(self, reply: Reply) -> None:
        status, headers, content = reply
        conn, is_last = self.conn, self._is_last or time.monotonic() >= self.deadline
        headers.append((b"content-length", b"%d" % len(content)))
        conn.send_response(status, [*headers, _CLOSE] if is_last else headers)
        conn.send_data(content)
        conn.end_message()
        cast(Http1Transport, self.transport).write_whole(conn.data_to_send())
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
