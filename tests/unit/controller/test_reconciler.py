"""What the reconciler does with a plan, in the simulated cluster."""

from dataclasses import replace

from tests.support.simulation.cluster import POOL
from tests.support.simulation.world import World


def test_a_pod_that_is_stuck_on_a_failed_card_is_deleted_and_replaced():
    world = World(cards=[2])
    model = world.apply(content="v1")
    world.run(30)
    cluster, (stuck,) = world.cluster, world.cluster.serving("m")
    node = replace(cluster.nodes["npu-1"], allocatable={POOL: 1}, with_failed_cards={POOL})
    cluster.nodes = cluster.nodes | {"npu-1": node}
    stuck.set(ready_since=None, unready_since=cluster.now, is_crash_looping=True)

    world.settle()
    assert stuck not in cluster.pods
    assert (model.reason, world.contents(model)) == ("Serving", ["v1"])


def test_a_pod_that_does_not_start_is_explained_by_its_own_warning_event():
    world = World()
    model = world.apply(content="v1")

    def pods():
        return [pod for pod in world.cluster.pods if pod.view.node and not pod.is_job]

    world.run(30, until=pods)
    (pod,) = pods()
    pod.due = None
    pod.set(has_started=False)
    world.api.warnings = {"another": "no such image", pod.view.uid: "no such volume"}

    world.run(30)
    assert model.reason == "PodStuck"
    assert "no such volume" in model.message


def test_each_change_of_reason_is_posted_as_one_event():
    world = World()
    world.apply(content="v1")
    world.settle()
    reasons = [event["reason"] for event in world.api.events]
    assert reasons == ["ResolvingArtifact", "Starting", "Serving"]
