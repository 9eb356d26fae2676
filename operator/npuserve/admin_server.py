"""The port on which the operator, an activator or a router serves its probes, metrics and feeds."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest


@contextlib.asynccontextmanager
async def serving_admin(
    host: str | None,
    port: int,
    feeds: Sequence[web.RouteDef],
    is_ready: Callable[[], bool],
    health_problem: Callable[[], str | None] = lambda: None,
    registry: CollectorRegistry = REGISTRY,
) -> AsyncIterator[None]:
    async def live(_: web.Request) -> web.Response:
        problem = health_problem()
        return web.Response(status=500 if problem else 200, text=problem or "ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if is_ready() else 503)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    pages = {"/healthz": live, "/readyz": ready, "/metrics": metrics}
    app.add_routes([*feeds, *(web.get(path, page) for path, page in pages.items())])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
