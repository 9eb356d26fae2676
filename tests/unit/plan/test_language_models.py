"""Rollouts of models that take twenty minutes to start, and minutes to stop."""

import pytest

from tests.support.simulation.cluster import digest_of
from tests.support.simulation.sharing import SharingWorld, sleeper
from tests.support.simulation.sharing_steps import start
from tests.support.simulation.world import World

VLLM = {"name": "vllm", "image": "vendor/vllm:1"}
FOR_TWO_CARDS = {
    "hub_folder": ".",
    "compiled": {"file": "rbln_config.json", "sdk": "rbln", "cards": 2},
}


def slow_world(cards, seed=0, load_seconds=1200, stop_seconds=290):
    world = World(cards=cards, seed=seed)
    world.cluster.load_seconds, world.cluster.stop_seconds = load_seconds, stop_seconds
    return world


def serving(world, **spec):
    model = world.apply(content="v1", runtime=VLLM, **spec)
    world.run(20_000, until=lambda: model.holds("Ready"))
    return model


@pytest.mark.parametrize("seed", range(2))
def test_an_update_on_full_cards_allows_for_the_drain_and_the_start(seed):
    world = slow_world([1, 1], seed)
    model = serving(world, replicas=2)
    world.apply(content="v2")
    world.run(4000)
    assert (world.contents(model), model.least_serving) == (["v2"] * 2, 1)
    assert model.reasons == ["ResolvingArtifact", "RollingOut", "Serving"]


def test_the_old_revisions_drain_counts_though_the_new_ones_is_shorter():
    world = slow_world([1, 1], load_seconds=5, stop_seconds=3000)
    limits = {"llm": {"startupTime": "0s"}, "replicas": 2}
    model = serving(world, rollout={"drainTimeout": "1h"}, **limits)
    world.apply(content="v2", rollout={"drainTimeout": "10s", "deadline": "1m"})
    world.run(7000)
    assert model.reasons == ["ResolvingArtifact", "RollingOut", "Serving"]


def test_a_start_that_never_ends_is_rolled_back_and_a_longer_limit_restarts_nothing():
    world = slow_world([2])
    model = serving(world)
    [pod] = world.cluster.serving("m")
    world.apply(llm={"startupTime": "30m"})
    world.run(100)
    assert world.cluster.pods == [pod]

    world.apply(content="v2 hangs")
    world.run(2390)
    assert model.reason == "RollingOut"
    world.run(400)
    assert model.reason == "DeadlineExceeded"
    assert "deadline of 10m and the llm.startupTime of 30m" in model.message


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_wrong_card_count_is_refused_before_any_pod_asks_for_a_card(is_pinned):
    world = World(cards=[2])
    world.cluster.seen_in["v1"] = FOR_TWO_CARDS
    model = world.apply(content="v1", runtime=VLLM)
    if is_pinned:
        world.apply(artifact=model.spec["artifact"] | {"digest": digest_of("v1")})
    world.settle()
    assert (model.reason, model.of_kind("Deployment")) == ("ArtifactMismatch", [])
    assert "Set spec.accelerator.count to 2" in model.message

    world.apply(accelerator={"type": "simulated-npu", "count": 2})
    world.settle()
    # The Job's result still stands, so nothing is downloaded for the correction.
    assert model.reasons == ["Starting", "Serving"]


def test_an_edit_that_conflicts_with_the_bytes_stops_no_replica():
    world = World(cards=[2])
    world.cluster.seen_in["v1"] = FOR_TWO_CARDS
    model = serving(world, accelerator={"type": "simulated-npu", "count": 2})
    world.apply(accelerator={"type": "simulated-npu"}, rollout={"allowDowntime": True})
    world.settle()
    assert (model.reason, model.least_serving) == ("ArtifactMismatch", 1)


def test_polling_passes_over_bytes_that_do_not_fit():
    world = World(cards=[2])
    world.cluster.seen_in["v2"] = FOR_TWO_CARDS
    model = serving(world)
    uri = model.spec["artifact"]["uri"]
    world.apply(artifact={"uri": uri, "pollInterval": "1m"})

    world.cluster.upload(uri, "v2")
    world.run(300)
    assert (model.reasons, world.contents(model)) == (["Serving"], ["v1"])
    assert model.status.condition("ArtifactPolled").reason == "ArtifactMismatch"

    world.cluster.upload(uri, "v3")
    world.run(300)
    assert (world.contents(model), model.status.condition("ArtifactPolled")) == (["v3"], None)


def test_a_change_of_runtime_looks_into_bytes_that_were_known():
    world = World(cards=[2])
    world.cluster.seen_in["v1"] = FOR_TWO_CARDS
    model = world.apply(content="v1")
    world.settle()
    world.apply(runtime=VLLM)
    world.settle()
    assert (model.reason, model.least_serving) == ("ArtifactMismatch", 1)


def test_one_card_costs_one_idle_language_model_its_replica():
    world = SharingWorld(cards=[4])
    for name in "abcd":
        start(world, name, runtime=VLLM, **sleeper())
    world.run(60)
    start(world, "x")
    world.run(200)
    assert (len(world.yields), len(world.holders())) == (1, 4)


def test_a_model_waits_out_the_drain_of_the_replica_that_gives_way_to_it():
    world = SharingWorld(cards=[2])
    start(world, "chat", runtime=VLLM, autoscaling={"maxReplicas": 2, "scaleDownAfter": "1h"})
    world.call("chat", seconds=20, concurrency=32)
    world.run(90)
    world.cluster.stop_seconds = 290
    taker = world.apply("x", "v1")
    world.run(340, until=lambda: taker.holds("Ready"))
    assert "InsufficientCapacity" not in taker.reasons


def test_with_the_node_cache_jobs_go_where_the_bytes_are():
    world = World(cards=[2, 2, 2], node_cache=True)
    model = serving(world)
    [pod] = world.cluster.serving("m")
    world.apply(content="v2")
    preferred = set()

    def is_updated():
        for job in model.of_kind("Job"):
            if affinity := job["spec"]["template"]["spec"].get("affinity"):
                [terms] = affinity["nodeAffinity"].values()
                nodes = (term["preference"]["matchFields"][0]["values"][0] for term in terms)
                preferred.add((job["metadata"]["name"].split("-")[1], *nodes))
        return len(preferred) == 2

    world.run(60, until=is_updated)
    assert preferred == {("resolve", pod.view.node), ("recheck", pod.view.node)}
