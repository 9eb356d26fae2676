"""Reads request bodies, within a limit for each and a limit for all that are held at once."""

import asyncio

from npuserve_runtime.batching.request import QUEUE_FULL
from npuserve_runtime.protocol.compression import decompress
from npuserve_runtime.protocol.errors import CallerGone, TooLarge, Unavailable
from npuserve_runtime.protocol.grpc_framing import PREFIX
from npuserve_runtime.server.core.asgi import Event, Receive

# An upload that stalls must not keep its share of the memory for ever.
_STALL_SECONDS = 60


class BodyReader:
    """Whoever is given a body calls `release` with its length once it has been answered."""

    def __init__(self, max_request_bytes: int, max_held_bytes: int) -> None:
        self.max_request_bytes = max_request_bytes
        self.max_held_bytes = max_held_bytes
        self._free_bytes = max_held_bytes

    def check_size(self, size: int) -> None:
        if size > self.max_request_bytes:
            raise TooLarge(self.max_request_bytes)

    def hold(self, size: int) -> None:
        if size > self._free_bytes:
            raise Unavailable(f"{QUEUE_FULL}: too many bytes are waiting")
        self._free_bytes -= size

    def release(self, size: int) -> None:
        self._free_bytes += size

    async def read(self, receive: Receive, grpc: bool = False) -> bytes:
        """The prefix of a gRPC message announces its size, and does not count toward the limit."""
        event = await receive()
        overhead = PREFIX.size if grpc else 0
        if grpc and event.get("more_body") and len(event["body"]) >= PREFIX.size:
            self.check_size(PREFIX.unpack_from(event["body"])[1])
        body = self._accept(event, -overhead)
        if not event.get("more_body"):
            return body
        chunks, size = [body], len(body)
        try:
            loop = asyncio.get_running_loop()
            async with asyncio.timeout(_STALL_SECONDS) as stall:
                while event.get("more_body"):
                    event = await receive()
                    chunks.append(self._accept(event, size - overhead))
                    size += len(chunks[-1])
                    if (stall.when() or 0) < loop.time() + _STALL_SECONDS / 2:
                        stall.reschedule(loop.time() + _STALL_SECONDS)
        except BaseException as error:
            self.release(size)
            if isinstance(error, TimeoutError):
                raise CallerGone("the rest of the request did not arrive") from None
            raise
        return b"".join(chunks)

    async def inflate(self, body: bytes, encoding: bytes) -> bytes:
        """The result is held in addition to `body`."""
        limit = self.max_request_bytes
        plain = await asyncio.to_thread(decompress, body, encoding.lower(), limit)
        self.hold(len(plain))
        return plain

    def _accept(self, event: Event, size_so_far: int) -> bytes:
        if event["type"] != "http.request":
            raise CallerGone("the caller has gone away")
        chunk: bytes = event.get("body", b"")
        self.check_size(size_so_far + len(chunk))
        self.hold(len(chunk))
        return chunk
