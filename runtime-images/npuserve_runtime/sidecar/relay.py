"""Passes one answer from the engine to its caller, and never lets a part pass as the whole."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from http import HTTPStatus

import aiohttp
from aiohttp import web

from npuserve_runtime.contract import openai
from npuserve_runtime.sidecar.admission import Refusal
from npuserve_runtime.sidecar.assembly import Assembly
from npuserve_runtime.sidecar.request import EngineRequest
from npuserve_runtime.sidecar.stream import CONTENT_TYPE, Answer

# A caller that stops reading would otherwise keep its turn in the engine.
_WRITE_SECONDS = 60
_LAST_WRITE_SECONDS = 1
_MAX_EVENT_BYTES = 64 << 20
# A larger body passes unread, so its tokens are not counted.
_MAX_READ_BYTES = 4 << 20
# The last one keeps ingress-nginx from holding tokens back.
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_PASSED_HEADERS = ("Content-Type", "Retry-After")
# Their clients tell an error by the event's name.
_NAMING_EVENTS = ("/v1/responses", "/v1/messages")


class CallerLeftError(Exception):
    pass


class Relay:
    def __init__(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        self._request, self.response = request, response
        self.answer = Answer()
        self.is_stream = False
        # Why the answer failed, although its status may be 200.
        self.problem: str | None = None

    @property
    def status(self) -> int:
        is_hidden = self.problem is not None and self.response.status < HTTPStatus.BAD_REQUEST
        return self.answer.error_status if is_hidden else self.response.status

    async def run(
        self,
        source: aiohttp.ClientResponse,
        asked: EngineRequest,
        on_first_token: Callable[[], None],
    ) -> None:
        """Raises aiohttp.ClientError if the engine breaks off."""
        self.answer.choices = asked.choices
        has_events = source.ok and source.content_type == CONTENT_TYPE
        self.is_stream = has_events and not asked.needs_assembly
        self.response.set_status(source.status)
        self.response.headers.update(_STREAM_HEADERS if self.is_stream else {})
        passed = {name: source.headers[name] for name in _PASSED_HEADERS if name in source.headers}
        self.response.headers.update(passed)
        if self.is_stream:
            await self._stream(source, asked.hides_usage, on_first_token)
            return
        await (self._assembled(source) if has_events else self._body(source))
        if self.status < HTTPStatus.BAD_REQUEST and self._request.path in openai.GENERATING:
            on_first_token()

    async def _stream(
        self, source: aiohttp.ClientResponse, hides_usage: bool, on_first_token: Callable[[], None]
    ) -> None:
        await self._write(b"")
        answer, has_ended = self.answer, False
        while not has_ended:
            had_tokens, chunk = answer.has_tokens, await source.content.readany()
            events = answer.feed(chunk)
            if answer.unfinished_bytes > _MAX_EVENT_BYTES:
                raise aiohttp.ClientPayloadError
            if answer.has_tokens and not had_tokens:
                on_first_token()
            has_ended = not chunk or any(event.is_done for event in events)
            self.problem = answer.problem if has_ended else answer.error
            if self.problem and not chunk and answer.error is None:
                # Half an event would make the client stumble before it reads the error.
                events = []
            shown = [e for e in events if not (e.is_done or (e.is_usage and hides_usage))]
            parts = [event.raw for event in shown]
            if self.problem and answer.error is None:
                parts.append(self._error_event(self.problem))
            await self._write(b"".join(parts + [event.raw for event in events if event.is_done]))

    async def _assembled(self, source: aiohttp.ClientResponse) -> None:
        assembly = Assembly()
        async for chunk in source.content.iter_any():
            for event in self.answer.feed(chunk):
                assembly.add(event.data)
        if problem := self.answer.problem:
            raise Refusal.of(self.answer.error_status, problem)
        body = json.dumps(assembly.finish()).encode()
        self.response.content_type, self.response.content_length = "application/json", len(body)
        await self._write(body)

    async def _body(self, source: aiohttp.ClientResponse) -> None:
        body = bytearray()
        while len(body) <= _MAX_READ_BYTES and (chunk := await source.content.readany()):
            body += chunk
        if source.content.at_eof():
            self.response.content_length = len(body)
            with contextlib.suppress(ValueError, RecursionError):
                self.answer.note(json.loads(body))
                is_generated = self._request.path in openai.GENERATING
                self.problem = self.answer.problem if is_generated else self.answer.error
        await self._write(bytes(body))
        async for chunk in source.content.iter_any():
            await self._write(chunk)

    async def break_off(self, why: str) -> None:
        """For an answer whose head has been sent."""
        if self.is_stream and self.answer.problem is None:
            # Every token has come, and only the end of the stream is missing.
            return
        self.problem = self.problem or why
        if self.is_stream:
            with contextlib.suppress(CallerLeftError):
                await self._write(self._error_event(why), _LAST_WRITE_SECONDS)
        else:
            self._abort()

    def _error_event(self, message: str) -> bytes:
        """Clients take a stream that just ends for a whole one."""
        body = {"type": "error"} | openai.error_body(HTTPStatus.INTERNAL_SERVER_ERROR, message)
        name = "event: error\n" if self._request.path in _NAMING_EVENTS else ""
        return f"{name}data: {json.dumps(body)}\n\n".encode()

    async def _write(self, data: bytes, seconds: float = _WRITE_SECONDS) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self.response.prepare(self._request)
                await self.response.write(data)
        except (TimeoutError, ConnectionError):
            self._abort()
            raise CallerLeftError from None

    def _abort(self) -> None:
        if self._request.transport:
            self._request.transport.abort()
