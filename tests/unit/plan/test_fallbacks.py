import pytest

from tests.support.simulation.world import World

CPU = {"accelerator": {"type": "cpu"}}


def per_variant(model):
    return [
        (each.accelerator, each.replicas, each.ready_replicas) for each in model.status.variants
    ]


def test_replicas_without_a_card_run_on_the_fallback_and_still_ask_for_one():
    world = World(cards=[2])
    model = world.apply(content="v1", replicas=3, fallbacks=[CPU])
    world.run(30)
    assert (model.holds("Ready"), model.reason) == (True, "ServingOnFallback")
    assert per_variant(model) == [("simulated-npu", 3, 2), ("cpu", 1, 1)]
    assert "InsufficientCapacity" not in model.reasons


def test_replicas_move_back_with_no_dip_when_a_card_frees_up():
    world = World(cards=[2])
    world.cluster.foreign_cards["npu-1"] = 1
    model = world.apply(content="v1", replicas=2, fallbacks=[CPU])
    world.settle()
    world.apply()
    world.cluster.foreign_cards.clear()
    world.cluster.retry_waiting_pods()
    world.settle()
    assert (per_variant(model), model.least_serving) == (
        [("simulated-npu", 2, 2), ("cpu", 0, 0)],
        2,
    )


def test_fallbacks_are_tried_in_order():
    world = World(cards=[1, 1])
    on = [{"type": "simulated-npu", "product": f"SIM-{number}"} for number in (1, 2)]
    model = world.apply(
        content="v1", replicas=3, accelerator=on[0], fallbacks=[{"accelerator": on[1]}, CPU]
    )
    world.settle()
    assert [(desired, ready) for _, desired, ready in per_variant(model)] == [
        (3, 1),
        (2, 1),
        (1, 1),
    ]


def test_a_lost_node_is_covered_without_waiting_for_eviction():
    world = World(cards=[1])
    model = world.apply(content="v1", fallbacks=[CPU])
    world.settle()
    world.cluster.set_node_ready("npu-1", False)
    world.run(10)
    assert model.reason == "ServingOnFallback"


def test_a_pod_that_is_merely_replaced_does_not_start_the_fallback():
    world = World(cards=[1])
    model = world.apply(content="v1", fallbacks=[CPU])
    world.settle()
    world.cluster.stop(world.cluster.serving("m")[0])
    world.cluster.random.randint = lambda low, high: 2
    world.settle()
    assert "ServingOnFallback" not in model.reasons


def budget(model):
    return [body["spec"]["minAvailable"] for body in model.of_kind("PodDisruptionBudget")]


@pytest.mark.parametrize(("replicas", "expected"), [(0, []), (1, [1]), (2, [1]), (4, [3])])
def test_the_budget_lets_one_replica_go_unless_it_is_the_only_one(replicas, expected):
    world = World()
    model = world.apply(content="v1", replicas=replicas)
    world.settle()
    assert budget(model) == expected


def test_the_budget_gives_way_when_an_evicted_replica_finds_no_card():
    world = World(cards=[2])
    model = world.apply(content="v1", replicas=2)
    world.settle()
    world.cluster.foreign_cards["npu-1"] = 1
    world.cluster.stop(world.cluster.serving("m")[0])
    world.run(40)
    assert budget(model) == [1]
    world.run(40)
    assert budget(model) == [0]
