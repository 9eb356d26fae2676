"""Callers that check every answer. wrk calls only one port, and each member has its own."""

import asyncio
import random
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import orjson

from benchmarks.pools.models import Model

_LENGTH = re.compile(rb"content-length: *(\d+)")
_TIMEOUT_SECONDS = 30
_DRAWS = 10_000


class RequestFailed(Exception):
    pass


class Client:
    """Keeps its connections open, and never sends a request again."""

    def __init__(self, ports: Mapping[str, int]) -> None:
        self._ports = ports
        self._idle: dict[int, list[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
        self._idle = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connections in self._idle.values():
            for _reader, writer in connections:
                writer.close()

    async def infer(self, model: Model) -> None:
        reply = await self.post(model, f"/v2/models/{model.name}/infer", model.request)
        if orjson.loads(reply)["outputs"][0]["data"] != model.answer:
            raise RequestFailed(f"a wrong answer from {model.name}: {reply!r}")

    async def post(self, model: Model, path: str, body: bytes = b"{}") -> bytes:
        request = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                head, reply = await self._exchange(self._ports[model.name], request.encode() + body)
        except (OSError, EOFError) as error:
            raise RequestFailed(f"{path}: {error!r}") from error
        if not head.startswith(b"http/1.1 200"):
            raise RequestFailed(f"{path}: {head.splitlines()[0]!r} {reply!r}")
        return reply

    async def _exchange(self, port: int, request: bytes) -> tuple[bytes, bytes]:
        idle = self._idle[port]
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        is_reusable = False
        try:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = _LENGTH.search(head)
            reply = await reader.readexactly(int(length[1]) if length else 0)
            is_reusable = b"connection: close" not in head
        finally:
            if is_reusable:
                idle.append((reader, writer))
            else:
                writer.close()
        return head, reply


@dataclass
class Traffic:
    seconds: float = 0.0
    # Of each request that got its right answer.
    latencies: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


async def skewed_traffic(
    ports: Mapping[str, int], models: Sequence[Model], callers: int, seconds: float
) -> Traffic:
    """By Zipf's law: the nth model is called 1/n as often as the first."""
    weights = [1 / rank for rank in range(1, len(models) + 1)]
    draws = random.Random(0).choices(models, weights, k=_DRAWS)
    traffic, began, sent = Traffic(), time.monotonic(), 0

    async def call(client: Client) -> None:
        nonlocal sent
        while (now := time.monotonic()) < began + seconds:
            sent += 1
            try:
                await client.infer(draws[sent % _DRAWS])
                traffic.latencies.append(time.monotonic() - now)
            except RequestFailed as failure:
                traffic.failures.append(str(failure))

    with Client(ports) as client:
        await asyncio.gather(*(call(client) for _ in range(callers)))
    traffic.seconds = time.monotonic() - began
    return traffic
