import asyncio
import contextlib

from aiohttp import web

from hack.common import free_port
from npuserve.activator.messages import REPORT_PATH, Report
from npuserve.controller.activation import activators as module
from npuserve.controller.activation.routes import RouteTable
from npuserve.controller.cache import Cache
from npuserve.feed import Feed
from npuserve.settings import Settings
from tests.support.activator import HOST

KEY = ("n", "m")


class ReadyPods:
    def __init__(self):
        self.addresses = [HOST]

    async def pages(self, path, **selectors):
        stamp = "2030-01-01T00:00:00Z"
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": stamp}
        metadata = {"labels": {}, "creationTimestamp": stamp, "resourceVersion": "1"}
        pods = [
            {
                "metadata": metadata | {"namespace": "n", "name": ip, "uid": ip},
                "spec": {"containers": []},
                "status": {"phase": "Running", "conditions": [ready], "podIP": ip},
            }
            for ip in self.addresses
        ]
        yield {"metadata": {"resourceVersion": "1"}, "items": pods}


def test_models_are_told_while_a_ready_activator_cannot_be_read(monkeypatch):
    port = free_port()
    monkeypatch.setattr(module, "_PORT", port)

    async def scenario():
        told, routes = asyncio.Queue(), RouteTable(Cache(lambda entry: None))
        settings = Settings(activator=True, release_namespace="n")
        activators = module.Activators(ReadyPods(), settings, routes, told.put_nowait)

        async def is_unreadable_when_told():
            assert await asyncio.wait_for(told.get(), 60) == KEY
            return activators.activation(KEY, is_routed=False).unreadable_since is not None

        activators.activation(KEY, is_routed=False)
        await activators.find()
        following = asyncio.create_task(activators.run())
        assert await is_unreadable_when_told()

        app = web.Application()
        app.router.add_get(REPORT_PATH, Feed(Report).serve)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        assert not await is_unreadable_when_told()

        await runner.cleanup()
        assert await is_unreadable_when_told()
        following.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await following

    asyncio.run(scenario())


async def test_a_leaving_activator_stays_in_use_until_its_successor_is_seen(monkeypatch):
    port, successor = free_port(), "127.0.0.2"
    monkeypatch.setattr(module, "_PORT", port)
    app = web.Application()
    app.router.add_get(REPORT_PATH, Feed(lambda: Report(is_leaving=True)).serve)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, HOST, port).start()
    pods, told, routes = ReadyPods(), asyncio.Queue(), RouteTable(Cache(lambda entry: None))
    settings = Settings(activator=True, release_namespace="n")
    activators = module.Activators(pods, settings, routes, told.put_nowait)

    def activation():
        return activators.activation(KEY, is_routed=True)

    await activators.find()
    following = asyncio.create_task(activators.run())
    try:
        while activation().unreadable_since:
            await asyncio.wait_for(told.get(), 60)
        assert activation().addresses == [HOST]

        pods.addresses = [HOST, successor]
        await activators.find()
        assert activation().addresses == [successor]
    finally:
        following.cancel()
        await asyncio.wait([following])
        await runner.cleanup()


async def test_models_are_told_once_no_activator_has_been_ready_for_a_while(monkeypatch):
    monkeypatch.setattr(module, "_PORT", free_port())
    monkeypatch.setattr(module, "_GRACE_SECONDS", 0.2)
    pods, told, routes = ReadyPods(), asyncio.Queue(), RouteTable(Cache(lambda entry: None))
    settings = Settings(activator=True, release_namespace="n")
    activators = module.Activators(pods, settings, routes, told.put_nowait)
    await activators.find()
    following = asyncio.create_task(activators.run())
    try:
        # The grace period starts when the last one goes, however long it had been ready.
        await asyncio.sleep(0.3)
        pods.addresses = []
        await activators.find()
        assert activators.activation(KEY, is_routed=True).is_available
        while activators.activation(KEY, is_routed=True).is_available:
            await asyncio.wait_for(told.get(), 60)
    finally:
        following.cancel()
        await asyncio.wait([following])
