"""What a canary waits for, and how a person ends one."""

from dataclasses import replace

import pytest

from npuserve.api import REQUEST_ANNOTATION
from npuserve.controller.load.page import parse_metrics
from npuserve.kube_client.protocol import ApiError
from npuserve.plan.observed import Reading, Traffic
from npuserve.render.route import pods_host
from npuserve.render.runtimes.base import OUR_METRICS
from tests.support.simulation.cluster import POOL
from tests.support.simulation.routers import RoutedWorld
from tests.support.simulation.world import World


def canary_of(content="v2", *, world=None, called="all", rollout=None, **canary):
    """A model whose update to `content` has just reached its canary."""
    world = world or World()
    policy = {"canary": {"duration": "30s"} | canary, "deadline": "1m"} | (rollout or {})
    model = world.apply(content="v1", rollout=policy)
    world.run(30)
    if called == "old":
        world.cluster.keep_connections()
    elif called == "none":
        world.cluster.called = []
    world.apply(content=content)
    world.run(90, until=lambda: model.status.phase == "Canary")
    return world, model


def canary_pod(world):
    return next(pod for pod in world.cluster.serving("m") if pod.content != "v1")


@pytest.mark.parametrize("checks", [[], [{"request": {}}] * 2])
def test_a_canary_waits_past_the_deadline_while_only_the_old_revision_is_called(checks):
    world, model = canary_of(called="old", rollout={"checks": checks})
    world.run(100)
    world.restart_controller()
    world.run(50)
    canary = model.status.canary
    assert (model.reason, canary.requests, canary.old_requests > 1000) == ("Canary", 0, True)
    assert "routing.mode" in model.message
    assert "npuserve promote m -n default" in canary.waiting_for
    assert [event["reason"] for event in world.api.events].count("Canary") == 1

    world.cluster.called = None
    world.run(60)
    assert (model.reason, world.contents(model), model.status.canary) == ("Serving", ["v2"], None)


@pytest.mark.parametrize("options", [{"called": "none"}, {"called": "old", "minRequests": 0}])
def test_a_canary_passes_on_time_if_nobody_calls_or_no_request_is_demanded(options):
    world, model = canary_of(**options)
    world.run(31)
    assert model.status.phase == "Progressing"


def test_a_canary_passes_once_the_callers_have_long_gone():
    world, model = canary_of(called="old")
    world.run(10)
    world.cluster.called = []
    world.run(500)
    assert model.status.phase == "Canary"
    world.run(150)
    assert world.contents(model) == ["v2"]


def test_the_counts_outlive_the_operator_and_the_canarys_pod():
    world, model = canary_of(minRequests=1000)
    world.run(60)
    world.cluster.stop(canary_pod(world))
    world.restart_controller()
    world.run(30)
    assert 700 < model.status.canary.requests < 1000
    world.run(25)
    assert model.status.phase != "Canary"


def test_old_replicas_that_cannot_be_read_are_not_taken_for_idle():
    world, model = canary_of(called="none")
    world.cluster.unreadable = {"v1"}
    world.run(150)
    assert model.reason == "Canary"
    assert "the old revision's metrics" in model.message


def test_an_unreadable_canary_is_rolled_back_with_the_port_and_the_series():
    world, model = canary_of()
    world.cluster.unreadable = {"v2"}
    world.run(15)
    assert "the canary's metrics" in model.status.canary.waiting_for
    world.run(100)
    assert model.reason == "DeadlineExceeded"
    assert "port 8002" in model.message
    assert "npuserve_requests_total" in model.message


@pytest.mark.parametrize(("called", "seconds"), [("none", 30), ("all", 60)])
def test_a_canary_that_took_the_only_card_needs_requests_only_if_there_are_any(called, seconds):
    options = {"rollout": {"allowDowntime": True}, "minRequests": 600, "called": called}
    world, model = canary_of(world=World(cards=[1]), **options)
    world.run(seconds - 5)
    assert (model.status.phase, world.contents(model)) == ("Canary", ["v2"])
    world.run(10)
    assert model.reason == "Serving"


def test_a_failed_canarys_last_lines_stay_in_the_status():
    world, model = canary_of("v2 errs")
    world.api.log = "noise\n" * 500 + "x" * 9000 + "\n\x1b[2Jout of handles\n"
    world.settle()
    (rejection,) = model.status.rollout.rejected
    assert model.message.endswith("x\nout of handles")
    assert len(rejection.log) <= 2000


@pytest.mark.parametrize("error", [TimeoutError(), ApiError(403, "forbidden")])
def test_a_log_that_cannot_be_read_does_not_hold_up_the_rollback(error):
    world, model = canary_of("v2 errs")
    world.api.log = error
    world.run(8)
    assert (model.reason, model.status.rollout.rejected[0].log) == ("CanaryFailed", None)


def test_a_manual_canary_waits_without_a_deadline_or_a_write_until_it_is_promoted():
    world, model = canary_of(promotion="Manual", called="none")
    world.run(40)
    writes = model.writes
    world.run(150)
    assert (model.reason, model.writes) == ("AwaitingPromotion", writes)
    assert world.ask(model, "Promote").outcome == "Done"
    world.run(60)
    assert (model.reason, world.contents(model)) == ("Serving", ["v2"])


def test_counts_alone_are_stored_only_every_ten_seconds():
    world, model = canary_of(promotion="Manual")
    world.run(40)
    writes = model.writes
    world.run(100)
    assert 7 <= model.writes - writes <= 10


def test_a_manual_canary_still_fails_by_itself():
    world, model = canary_of("v2 errs", promotion="Manual", called="none")
    world.run(60)
    world.cluster.called = None
    world.run(30)
    assert (model.reason, world.contents(model)) == ("CanaryFailed", ["v1"])


@pytest.mark.parametrize("phase", ["Verifying", "Canary", "Progressing"])
def test_an_update_is_aborted_in_any_phase(phase):
    world = World(cards=[3])
    model = world.apply(content="v1", replicas=3, rollout={"canary": {"duration": "10s"}})
    world.run(30)
    world.apply(content="v2")
    world.run(90, until=lambda: model.status.phase == phase)
    assert world.ask(model, "Abort").outcome == "Done"
    world.annotate(model, {})
    world.settle()
    assert (model.reason, world.contents(model)) == ("Aborted", ["v1"] * 3)
    assert model.least_serving >= 2


@pytest.mark.parametrize("action", ["Promote", "Abort"])
def test_a_stale_request_never_acts_on_a_later_canary(action):
    world, model = canary_of(promotion="Manual")
    seen = model.status.rollout.target
    world.apply(content="v3")
    world.run(60)
    assert "has taken the place" in world.ask(model, action, seen).message
    stale = model.resource.metadata.annotations

    # The same revision comes again, and so does the annotation.
    world.ask(model, action, "another")
    world.apply(content="v2")
    world.run(60)
    world.annotate(model, stale)
    world.run(30)
    assert (model.reason, model.status.rollout.target) == ("AwaitingPromotion", seen)


@pytest.mark.parametrize("text", ["", "now", "[]", '{"number": 1e99}', "[" * 5000])
def test_an_annotation_that_is_no_request_is_ignored(text):
    world, model = canary_of()
    world.annotate(model, {REQUEST_ANNOTATION: text})
    world.run(5)
    assert (model.status.phase, model.status.request) == ("Canary", None)


@pytest.mark.parametrize("duration", ["0s", "30s"])
@pytest.mark.parametrize("content", ["v2 refuses", "v2 stalls"])
def test_a_canary_on_the_only_card_does_not_pass_by_answering_nobody(content, duration):
    rollout = {"allowDowntime": True, "checks": [{"request": {}}]}
    world, model = canary_of(content, world=World(cards=[1]), rollout=rollout, duration=duration)
    world.run(40)
    writes = model.writes
    world.run(700)
    canary = model.status.canary
    assert (model.reason, canary.requests) == ("Canary", 0)
    is_told = f"refused {canary.client_errors} requests" in canary.waiting_for
    assert is_told == (content == "v2 refuses")
    assert model.writes - writes <= 70


def test_client_errors_are_read_from_a_page_that_has_no_other_outcome():
    page = 'npuserve_requests_total{outcome="client_error"} 7'
    assert parse_metrics(page, OUR_METRICS).traffic == Traffic(client_errors=7)


@pytest.mark.parametrize(("called", "phase"), [("old", "Canary"), ("none", "Complete")])
def test_a_canary_of_no_duration_still_looks_for_callers(called, phase):
    world, model = canary_of(called=called, duration="0s")
    world.run(40)
    assert model.status.phase == phase


def test_a_slow_canary_waits_until_the_old_latency_can_be_read():
    world, model = canary_of("v2 dawdles", maxLatencyRatio=2)
    world.cluster.unreadable = {"v1"}
    world.run(150)
    assert "the old revision's metrics" in model.status.canary.waiting_for
    world.cluster.unreadable = set()
    world.run(20)
    assert model.reason == "CanaryFailed"


def forget_recent_traffic(world):
    """As a restart of the operator does. Returns the function that ends it."""
    readings = world.cluster.readings
    world.cluster.readings = lambda name: {
        uid: Reading(each.total, Traffic()) for uid, each in readings(name).items()
    }
    return lambda: delattr(world.cluster, "readings")


def test_a_slow_canary_waits_until_the_old_revision_has_answered_enough():
    world, model = canary_of("v2 dawdles", maxLatencyRatio=2)
    end = forget_recent_traffic(world)
    world.run(60)
    assert "to compare latencies" in model.status.canary.waiting_for
    end()
    world.run(10)
    assert model.reason == "CanaryFailed"


@pytest.mark.parametrize(("cards", "called"), [(1, "all"), (2, "none")])
def test_no_latency_is_awaited_without_an_old_replica_or_a_caller(cards, called):
    options = {"rollout": {"allowDowntime": True}, "called": called, "maxLatencyRatio": 2}
    world, model = canary_of(world=World(cards=[cards]), **options)
    world.run(60)
    assert (model.reason, world.contents(model)) == ("Serving", ["v2"])


def test_a_few_errors_fail_no_canary_that_lacks_its_requests_while_more_may_come():
    world, model = canary_of("v2 errs", called="old", minRequests=1000)
    canary_pod(world).answered = 4
    world.run(100)
    assert (model.reason, model.status.canary.errors) == ("Canary", 2)
    world.cluster.called = []
    world.run(700)
    assert model.reason == "CanaryFailed"


def test_a_failure_claims_no_error_rate_for_an_old_revision_that_answered_nothing():
    world, model = canary_of("v2 errs", world=World(cards=[1]), rollout={"allowDowntime": True})
    world.run(60)
    assert "no answer of the old revision was counted" in model.message


def with_a_share(cards, replicas, percent=10, rollout=None, **canary):
    world = RoutedWorld(cards=[cards])
    policy = {"canary": {"duration": "30s", "trafficPercent": percent} | canary} | (rollout or {})
    routing = {"mode": "LeastLoaded"}
    model = world.apply(content="v1", replicas=replicas, routing=routing, rollout=policy)
    world.run(60)
    return world, model


def update(world, content=None, seconds=100, **spec):
    world.apply(content=content, **spec)
    world.run(seconds)


def test_a_canary_with_every_request_is_compared_with_the_old_revisions_earlier_latency():
    world, model = with_a_share(2, 1, 100, maxLatencyRatio=2)
    forget_recent_traffic(world)
    update(world, "v2 dawdles")
    assert model.reason == "CanaryFailed"


def test_a_share_is_kept_from_zero_replicas():
    world, model = with_a_share(4, 2, duration="5m")
    update(world, replicas=0)
    update(world, "v2")
    update(world, replicas=2)
    assert (world.contents(model), model.status.canary.traffic_percent) == (["v1", "v1", "v2"], 10)


def test_a_canary_that_serves_alone_is_said_to_get_every_request():
    world, model = with_a_share(1, 1, rollout={"allowDowntime": True}, duration="5m")
    update(world, "v2")
    assert model.status.canary.traffic_percent == 100


def test_a_superseded_canary_gets_no_requests_and_is_no_baseline():
    world, model = with_a_share(3, 3, promotion="Manual")
    update(world, "v2")
    update(world, "v3", accelerator={"type": "cpu"})
    assert world.contents(model) == ["v1", "v1", "v2", "v3"]
    pods = {pod.content: pod for pod in world.cluster.serving("m")}
    sides = {group.host: group.is_canary for group in world.route(model).groups}
    assert sides == {
        pods_host("default", pods[content].view.parent): content == "v3" for content in ("v1", "v3")
    }
    world.cluster.called = [pods["v2"]]
    world.run(20)
    before = model.status.canary.old_requests
    world.run(60)
    assert model.status.canary.old_requests == before


def test_the_last_good_revision_relieves_a_superseded_canary_once_a_card_is_free():
    world, model = with_a_share(3, 3, promotion="Manual")
    update(world, "v2")
    update(world, "v3", accelerator={"type": "cpu"})
    nodes = world.cluster.nodes
    world.cluster.nodes = nodes | {"npu-1": replace(nodes["npu-1"], allocatable={POOL: 4})}
    world.cluster.retry_waiting_pods()
    world.run(60)
    assert world.contents(model) == ["v1", "v1", "v1", "v3"]
