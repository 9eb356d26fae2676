"""Who gives way to whom, in the simulated cluster. `SharingWorld` checks the rules meanwhile."""

import pytest

from tests.support.simulation.cluster import POOL
from tests.support.simulation.sharing import SharingWorld, Yield, sleeper
from tests.support.simulation.sharing_steps import (
    answer,
    asleep,
    priority,
    start,
    with_priorities,
)


def test_the_model_that_is_idle_longest_sleeps_for_one_that_has_a_caller():
    world = SharingWorld(cards=[3])
    caller = asleep(world, "caller")
    for name in "abc":
        start(world, name, **sleeper())
    for name in "cab":
        answer(world, name)
        world.run(5)
    world.run(30)
    caller.reasons.clear()

    answer(world, "caller")
    assert world.yields == [Yield("c", "Idle", "caller")]
    assert world.holders() == ["a", "b", "caller"]
    assert world.models["c"].reason == "Asleep"
    assert set(caller.reasons) <= {"Asleep", "Waking", "Serving"}
    assert "the model caller needed a card" in world.events("c")["GaveWayIdle"]
    assert "the model c gives way" in world.events("caller")["MakingRoom"]

    answer(world, "c")
    assert world.holders() == ["b", "c", "caller"]


def test_a_dozing_model_writes_nothing_and_still_sleeps_after_idle_after():
    world = SharingWorld(cards=[1])
    model = start(world, "a", **sleeper(idleAfter="2m"))
    world.run(30)
    writes = model.writes
    world.run(60)
    assert model.writes == writes
    world.run(60)
    assert (model.reason, world.holders(), model.status.cards.to_json()) == ("Asleep", [], {})


@pytest.mark.parametrize(("seconds", "grace"), [(0.01, 1), (3, 60), (None, 60)])
def test_only_a_model_known_for_quick_requests_is_stopped_in_a_hurry(seconds, grace):
    world = SharingWorld(cards=[1])
    start(world, "a", **sleeper())
    if seconds:
        world.request_seconds = seconds
        answer(world, "a")
    world.run(30)
    (pod,) = world.cluster.serving("a")
    start(world, "b")
    assert pod.grace_seconds == grace


@pytest.mark.parametrize(
    "spec",
    [{}, sleeper(yieldAfter=None), sleeper(minReplicas=1), sleeper(yieldAfter="30m")],
    ids=["fixed", "no yieldAfter", "minReplicas", "not idle enough"],
)
def test_a_model_that_has_not_offered_its_card_keeps_it(spec):
    world = SharingWorld(cards=[1])
    start(world, "holder", **spec)
    other = world.apply("other", "v1")
    world.run(300)
    assert (world.holders(), other.reason) == (["holder"], "InsufficientCapacity")


def test_a_failing_model_goes_first_then_a_spare_replica_then_an_idle_model():
    world = SharingWorld(cards=[4])
    start(world, "idle", **sleeper())
    world.apply("failing", "v1 crashes")
    start(world, "scaled", autoscaling={"maxReplicas": 2, "scaleDownAfter": "1h"})
    world.call("scaled", seconds=20, concurrency=32)
    world.run(90)
    assert world.holders() == ["idle", "scaled", "scaled"]

    for name in "xyz":
        start(world, name)
    assert world.yields == [
        Yield("failing", "Failing", "x"),
        Yield("scaled", "Spare", "y"),
        Yield("idle", "Idle", "z"),
    ]
    world.run(300)
    assert world.holders() == ["scaled", "x", "y", "z"]
    assert world.models["scaled"].reason == "Serving"
    assert "GaveWaySpare" in world.events("scaled")


def test_the_lowest_priority_yields_first_and_none_yields_to_a_lower_one():
    world = with_priorities(SharingWorld(cards=[3]))
    start(world, "high", **sleeper(), **priority("high"))
    start(world, "plain", **sleeper())
    start(world, "low", **sleeper(), **priority("low"))
    world.run(30)
    start(world, "x")
    start(world, "y")
    world.apply("z", "v1")
    world.run(120)
    assert [each.giver for each in world.yields] == ["low", "plain"]
    assert world.holders() == ["high", "x", "y"]


def test_only_as_many_stop_as_are_needed_on_a_node_where_that_makes_room():
    world = SharingWorld(cards=[2, 3])
    on = [{"accelerator": {"type": "simulated-npu", "product": f"SIM-{n}"}} for n in (1, 2)]
    start(world, "oldest", **sleeper(), **on[0])
    start(world, "fixed", **on[0])
    for name in "abc":
        start(world, name, **sleeper(), **on[1])
    world.run(30)
    start(world, "wide", accelerator={"type": "simulated-npu", "count": 2})
    assert world.holders() == ["c", "fixed", "oldest", "wide"]


def test_the_spare_replica_that_stops_is_on_the_node_that_is_needed():
    for seed in range(4):
        world = SharingWorld(cards=[1, 1], seed=seed)
        start(world, "scaled", autoscaling={"maxReplicas": 2, "scaleDownAfter": "1h"})
        world.call("scaled", seconds=20, concurrency=32)
        world.run(60)
        start(world, "picky", accelerator={"type": "simulated-npu", "product": "SIM-2"})
        assert world.starts["scaled"] == 2
        assert [pod.view.node for pod in world.cluster.serving("scaled")] == ["npu-1"]


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_update_takes_an_idle_models_card_before_it_stops_a_replica(replicas):
    world = SharingWorld(cards=[replicas + 1])
    model = start(world, "m", replicas=replicas)
    start(world, "idle", **sleeper())
    world.run(30)
    world.apply("m", "v2")
    world.run(120)
    assert (world.contents(model), model.least_serving) == (["v2"] * replicas, replicas)
    assert "NoSpareCard" not in model.reasons


def test_a_failing_model_pauses_longer_each_time_and_tries_at_once_when_it_is_edited():
    world = SharingWorld(cards=[1])
    failing = world.apply("failing", "v1 crashes")
    world.run(10)
    world.apply("sound", "v1", **sleeper(idleAfter="5s"))
    pauses = []
    for attempt in 1, 2, 3:
        world.call("sound")
        world.run(400, until=lambda n=attempt: len(world.yields) == n)
        pauses.append((failing.status.cards.backoffs[0].until - world.cluster.now).total_seconds())
        world.run(25)
        assert (failing.reason, failing.holds("Stalled")) == ("ModelLoadFailed", True)
        assert "tries again at" in failing.message
        assert "not ONNX" in failing.message
        if attempt < 3:
            world.run(400, until=lambda n=attempt: world.starts["failing"] > n)
    assert pauses == [30, 60, 120]

    world.run(10)
    world.apply("failing", "v2")
    world.run(20)
    assert (failing.reason, failing.status.cards.to_json()) == ("Serving", {})


def test_corrected_bytes_reach_a_failing_model_that_has_no_pod():
    world = SharingWorld(cards=[1])
    failing = world.apply("failing", "v1 crashes")
    world.run(10)
    start(world, "sound")
    before = failing.status.rollout.target
    world.cluster.upload(failing.spec["artifact"]["uri"], "v1 mended")
    world.run(150, until=lambda: failing.status.rollout.target != before)
    world.run(30)
    assert failing.reason == "InsufficientCapacity"


def test_a_model_that_only_loads_slowly_keeps_its_card():
    world = SharingWorld(cards=[1])
    world.apply("slow", "v1 hangs")
    world.run(10)
    world.apply("other", "v1")
    world.run(900)
    assert world.yields == []


def test_a_failing_models_retry_puts_no_sound_model_to_sleep():
    world = SharingWorld(cards=[1])
    failing = world.apply("failing", "v1 crashes")
    world.run(10)
    start(world, "sound", **sleeper())
    world.run(300)
    assert (world.holders(), failing.reason) == (["sound"], "ModelLoadFailed")


def test_a_spare_replica_is_not_replaced_and_its_stuck_pod_does_not_stop_growth():
    world = SharingWorld(cards=[1, 1, 0])
    model = start(world, "scaled", autoscaling={"maxReplicas": 3, "scaleDownAfter": "1h"})
    world.call("scaled", seconds=20, concurrency=32)
    world.run(70)
    before = set(world.cluster.pods)
    world.apply("picky", "v1", accelerator={"type": "simulated-npu", "product": "SIM-2"})

    def is_stopping():
        assert {pod for pod in world.cluster.pods if pod.model == "scaled"} == before
        return any(pod.view.deletion_timestamp for pod in before)

    world.run(60, until=is_stopping)
    world.cluster.set_node_ready("npu-2", False)
    world.cluster.change_node("npu-3", allocatable={POOL: 4})
    world.call("scaled", seconds=100, concurrency=200)
    world.run(30)
    assert model.status.ready_replicas == 3


def test_a_spare_replica_is_offered_only_where_a_lower_count_would_free_its_card():
    world = SharingWorld(cards=[1])
    policy = {"maxReplicas": 2, "scaleDownAfter": "1h"}
    start(world, "scaled", autoscaling=policy, fallbacks=[{"accelerator": {"type": "cpu"}}])
    world.call("scaled", seconds=30, concurrency=32)
    world.run(70)
    world.apply("other", "v1")
    world.run(60)
    assert (len(world.cluster.serving("scaled")), world.yields) == (2, [])
