"""Whose turn it is for a card, and how the others wait, in the simulated cluster."""

import pytest

from tests.support.simulation.cluster import LOAD_SECONDS, POOL, Priority
from tests.support.simulation.sharing import SharingWorld, Yield, sleeper
from tests.support.simulation.sharing_steps import (
    WIDE,
    answer,
    asleep,
    priority,
    start,
    with_priorities,
)


def test_a_dozing_model_answers_at_once_and_its_pods_return_to_the_service():
    world = SharingWorld(cards=[1])
    model = start(world, "a", **sleeper())
    world.run(30)
    assert model.status.autoscaling.state == "Dozing"
    world.call("a", seconds=20)
    world.run(18)
    assert (world.waits["a"], world.starts["a"]) == ([0], 1)
    assert (model.status.autoscaling.state, model.of_kind("EndpointSlice")) == ("Awake", [])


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


def test_a_newcomer_to_a_long_line_for_full_cards_makes_no_pod_and_is_served_in_its_turn():
    world = SharingWorld(cards=[1])
    start(world, "holder")
    for number in range(17):
        world.apply(f"m{number:02}", "v1")
    world.run(30)
    late = world.apply("late", "v1")

    def has_stalled():
        assert not any(pod.model == "late" and not pod.is_job for pod in world.cluster.pods)
        return late.holds("Stalled")

    world.run(30, until=has_stalled)
    assert late.reason == "InsufficientCapacity"
    assert "scheduler says" not in late.message
    world.cluster.change_node("npu-1", allocatable={POOL: 19})
    world.run(40)
    assert late.reason == "Serving"


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"pod": {"priorityClassName": "preempts"}}, "Serving"),
        ({"accelerator": {"type": "simulated-npu", "product": "SIM-9"}}, "NoMatchingNode"),
    ],
)
def test_a_long_line_does_not_keep_a_different_pod_from_the_scheduler(spec, reason):
    world = SharingWorld(cards=[1])
    world.cluster.priorities = {"preempts": Priority(1, preempts=True)}
    start(world, "holder")
    for number in range(17):
        world.apply(f"m{number:02}", "v1")
    world.run(30)
    late = world.apply("late", "v1", **spec)
    world.run(60)
    assert late.reason == reason


def test_a_newcomer_whose_pods_are_refused_holds_a_line_up_only_for_a_moment(monkeypatch):
    world = with_priorities(SharingWorld(cards=[1]))
    cluster, admit = world.cluster, world.cluster._admit

    def refuse_one(key, template):
        if key[0] == "refused":
            cluster.refusals[key] = "violates PodSecurity"
        else:
            admit(key, template)

    monkeypatch.setattr(cluster, "_admit", refuse_one)
    asleep(world, "called")
    start(world, "holder", **sleeper())
    world.call("holder", seconds=60)
    for number in range(17):
        world.apply(f"m{number:02}", "v1", **priority("low"))
    world.run(25)
    refused = world.apply("refused", "v1")
    world.run(25)
    answer(world, "called", within=60)
    assert "PodsRefused" in refused.reasons


def test_a_model_that_stalls_is_not_planned_again_for_its_own_write():
    world = SharingWorld(cards=[1])
    start(world, "holder")
    waiting = world.apply("waiting", "v1")
    world.run(60)
    assert waiting.holds("Stalled")
    assert waiting.last_seen.model.status.condition("Stalled").status == "False"
