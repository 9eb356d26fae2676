"""The engine's own server, on loopback."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp

from npuserve_runtime.sidecar.admission import Refusal

# Less than the kubelet waits for a probe.
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=4)
# A restart costs a long start, so an engine that is only busy must not get one.
_DEAD_AFTER_SECONDS = 120


class Engine:
    def __init__(self, port: int, health_path: str, api_path: str, *, needs_streams: bool) -> None:
        self.needs_streams = needs_streams
        self._port, self._health_path, self._api_path = port, health_path, api_path.rstrip("/")
        self._origin = f"http://127.0.0.1:{port}"
        self._session = aiohttp.ClientSession(
            # A request's end closes its connection, which is what ends its generation.
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
        )
        self._healthy_at = time.monotonic()
        self.was_ready = False

    async def aclose(self) -> None:
        await self._session.close()

    @property
    def is_live(self) -> bool:
        return time.monotonic() - self._healthy_at < _DEAD_AFTER_SECONDS

    async def is_ready(self) -> bool:
        if is_ready := await self.page(self._health_path) is not None:
            self._healthy_at, self.was_ready = time.monotonic(), True
        return is_ready

    async def page(self, path: str) -> bytes | None:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get(
                self._origin + path, timeout=_PROBE_TIMEOUT, allow_redirects=False
            ) as answer:
                return await answer.read() if answer.ok else None
        return None

    async def listens_on(self, address: str) -> bool:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.wait_for(asyncio.open_connection(address, self._port), 2)
            writer.close()
            return True
        return False

    async def send(
        self, path: str, body: bytes, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        url = self._origin + self._api_path + path.removeprefix("/v1")
        try:
            return await self._session.post(url, data=body, headers=headers, allow_redirects=False)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            message = "The model's engine is not running."
            raise Refusal.of(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
