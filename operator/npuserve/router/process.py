"""The router's process: runs HAProxy, follows the table, and drains on SIGTERM."""

import asyncio
import contextlib
import logging
import signal
import time
from pathlib import Path

from aiohttp import web

from npuserve.admin_server import serving_admin
from npuserve.router.front import Front
from npuserve.router.haproxy import Haproxy, running_haproxy
from npuserve.router.messages import ADMIN_PORT, REPORT_PATH
from npuserve.router.proxy import Proxy
from npuserve.router.tables import Tables
from npuserve_runtime.open_files import raise_open_file_limit

_log = logging.getLogger(__name__)

_SYNC_EVERY_SECONDS = 0.25
# After SIGTERM, connections get this long after the last request to bring one more.
_IDLE_SECONDS = 5


class _Router:
    def __init__(self, haproxy: Haproxy, namespace: str) -> None:
        self._haproxy = haproxy
        self._changed = asyncio.Event()
        self._is_stopping = False
        self.tables = Tables(self._changed.set)
        self.proxy = Proxy(haproxy, namespace, self._changed.set)

    def is_ready(self) -> bool:
        return self.proxy.has_table and not self._is_stopping

    def stop(self) -> None:
        self._is_stopping = True

    async def run(self, drain_seconds: float) -> None:
        while not self._is_stopping:
            await self._step()
        _log.info("Finishing the open requests")
        await self._haproxy.stop_accepting()
        began = busy_at = time.monotonic()
        deadline = began + drain_seconds
        while True:
            await self._step()
            now = time.monotonic()
            if await self._haproxy.open_requests():
                busy_at = now
            elif now - busy_at > _IDLE_SECONDS or not await self._haproxy.open_connections():
                return
            # The end of a stream may still be on its way out when its route has no request left.
            deadline = max(deadline, min(self.proxy.drain_deadline(began), now + _IDLE_SECONDS))
            if now > deadline:
                _log.warning("Cutting off the requests that are still open")
                return

    async def _step(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), _SYNC_EVERY_SECONDS)
        self._changed.clear()
        if self.tables.current:
            await self.proxy.sync(self.tables.current)


async def run_router(
    table_file: Path, table_url: str | None, host: str | None, drain_seconds: float
) -> None:
    raise_open_file_limit()
    async with running_haproxy(host) as haproxy:
        router = _Router(haproxy, namespace=(table_url or "").rpartition("/")[2])
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, router.stop)
        jobs = [
            haproxy.read_events(router.proxy.note_event),
            router.tables.follow_file(table_file),
            router.tables.follow_dns(),
            *([router.tables.follow_feed(table_url)] if table_url else []),
        ]
        feed = web.get(REPORT_PATH, router.proxy.reports.serve)
        async with Front(router.proxy, haproxy.folder).serving(), asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            async with serving_admin(host, ADMIN_PORT, [feed], router.is_ready):
                await router.run(drain_seconds)
            for task in tasks:
                task.cancel()
