"""The operator's process: wait for the Lease, lead, and stop when the Lease is lost."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from npuserve.activator.messages import ROUTES_PATH
from npuserve.controller.manager import Manager, until_first_ends
from npuserve.kube_client.client import Client, load_configuration
from npuserve.kube_client.lease import Lease
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


async def run_operator(settings: Settings, lease_namespace: str, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    pod_name = os.environ.get("POD_NAME")
    configuration = await load_configuration()
    async with contextlib.AsyncExitStack() as stack:
        lease_client = Client(configuration)
        stack.push_async_callback(lease_client.close)
        # A restarted container has its pod's name, and so takes its own Lease back at once.
        lease = Lease(
            lease_client, lease_namespace, pod_name or f"{socket.gethostname()}-{os.getpid()}"
        )
        stack.push_async_callback(lease.release)
        client = Client(configuration, may_write=lease.is_held)
        stack.push_async_callback(client.close)
        pod_session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        stack.push_async_callback(pod_session.close)
        manager = Manager(client, pod_session, settings)
        await stack.enter_async_context(
            _serving_http(manager, lease, None if pod_name else "127.0.0.1", port)
        )
        await until_first_ends(stop.wait(), _lead(manager, lease))


async def _lead(manager: Manager, lease: Lease) -> None:
    await lease.acquire()
    await until_first_ends(manager.run(), lease.renew_until_lost())
    if not lease.is_held():
        raise Failure(
            Reason.LEASE_LOST, "the Lease could not be renewed, so another operator may lead"
        )


@contextlib.asynccontextmanager
async def _serving_http(
    manager: Manager, lease: Lease, host: str | None, port: int
) -> AsyncIterator[None]:
    """The operator's own port: its probes, its metrics and the activators' routes."""
    registry = manager.metrics.registry
    leads = Gauge("npuserve_operator_leader", "1 if this operator leads.", registry=registry)
    leads.set_function(lease.is_held)

    async def live(_: web.Request) -> web.Response:
        problem = manager.health_problem()
        return web.Response(status=500 if problem else 200, text=problem or "ok")

    async def ready(_: web.Request) -> web.Response:
        # A standby is ready too, or an upgrade could never replace the leader.
        return web.Response(status=200 if lease.has_reached_api else 503)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def routes(request: web.Request) -> web.StreamResponse:
        # A standby's table is empty, and would close every sleeping model's port.
        table = manager.network.routes
        return await table.feed.serve(request) if table.is_complete else web.Response(status=503)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    app.router.add_get(ROUTES_PATH, routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise Failure(
            Reason.PORT_IN_USE, f"cannot listen on port {port}; set --port ({error})"
        ) from error
    try:
        yield
    finally:
        await runner.cleanup()
