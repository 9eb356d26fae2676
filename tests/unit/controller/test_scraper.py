"""What the operator makes of pods' metrics pages, read over loopback."""

import asyncio
import weakref
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from npuserve.api.status import ModelStatus, RolloutStatus
from npuserve.controller.load.patrol import Patrol
from npuserve.controller.load.scraper import Scraper
from npuserve.plan.observed import Pod, Traffic
from tests.support.manifests import inference_model, revision_of

NOW = datetime.now(UTC)
SUCCESSES = 'npuserve_requests_total{outcome="success"} 3\n'
DURATIONS = "npuserve_request_duration_seconds_sum 1\nnpuserve_request_duration_seconds_count 3\n"


class Scene:
    """A model with one ready pod, whose page is `page`."""

    def __init__(self):
        self.page, self.reads = "", 0

    async def answer(self, request):
        self.reads += 1
        return web.Response(text=self.page)

    async def refresh(self, scraper, status=None, **spec):
        model = inference_model(**spec).model_copy(update={"status": status or ModelStatus()})
        workload = revision_of(model).preferred.model_copy(update={"metrics_port": self.port})
        pod = Pod("p", "p", NOW, workload.name, ip="127.0.0.1", ready_since=datetime.now(UTC))
        await scraper.refresh(model, [workload], [pod])
        if scraper._task:
            await asyncio.wait([scraper._task])


@pytest.fixture
async def scene():
    scene = Scene()
    server = RawTestServer(scene.answer, host="127.0.0.1")
    async with server, aiohttp.ClientSession() as scene.session:
        scene.port = server.port
        yield scene


@pytest.mark.parametrize(
    ("page", "canary", "traffic"),
    [
        pytest.param("jobs_total 8", {}, None, id="other metrics"),
        pytest.param('npuserve_requests_total{code="500"} 8', {}, None, id="other labels"),
        pytest.param(SUCCESSES.replace("3", "0"), {}, Traffic(), id="no request yet"),
        pytest.param(SUCCESSES, {}, Traffic(3), id="no error yet"),
        pytest.param(SUCCESSES, {"maxLatencyRatio": 2}, None, id="no durations to compare"),
        pytest.param(SUCCESSES + DURATIONS, {"maxLatencyRatio": 2}, Traffic(3, 0, 1, 3), id="all"),
    ],
)
async def test_a_canary_without_its_series_has_no_reading(scene, page, canary, traffic):
    scene.page, scraper = page, Scraper(scene.session)
    status = ModelStatus(rollout=RolloutStatus(canary_started_at=NOW))
    await scene.refresh(scraper, status, rollout={"canary": canary})
    assert {uid: each.total for uid, each in scraper.readings.items()} == (
        {"p": traffic} if traffic else {}
    )


async def test_the_named_metrics_alone_are_enough_to_autoscale(scene):
    scene.page, scraper = "jobs_active 7", Scraper(scene.session)
    policy = {"maxReplicas": 2, "metrics": {"inFlight": "jobs_active"}}
    await scene.refresh(scraper, autoscaling=policy)
    (sample,) = scraper.meter.load.samples
    assert (sample.concurrency, sample.is_complete, scraper.readings) == (7, True, {})


async def test_a_reconcile_of_a_plain_model_reads_nothing(scene):
    scraper = Scraper(scene.session, Patrol(scene.session, print, interval_seconds=1e9))
    assert scraper.meter.load.awaits_pods
    await scene.refresh(scraper)
    assert (scene.reads, scraper.meter.load.awaits_pods) == (0, False)


async def test_the_patrol_asks_for_a_reconcile_when_a_model_errs(scene):
    scene.page, asked = 'npuserve_requests_total{outcome="server_error"} 9', asyncio.Queue()
    scraper = Scraper(scene.session, Patrol(scene.session, asked.put_nowait, interval_seconds=0.01))
    await scene.refresh(scraper)
    assert await asked.get() == ("default", "m")
    await scene.refresh(scraper)
    assert scraper.meter.load.rounds[0].tallies[0].errors == 9


async def test_the_patrol_keeps_no_model_that_the_reconciler_has_dropped(scene):
    beat = weakref.ref(Patrol(scene.session, print).add(inference_model()))
    assert beat() is None
