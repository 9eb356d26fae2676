"""The Lease's deadlines, in virtual time, and the client's refusal to write without it."""

import asyncio
import selectors
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes.aio.client import Configuration

from npuserve.kube_client import lease as leases
from npuserve.kube_client.client import Client, NotLeaderError
from npuserve.kube_client.protocol import ApiError


class VirtualTime(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


@pytest.fixture
def loop(monkeypatch):
    clock = VirtualTime()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    monkeypatch.setattr(leases, "time", SimpleNamespace(monotonic=loop.time))
    yield loop
    loop.close()


class Connection:
    """One operator's way to the stored Lease."""

    def __init__(self, stored):
        self._stored = stored
        self.fault = None

    async def get(self, path):
        if self.fault:
            await self.fault()
        return dict(self._stored)

    async def request(self, method, path, body):
        version = self._stored.get("version", 0)
        if body.get("version", 0) != version:
            raise ApiError(409, "conflict")
        self._stored.update(body, version=version + 1)


async def refuse():
    raise ApiError(500, "away")


async def hang():
    await asyncio.sleep(3600)


async def hand_over(leading_for, end):
    """Seconds from `end` until the leader last may write, and until the standby leads."""
    stored, time = {}, asyncio.get_running_loop().time
    connection = Connection(stored)
    leader = leases.Lease(connection, "ops", "a")
    standby = leases.Lease(Connection(stored), "ops", "b")
    await leader.acquire()
    renewing = asyncio.create_task(leader.renew_until_lost())
    waiting = asyncio.create_task(standby.acquire())
    await asyncio.sleep(leading_for)
    assert (leader.is_held(), standby.is_held()) == (True, False)

    ended = held = time()
    await end(leader, connection)
    async with asyncio.timeout(60):
        while not standby.is_held():
            held = time() if leader.is_held() else held
            await asyncio.sleep(0.1)
        taken = time()
        await asyncio.gather(renewing, waiting)
    return held - ended, taken - ended


@pytest.mark.parametrize("fault", [refuse, hang])
@pytest.mark.parametrize("leading_for", [40.1, 41.9])
def test_a_standby_leads_within_20_seconds_and_well_after_the_last_write(loop, fault, leading_for):
    async def cut_off(leader, connection):
        connection.fault = fault

    held, taken = loop.run_until_complete(hand_over(leading_for, cut_off))
    assert 8 < held <= 11
    assert held + 4 <= taken < 20


def test_a_leader_that_is_stopped_hands_over_at_once(loop):
    held, taken = loop.run_until_complete(hand_over(40.1, lambda leader, _: leader.release()))
    assert held == 0
    assert taken < 1


async def test_a_write_that_waited_out_a_429_is_not_sent_once_the_lease_is_lost():
    seen = []

    async def answer(request):
        seen.append(request.method)
        status = 200 if request.method == "GET" else 429
        return web.json_response({}, status=status, headers={"Retry-After": "0"})

    async with RawTestServer(answer, host="127.0.0.1") as server:
        configuration = Configuration(host=f"http://127.0.0.1:{server.port}")
        configuration.proxy = None
        client = Client(configuration, may_write=lambda: not seen)
        try:
            for method in ("PATCH", "POST", "PUT", "DELETE"):
                with pytest.raises(NotLeaderError):
                    await client.request(method, "/a", {})
            assert await client.get("/a") == {}
        finally:
            await client.close()
    assert seen == ["PATCH", "GET"]
