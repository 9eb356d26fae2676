"""The activator's process: keeps a pair of ports open for each route, and reports what it holds."""

import asyncio
import logging
import os
import signal
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from npuserve.activator.grpc_listener import GrpcListener
from npuserve.activator.http_listener import HttpListener, backend_session
from npuserve.activator.messages import REPORT_PATH, ROUTES_PATH, Report, Route, Routes
from npuserve.activator.request_queue import Budget, RequestQueue
from npuserve.admin_server import serving_admin
from npuserve.feed import FEED_ERRORS, Feed, follow
from npuserve_runtime.open_files import raise_open_file_limit

_log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 0.5
# With no routes from the operator for this long, a pod's address may have passed to another pod.
_STALE_SECONDS = 60
# How long a call that was passed on may go on after its port has closed.
_GRACE_SECONDS = 3600


@dataclass(frozen=True)
class Options:
    operator_url: str
    host: str | None
    port: int
    max_requests: int
    max_requests_per_model: int
    max_bytes: int
    max_bytes_per_model: int
    stall_seconds: float
    linger_seconds: float
    # After SIGTERM. A language model's callers get the pod's whole grace period.
    leave_seconds: float


@dataclass(frozen=True)
class _Listeners:
    queue: RequestQueue
    http: HttpListener
    grpc: GrpcListener


class Activator:
    def __init__(self, options: Options, session: aiohttp.ClientSession) -> None:
        self._options, self._session = options, session
        self._budget = Budget(options.max_requests, options.max_bytes)
        self._listeners: dict[int, _Listeners] = {}
        self._closing: set[asyncio.Future[tuple[None, None]]] = set()
        # Those that are closing too.
        self._http_listeners: set[HttpListener] = set()
        self._is_leaving = False
        self.has_routes = False
        self.reports = Feed(self._report)

    def _report(self) -> Report:
        ports = {port: listeners.queue.demand for port, listeners in self._listeners.items()}
        return Report(is_leaving=self._is_leaving, ports=ports)

    async def follow_operator(self) -> None:
        lost_at = None
        while True:
            try:
                async for table in follow(self._options.operator_url + ROUTES_PATH, Routes):
                    await self._apply_routes(table.routes)
                    self.has_routes, lost_at = True, None
            except (*FEED_ERRORS, OSError) as error:
                if lost_at is None:
                    _log.warning("Cannot follow the operator's routes: %r", error)
            lost_at = lost_at or time.monotonic()
            if time.monotonic() - lost_at > _STALE_SECONDS:
                for queue in (listeners.queue for listeners in self._listeners.values()):
                    nowhere: dict[str, list[str]] = {"http_backends": [], "grpc_backends": []}
                    queue.reroute(queue.route.model_copy(update=nowhere))
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def leave(self) -> None:
        """Serves on until the Services have let go of this pod and nothing is held."""
        self._is_leaving = True
        self.reports.announce_change()
        if self._listeners:
            await asyncio.sleep(self._options.linger_seconds)
        while self._budget.bytes:
            await asyncio.sleep(0.1)

    async def outlast_openai_callers(self, at_least: float) -> None:
        await asyncio.sleep(at_least)
        while any(each.has_openai_callers for each in self._http_listeners):
            await asyncio.sleep(0.1)

    async def close(self) -> None:
        await self._apply_routes([])
        await asyncio.gather(*self._closing)

    async def _apply_routes(self, routes: list[Route]) -> None:
        owners = {route.port: (route.namespace, route.name) for route in routes}
        for port, listeners in list(self._listeners.items()):
            if owners.get(port) != (listeners.queue.route.namespace, listeners.queue.route.name):
                self._close(self._listeners.pop(port))
        for route in routes:
            if route.port in self._listeners:
                self._listeners[route.port].queue.reroute(route)
        failure = None
        for route in routes:
            try:
                if route.port not in self._listeners:
                    self._listeners[route.port] = await self._open(route)
            except OSError as error:
                failure = error
        self.reports.announce_change()
        if failure:
            # The other models have their ports, and the next table brings another try.
            raise failure

    async def _open(self, route: Route) -> _Listeners:
        options = self._options
        own = Budget(options.max_requests_per_model, options.max_bytes_per_model)
        queue = RequestQueue(route, own, self._budget, self.reports.announce_change)
        http = HttpListener(queue, self._session, options.stall_seconds)
        self._http_listeners.add(http)
        listeners = _Listeners(queue, http, GrpcListener(queue, options.stall_seconds))
        try:
            await listeners.http.open(options.host, route.port)
            await listeners.grpc.open(options.host, route.port + 1)
        except OSError:
            self._close(listeners)
            raise
        _log.info("Holding requests", extra={"model": f"{route.namespace}/{route.name}"})
        return listeners

    def _close(self, listeners: _Listeners) -> None:
        listeners.queue.close()
        closing = asyncio.gather(
            listeners.http.close(_GRACE_SECONDS), listeners.grpc.close(_GRACE_SECONDS)
        )
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        closing.add_done_callback(lambda _: self._http_listeners.discard(listeners.http))


async def run_activator(options: Options) -> None:
    raise_open_file_limit()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with backend_session() as session:
        activator = Activator(options, session)
        feed = web.get(REPORT_PATH, activator.reports.serve)
        async with serving_admin(options.host, options.port, [feed], lambda: activator.has_routes):
            _log.info("Following the routes at %s", options.operator_url)
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(activator.follow_operator())
                await stop.wait()
                giving_up = asyncio.create_task(
                    activator.outlast_openai_callers(options.leave_seconds)
                )
                # An orderly end would wait for the very calls that are being given up.
                giving_up.add_done_callback(lambda task: task.cancelled() or os._exit(0))
                await activator.leave()
                following.cancel()
            await activator.close()
            giving_up.cancel()
