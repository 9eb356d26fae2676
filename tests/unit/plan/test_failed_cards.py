from dataclasses import replace

import pytest

from npuserve.plan import plan
from tests.support.simulation.cluster import POOL
from tests.support.simulation.world import World


@pytest.fixture
def world():
    """Two replicas serve on one node, and then it reports one of their cards as unhealthy."""
    world = World(cards=[2])
    world.apply(content="v1", replicas=2)
    world.run(30)
    nodes = world.cluster.nodes
    node = replace(nodes["npu-1"], allocatable={POOL: 1}, with_failed_cards=frozenset([POOL]))
    world.cluster.nodes = nodes | {"npu-1": node}
    return world


def deleted_after(seconds, world):
    world.run(seconds)
    planned = plan(world.models["m"].last_seen, world.settings, world.cluster.now)
    return [pod.name for pod in planned.pods_to_delete]


def test_a_replica_that_still_works_serves_on(world):
    model, pods = world.models["m"], world.cluster.serving("m")
    assert deleted_after(3600, world) == []
    assert world.cluster.serving("m") == pods
    assert (model.reason, model.status.ready_replicas) == ("Serving", 2)


def test_only_the_replica_that_keeps_stopping_is_deleted_after_30_seconds(world):
    pod = world.cluster.serving("m")[0]
    pod.set(ready_since=None, unready_since=world.cluster.now, is_crash_looping=True)
    assert deleted_after(29, world) == []
    assert deleted_after(2, world) == [pod.view.name]
    assert world.models["m"].reason == "CardFailed"
