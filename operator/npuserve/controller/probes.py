"""The operator's own HTTP port: its probes, its metrics and the activators' routes."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from npuserve.activator.messages import ROUTES_PATH
from npuserve.controller.leader import Leader
from npuserve.controller.lease import Lease
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


@contextlib.asynccontextmanager
async def serving_probes(
    leader: Leader, lease: Lease, host: str | None, port: int
) -> AsyncIterator[None]:
    registry = leader.metrics.registry
    leads = Gauge("npuserve_operator_leader", "1 if this operator leads.", registry=registry)
    leads.set_function(lease.is_held)

    async def live(_: web.Request) -> web.Response:
        trouble = leader.trouble()
        return web.Response(status=500 if trouble else 200, text=trouble or "ok")

    async def ready(_: web.Request) -> web.Response:
        # A standby is ready too, or an upgrade could never replace the leader.
        return web.Response(status=200 if lease.has_reached_api else 503)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def routes(request: web.Request) -> web.StreamResponse:
        # A standby's table is empty, and would close every sleeping model's port.
        table = leader.network.routes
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
