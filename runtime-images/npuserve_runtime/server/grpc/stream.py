"""ModelStreamInfer: requests run side by side, and are answered in the order that they came."""

import asyncio
from collections.abc import Callable

from tritonclient.grpc import service_pb2

from npuserve_runtime.protocol.errors import CallerGone, InvalidRequest, RepliesUnread, Unavailable
from npuserve_runtime.protocol.grpc_framing import MessageReader, frame
from npuserve_runtime.server.core.asgi import Event, Headers, Receive, Send
from npuserve_runtime.server.core.inference import as_protocol_error
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.methods import infer, inflate, parse

# Replies wait for those before them. A caller that is this far ahead is no longer read from.
_MAX_UNANSWERED = 4096


class InferenceStream:
    def __init__(
        self,
        service: InferenceService,
        headers: Headers,
        receive: Receive,
        send: Send,
        unsent_bytes: Callable[[], int],
    ) -> None:
        self._service = service
        self._headers = headers
        self._receive = receive
        self._send = send
        self._unsent_bytes = unsent_bytes
        self._errors_end_stream = headers.get(b"triton_grpc_error") == b"true"
        self._reader = MessageReader(service.bodies.max_request_bytes)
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
                    raise CallerGone("the caller has gone away")
                if not (body := reply.result()):
                    raise RepliesUnread(self._service.bodies.max_held_bytes)
                await self._send({"type": "http.response.body", "body": body, "more_body": True})
                self._ready_bytes -= len(body)
                self._unanswered.discard(reply)
                self._slots.release()
        finally:
            reading.cancel()
            self._abandon()
            await asyncio.gather(reading, *self._unanswered, return_exceptions=True)
            self._service.bodies.release(len(self._reader.unread))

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
        self._end(CallerGone("the caller has gone away"))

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

    def _start(self, compressed: bool, message: bytes, held: int) -> None:
        task = asyncio.create_task(self._reply(compressed, message))
        task.add_done_callback(lambda _: self._service.bodies.release(held))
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
        self._ready_bytes += len(body)
        return body

    async def _answer(self, compressed: bool, message: bytes) -> bytes:
        reply = service_pb2.ModelStreamInferResponse()
        inflated_size = 0
        try:
            if compressed:
                message = await inflate(self._service, message, self._headers)
                inflated_size = len(message)
            request = parse(service_pb2.ModelInferRequest, message)
            # So that the caller can tell which request an error belongs to.
            reply.infer_response.id = request.id
            reply.infer_response.MergeFromString(
                await infer(self._service, self._headers, request, None)
            )
        except Exception as error:
            if self._errors_end_stream:
                raise
            reply.error_message = str(as_protocol_error(error)).encode(errors="replace") or "failed"
        finally:
            self._service.bodies.release(inflated_size)
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        return bytes(reply.SerializeToString())
