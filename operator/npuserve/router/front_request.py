"""A request as HAProxy hands it to the front: checked, in lower case, alone on its connection."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from http import HTTPStatus

from npuserve.router.config import HEADER_PREFIX
from npuserve.router.errors import RETRY_AFTER_SECONDS
from npuserve_runtime.contract.openai import MAX_REQUEST_BYTES

CHUNK_BYTES = 64 << 10
_BUDGET_BYTES = 128 << 20
# Large bodies leave the last of the budget to small ones.
_SMALL_BYTES, _RESERVE_BYTES = 256 << 10, 32 << 20
_LINGER_SECONDS = 30


class Budget:
    """The bytes of all bodies that have been read and not yet passed on."""

    used = 0


class FrontRequest:
    def __init__(
        self,
        head: bytes,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        budget: Budget,
    ) -> None:
        self._reader, self.writer, self._budget = reader, writer, budget
        # Latin-1 passes every byte on as it came.
        self._first_line, *self._lines = head.decode("latin-1").split("\r\n")[:-2]
        self.method = self._first_line.partition(" ")[0]
        self.headers = {k: v.strip() for k, _, v in (line.partition(":") for line in self._lines)}
        self._is_chunked = "transfer-encoding" in self.headers
        self._length = 0 if self._is_chunked else int(self.headers.get("content-length", 0))
        self._chunks, self._held = self._receive(), 0
        self._received = asyncio.Event()
        self.body = bytearray()

    @property
    def is_too_large(self) -> bool:
        return max(self._length, len(self.body)) > MAX_REQUEST_BYTES

    async def read_body(self) -> bool:
        """False if it stopped early, since the body is too large or the budget is spent."""
        if self.is_too_large:
            return False
        self._let_continue()
        async for chunk in self._chunks:
            self.body += chunk
            self._held += len(chunk)
            self._budget.used += len(chunk)
            reserve = _RESERVE_BYTES if self._held > _SMALL_BYTES else 0
            if self.is_too_large or self._budget.used > _BUDGET_BYTES - reserve:
                return False
        return True

    def release(self) -> None:
        self._budget.used -= self._held
        self.body, self._held = bytearray(), 0

    async def passed_on(self, **ours: str) -> AsyncIterator[bytes]:
        """The same request with these of the router's headers, and none that a caller has set."""
        lines = [line for line in self._lines if not line.startswith((HEADER_PREFIX, "expect:"))]
        lines += [f"{HEADER_PREFIX}{name}: {value}" for name, value in ours.items()]
        yield "\r\n".join([self._first_line, *lines, "", ""]).encode("latin-1")
        for start in range(0, len(self.body), CHUNK_BYTES):
            yield self._framed(bytes(self.body[start : start + CHUNK_BYTES]))
        self.release()
        self._let_continue()
        async for chunk in self._chunks:
            yield self._framed(chunk)
        yield self._framed(b"")

    async def wait_until_left(self) -> None:
        await self._received.wait()
        await self._reader.read(1)

    async def answer(self, status: int, value: object) -> None:
        self.release()
        body = json.dumps(value)
        lines = [
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
            "content-type: application/json",
            f"content-length: {len(body)}",
            *(line for line in self._lines if line.startswith("x-request-id:")),
            *[f"retry-after: {RETRY_AFTER_SECONDS}"] * (status == 503),
        ]
        self.writer.write("\r\n".join([*lines, "", body]).encode("latin-1"))
        # A caller that is still sending would lose the answer if the connection closed now.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                async for _ in self._chunks:
                    pass

    def _let_continue(self) -> None:
        if self.headers.pop("expect", None):
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _framed(self, chunk: bytes) -> bytes:
        return b"%x\r\n%s\r\n" % (len(chunk), chunk) if self._is_chunked else chunk

    async def _receive(self) -> AsyncIterator[bytes]:
        reader = self._reader
        while left := int(await reader.readuntil(), 16) if self._is_chunked else self._length:
            while left:
                if not (chunk := await reader.read(min(left, CHUNK_BYTES))):
                    raise EOFError
                left -= len(chunk)
                yield chunk
            if not self._is_chunked:
                break
            await reader.readuntil()
        while self._is_chunked and (await reader.readuntil()).strip():
            pass
        self._received.set()
