"""What sharing cards means for quotas and namespaces, in the simulated cluster."""

import pytest

from tests.support.simulation.sharing import SharingWorld, sleeper
from tests.support.simulation.sharing_steps import (
    WIDE,
    asleep,
    priority,
    start,
    with_priorities,
)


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


@pytest.mark.parametrize("spec", [priority("high") | WIDE, {}], ids=["priority", "narrower"])
def test_a_pending_pod_does_not_keep_the_quota_from_a_model_that_can_get_a_card(spec):
    world = with_priorities(SharingWorld(cards=[2]))
    world.cluster.quotas["tenant"] = 2
    start(world, "above-it", **sleeper(), **priority("high"))
    start(world, "idle", **sleeper())
    stuck = world.apply("stuck", "v1", namespace="tenant", **WIDE)
    world.run(30)
    start(world, "taker", namespace="tenant", **spec)
    world.run(120)
    assert (world.starts["taker"], stuck.holds("Stalled")) == (1, True)


def test_no_pod_makes_way_for_one_that_the_quota_could_never_admit():
    world = with_priorities(SharingWorld(cards=[2]))
    world.cluster.quotas["tenant"] = 2
    start(world, "fixed", namespace="tenant")
    world.cluster.foreign_cards["npu-1"] = 1
    world.apply("big", "v1", namespace="tenant", **WIDE, **priority("high"))
    small = world.apply("small", "v1", namespace="tenant")
    world.run(60)
    world.cluster.foreign_cards.clear()
    world.cluster.retry_waiting_pods()
    world.run(30)
    assert small.reason == "Serving"


def test_a_wide_pod_that_may_yet_get_its_cards_keeps_its_quota_from_extra_replicas():
    world = SharingWorld(cards=[3])
    world.cluster.quotas["tenant"] = 3
    asleep(world, "wide", namespace="tenant", **WIDE)
    start(world, "narrow", namespace="tenant", **sleeper(maxReplicas=3))
    world.call("narrow", seconds=900)
    for name in "xy":
        start(world, name, **sleeper())
        world.call(name, seconds=40)
    world.call("wide")
    world.run(8)
    world.callers["narrow"].concurrency = 64
    world.run(90, until=lambda: world.waits["wide"])
