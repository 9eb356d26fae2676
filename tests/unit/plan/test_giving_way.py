"""Who gives way to whom, in the simulated cluster. `SharingWorld` checks the rules meanwhile."""

import pytest

from tests.support.simulation.cluster import LOAD_SECONDS, POOL, Priority
from tests.support.simulation.sharing import SharingWorld, Yield, sleeper


def start(world, name, content="v1", **spec):
    model = world.apply(name, content, **spec)
    world.run(60, until=lambda: model.resource.status.conditions and model.holds("Available"))
    return model


def asleep(world, name, **spec):
    """A model that has served before. It leaves its card again."""
    model = start(world, name, **spec | sleeper(idleAfter="5s"))
    world.run(60, until=lambda: not any(pod.model == name for pod in world.cluster.pods))
    world.apply(name, **sleeper() | spec)
    return model


def with_priorities(world):
    world.cluster.priorities = {"low": Priority(-1), "high": Priority(1)}
    return world


def priority(name):
    return {"pod": {"priorityClassName": name}}


def answer(world, name, within=30):
    world.call(name)
    world.run(within, until=lambda: name not in world.callers)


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


def test_a_dozing_model_answers_at_once_and_its_pods_return_to_the_service():
    world = SharingWorld(cards=[1])
    model = start(world, "a", **sleeper())
    world.run(30)
    assert model.status.autoscaling.state == "Dozing"
    world.call("a", seconds=20)
    world.run(18)
    assert (world.waits["a"], world.starts["a"]) == ([0], 1)
    assert (model.status.autoscaling.state, model.of_kind("EndpointSlice")) == ("Awake", [])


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


@pytest.mark.parametrize("seed", range(4))
def test_the_card_reaches_the_model_that_it_was_freed_for(seed):
    world = with_priorities(SharingWorld(cards=[1], seed=seed, is_unreliable=True))
    start(world, "idle", **sleeper())
    rivals = [world.apply(f"rival-{n}", "v1", **priority("low")) for n in range(3)]
    world.run(60)
    world.apply("taker", "v1")
    # Each time that the operator is killed, the holder's idle time starts again.
    world.run(240)
    assert world.holders() == ["taker"]
    for rival in rivals:
        assert rival.reasons[rival.reasons.index("InsufficientCapacity") :] == [rival.reason]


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


def test_a_turn_holds_back_no_model_that_could_not_take_the_card():
    world = SharingWorld(cards=[2, 1])
    on = [{"accelerator": {"type": "simulated-npu", "product": f"SIM-{n}"}} for n in (1, 2)]
    updated = start(world, "updated", replicas=2, **on[0])
    other = start(world, "other", replicas=2, **on[1])
    world.run(90)
    writes = other.writes
    world.apply("updated", "v2")
    world.run(120)
    assert (world.contents(updated), other.writes) == (["v2", "v2"], writes)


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


def test_a_new_model_that_may_sleep_does_not_stall_before_its_first_turn():
    world = SharingWorld(cards=[1])
    start(world, "busy", **sleeper())
    world.call("busy", seconds=400)
    new = world.apply("new", "v1", **sleeper())
    world.run(380)
    assert (new.reason, new.holds("Reconciling")) == ("WaitingForCards", True)
    world.run(60)
    assert (new.reason, "InsufficientCapacity" in new.reasons) == ("Serving", False)


def test_a_caller_who_gets_no_card_within_wake_timeout_stalls_the_model():
    world = SharingWorld(cards=[1])
    model = asleep(world, "m")
    start(world, "fixed")
    world.call("m")
    world.run(100)
    assert model.reason == "Waking"
    world.run(30)
    assert (model.reason, model.holds("Stalled")) == ("InsufficientCapacity", True)


def test_models_called_in_turn_each_start_once_for_a_call():
    world = SharingWorld(cards=[2])
    for name in "abcde":
        start(world, name, **sleeper())
    for name in "abcde" * 3:
        before = world.starts.total()
        answer(world, name)
        assert world.starts.total() - before <= 1
    assert max(wait for waits in world.waits.values() for wait in waits) <= 25 + LOAD_SECONDS


WIDE = {"accelerator": {"type": "simulated-npu", "count": 2}}


def test_small_models_do_not_starve_one_that_needs_the_whole_node():
    world = SharingWorld(cards=[2])
    asleep(world, "wide", **WIDE)
    for name in "abcde":
        asleep(world, name)
        world.apply(name, **sleeper(yieldAfter="30s"))
    world.call("a")
    world.run(20)
    for name in "b", "c", "d", "e", "wide":
        world.call(name)
        world.run(1)

    def keep_calling():
        for name in "abcde":
            if world.models[name].reason == "Asleep":
                world.call(name)
        return world.waits["wide"]

    world.run(240, until=keep_calling)


def test_a_wide_model_that_hopes_in_vain_seldom_delays_the_others():
    world = SharingWorld(cards=[2])
    asleep(world, "a")
    start(world, "busy", **sleeper())
    world.call("busy", seconds=3600)
    start(world, "b", **sleeper())
    world.apply("wide", "v1", **WIDE)
    world.run(460)
    for name in "abab":
        answer(world, name, within=25)
        world.run(25)


def test_a_model_whose_callers_have_left_does_not_take_a_turn():
    world = SharingWorld(cards=[1])
    gone, _ = asleep(world, "gone"), asleep(world, "called")
    start(world, "busy", **sleeper())
    world.call("busy", seconds=200)
    world.call("gone")
    world.run(120)
    del world.callers["gone"]
    world.run(60)
    assert gone.reason == "Asleep"
    answer(world, "called", within=60)
    assert world.yields == [Yield("busy", "Idle", "called")]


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


def test_a_burst_beyond_the_quota_still_wakes_the_model():
    world = SharingWorld(cards=[1])
    world.cluster.quotas["tenant"] = 1
    asleep(world, "m", namespace="tenant")
    world.apply("m", **sleeper(maxReplicas=3))
    start(world, "idle", **sleeper())
    world.run(30)
    world.call("m", concurrency=64)
    world.run(30, until=lambda: world.waits["m"])


def test_no_quota_is_freed_for_a_pod_that_no_node_could_run():
    world = SharingWorld(cards=[2])
    world.cluster.quotas["tenant"] = 1
    start(world, "a", namespace="tenant", **sleeper())
    typo = {"type": "simulated-npu", "product": "SIM-9"}
    world.apply("typo", "v1", namespace="tenant", accelerator=typo)
    world.run(120)
    assert world.holders() == ["a"]


def test_nobody_gives_way_to_a_tenant_that_is_over_its_quota():
    world = SharingWorld(cards=[2])
    world.cluster.quotas["tenant"] = 1
    start(world, "idle", **sleeper())
    start(world, "first", namespace="tenant")
    second = world.apply("second", "v1", namespace="tenant")
    world.run(300)
    assert (world.yields, second.reason) == ([], "QuotaExceeded")


def test_a_tenants_own_idle_model_makes_room_in_its_quota():
    world = SharingWorld(cards=[4])
    world.cluster.quotas["tenant"] = 2
    start(world, "outside", **sleeper())
    for name in "ab":
        start(world, name, namespace="tenant", **sleeper())
    world.run(30)
    start(world, "c", namespace="tenant")
    world.run(60)
    assert world.holders() == ["b", "c", "outside"]


def test_neither_namespace_learns_the_others_names():
    world = SharingWorld(cards=[1])
    giver = start(world, "secret-giver", namespace="one", **sleeper())
    world.run(30)
    start(world, "secret-taker", namespace="two")
    assert "another model needed a card" in world.events("secret-giver")["GaveWayIdle"]
    assert "secret-taker" not in str([world.events("secret-giver"), giver.status])
    assert "another model gives way" in world.events("secret-taker")["MakingRoom"]


def test_a_card_that_a_foreign_pod_holds_is_not_waited_for():
    world = SharingWorld(cards=[2])
    world.cluster.foreign_cards["npu-1"] = 1
    asleep(world, "a")
    start(world, "b", **sleeper())
    world.run(30)
    for name in "aba":
        answer(world, name, within=20)
        world.run(20)
    assert len(world.yields) == 3


def test_a_turn_that_brings_no_node_is_followed_by_a_pause():
    world = SharingWorld(cards=[3])
    for name in "abc":
        start(world, name, **sleeper())
    world.run(30)
    taker = world.apply("taker", "v1")
    world.run(30, until=lambda: world.yields)
    world.cluster.foreign_cards["npu-1"] = 1
    world.run(25)
    assert (len(world.yields), taker.status.cards.claims[0].misses) == (1, 1)
    world.run(40)
    assert world.holders() == ["c", "taker"]


def test_only_the_first_in_line_have_pods_and_the_last_is_served_in_the_end():
    world = SharingWorld(cards=[2])
    world.cluster.foreign_cards["npu-1"] = 1
    start(world, "holder")
    models = [world.apply(f"m{n:02}", "v1") for n in range(20)]
    world.run(60)
    assert sum(pod.view.node is None for pod in world.cluster.pods) == 16
    assert {model.reason for model in models} == {"InsufficientCapacity"}
    world.cluster.change_node("npu-1", allocatable={POOL: 22})
    world.run(40)
    assert {model.reason for model in models} == {"Serving"}
