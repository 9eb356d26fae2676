"""A call that streams both ways. Its requests run side by side, and are answered in order."""

import asyncio
from collections.abc import Callable

from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import CallerGone, InvalidRequest, RepliesUnread, Unavailable
from npuserve_runtime.protocol.grpc_framing import MessageReader, frame
from npuserve_runtime.server.core.asgi import Event, Receive, Send, send_body
from npuserve_runtime.server.core.exchange import Exchange
from npuserve_runtime.server.grpc.methods import STREAM_INFER, inflate, reflect, submit

# Replies wait for those before them. A caller that is this far ahead is no longer read from.
_MAX_UNANSWERED = 4096
# What each of them takes besides its message and its reply.
_OVERHEAD_BYTES = 2 << 10


class Stream:
    def __init__(
        self,
        call: Exchange,
        path: str,
        receive: Receive,
        send: Send,
        unsent_bytes: Callable[[], int],
    ) -> None:
        self._call = call
        self._service = call.service
        self._answer = self._infer if path == STREAM_INFER else self._reflect
        self._receive = receive
        self._send = send
        self._unsent_bytes = unsent_bytes
        self._errors_end_stream = call.headers.get(b"triton_grpc_error") == b"true"
        self._reader = MessageReader(call.service.bodies.max_request_bytes)
        self._unanswered: set[asyncio.Task[bytes]] = set()
        self._slots = asyncio.Semaphore(_MAX_UNANSWERED)
        # Ends with None, or with the reason why the stream cannot go on.
        self._replies: asyncio.Queue[asyncio.Task[bytes] | Exception | None] = asyncio.Queue()
        self._accepting = True
        # Of the replies that are ready, and have yet to be given to `send`.
        self._ready_bytes = 0

    def stop(self) -> None:
        """Ends the stream once what it has accepted is answered."""
        self._end(Unavailable("the server is shutting down; open a new stream"))

    async def run(self) -> None:
        reading = asyncio.create_task(self._read())
        try:
            while (reply := await self._replies.get()) is not None:
                if isinstance(reply, Exception):
                    raise reply
                await asyncio.wait([reply])
                if reply.cancelled():
                    raise CallerGone
                if not (body := reply.result()):
                    raise RepliesUnread(self._service.bodies.max_held_bytes)
                await send_body(self._send, body, more_body=True)
                self._ready_bytes -= len(body)
                self._service.replies.release(len(body))
                self._unanswered.discard(reply)
                self._service.bodies.release(_OVERHEAD_BYTES)
                self._slots.release()
        finally:
            self._service.bodies.uploads.forget(self)
            reading.cancel()
            self._abandon()
            # Before the wait, which the call's deadline may cut short.
            overhead = len(self._unanswered) * _OVERHEAD_BYTES
            self._service.bodies.release(len(self._reader.unread) + overhead)
            self._service.replies.release(self._ready_bytes)
            await asyncio.gather(reading, *self._unanswered, return_exceptions=True)

    def _end(self, reason: Exception | None) -> None:
        self._accepting = False
        self._replies.put_nowait(reason)

    def _abandon(self) -> None:
        for task in self._unanswered:
            task.cancel()

    async def _read(self) -> None:
        while (event := await self._receive())["type"] == "http.request":
            if self._accepting:
                try:
                    await self._accept(event)
                except Exception as error:
                    self._end(error)
        self._abandon()
        self._end(CallerGone())

    async def _accept(self, event: Event) -> None:
        bodies, reader = self._service.bodies, self._reader
        chunk = event.get("body", b"")
        bodies.hold(len(chunk))
        reader.unread += chunk
        while True:
            await self._slots.acquire()
            size_before = len(reader.unread)
            if not self._accepting or not (message := reader.next_message()):
                self._slots.release()
                break
            self._start(*message, held=size_before - len(reader.unread))
        if not event.get("more_body"):
            self._end(InvalidRequest("the last message is cut short") if reader.unread else None)
        elif reader.unread:
            bodies.uploads.watch(self, reader.unread.__len__, self._on_stall)

    def _on_stall(self) -> None:
        self._end(self._service.bodies.uploads.upload_error())

    def _start(self, compressed: bool, message: bytes, held: int) -> None:
        bodies = self._service.bodies
        bodies.uploads.forget(self)
        try:
            bodies.hold(_OVERHEAD_BYTES)
        except Unavailable:
            bodies.release(held)
            raise
        task = asyncio.create_task(self._reply(compressed, message))
        task.add_done_callback(lambda _: bodies.release(held))
        self._unanswered.add(task)
        self._replies.put_nowait(task)

    async def _reply(self, compressed: bool, message: bytes) -> bytes:
        """Framed, or empty if the caller is too far behind for it to be kept."""
        answer = await self._answer(compressed, message)
        limit = self._service.bodies.max_held_bytes
        # Waiting is no remedy: to stop reading would also shut out the caller's grants of room.
        if self._ready_bytes + self._unsent_bytes() > limit:
            self._end(RepliesUnread(limit))
            return b""
        body = frame(answer)
        self._service.replies.hold(len(body))
        self._ready_bytes += len(body)
        return body

    async def _infer(self, compressed: bool, message: bytes) -> bytes:
        exchange = Exchange(self._service, "GRPC", STREAM_INFER, self._call.headers)
        exchange.id = self._call.id
        try:
            if compressed:
                # Inflating counts what it adds to the bytes that the stream holds.
                message = await inflate(exchange, message)
            outputs = await (await submit(exchange, message))
            reply = grpc_codec.in_stream(await exchange.encode(grpc_codec, outputs))
            exchange.status = 200
            return reply
        except Exception as error:
            told = exchange.fail(error)
            if self._errors_end_stream:
                raise told from None
            return grpc_codec.stream_error(str(told), exchange.body_id)
        finally:
            exchange.finish()

    async def _reflect(self, compressed: bool, message: bytes) -> bytes:
        self._service.bodies.check_size(len(message), small=True)
        return reflect(await inflate(self._call, message, small=True) if compressed else message)
