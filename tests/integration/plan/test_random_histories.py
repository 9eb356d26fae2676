"""Drives the plan through seeded random histories. The World checks availability at every step."""

import os

import pytest

from tests.support.simulation.world import World

HISTORIES = int(os.environ.get("NPUSERVE_HISTORIES", "2000"))
SHARDS = 20
BEHAVIOURS = ["works"] * 5 + ["crashes", "fails-checks", "hangs", "errs"]


def random_policy(random):
    return {
        "fallbacks": random.choice([[], [], [{"accelerator": {"type": "cpu"}}]]),
        "rollout": {
            "allowDowntime": random.random() < 0.3,
            "deadline": "2m",
            "canary": random.choice(
                [None, None, {"replicas": random.randint(1, 2), "duration": "10s"}]
            ),
        },
    }


def edit(world, model):
    world.apply(model.name, f"v{world.random.randrange(4)} {world.random.choice(BEHAVIOURS)}")


def change_policy(world, model):
    world.apply(model.name, **random_policy(world.random))


def scale(world, model):
    world.apply(model.name, replicas=world.random.randint(0, 3))


def edit_batching(world, model):
    world.apply(model.name, batching={"maxDelay": f"{world.random.randrange(3)}ms"})


def restart(world, model):
    world.restart(model)


def lose_pod(world, model):
    pods = [
        p
        for p in world.cluster.pods
        if p.model == model.name and not (p.is_job or p.view.deletion_timestamp)
    ]
    if pods:
        world.cluster.stop(world.random.choice(pods))
        world.disturb(model, lost=1)


def lose_or_regain_node(world, _):
    node = world.cluster.nodes["npu-1"]
    for model in world.models.values():
        world.disturb(model, lost=sum(pod.view.node == node.name for pod in world.cluster.pods))
    world.cluster.set_node_ready(node.name, not node.is_ready)


EVENTS = [
    edit,
    edit,
    edit,
    edit_batching,
    change_policy,
    scale,
    restart,
    lose_pod,
    lose_or_regain_node,
]


def run_history(seed):
    world = World(cards=[1 + seed % 3, seed // 3 % 3], seed=seed, is_unreliable=True)
    random = world.random
    for name in "ab"[: random.choice([1, 1, 2])]:
        world.apply(name, "v0 works", replicas=random.randint(1, 3), **random_policy(random))
    world.run(30)
    events = random.choices(EVENTS, k=random.randint(1, 4))
    for event in events:
        event(world, random.choice(list(world.models.values())))
        world.run(random.choice([1, 3, 8, 20, 60]))
    if not world.cluster.nodes["npu-1"].is_ready:
        lose_or_regain_node(world, None)
    world.run(600)

    for model in world.models.values():
        check_settled(world, model)
        if {lose_pod, lose_or_regain_node, change_policy}.isdisjoint(events):
            check_judged_fairly(world, model)


def desired_content(world, model):
    return world.cluster.store[model.spec["artifact"]["uri"]]


def is_rolled_back(model):
    return "was rolled back" in model.message


def check_settled(world, model):
    status, spec = model.status, model.resource.spec
    assert not model.holds("Reconciling"), model.message
    assert (status.rollout.reservation, status.rollout.handover) == (None, None)
    # Only a model that has never served goes on looking for corrected bytes.
    assert model.requeue_at is None or status.rollout.last_good is None

    desired, serving = desired_content(world, model), world.contents(model)
    has_room = any(world.cluster.free_cards(node) for node in world.cluster.nodes)
    if model.holds("Ready"):
        assert serving == [desired] * spec.replicas
    elif is_rolled_back(model):
        assert len(serving) == spec.replicas or not has_room
    elif desired.endswith("works"):
        assert model.reason in ("InsufficientCapacity", "NoSpareCard"), model.message
        assert not has_room

    # Another revision serves on only where the policy forbids stopping it.
    current = {
        each.deployment
        for each in status.variants[: 1 + len(spec.fallbacks)]
        if status.rollout.target.startswith(each.revision)
    }
    if any(
        pod.view.parent not in current for pod in world.cluster.serving(model.name) if pod.cards
    ):
        is_last_replica = len(serving) == 1 and not spec.rollout.allow_downtime
        lost_a_swapped_card = len(serving) < status.rollout.ready_before_swap and not has_room
        assert is_last_replica or lost_a_swapped_card, model.message


def check_judged_fairly(world, model):
    """With no fault and one policy, the verdict depends on the model alone."""
    desired = desired_content(world, model)
    if desired.endswith("works"):
        assert not is_rolled_back(model), model.message
    has_canary = model.resource.spec.rollout.canary is not None
    if desired.endswith("errs") and has_canary and model.first_content != desired:
        assert desired not in world.contents(model) or is_rolled_back(model), model.message


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_history_settles_within_the_availability_that_its_policy_allows(shard):
    for seed in range(shard, HISTORIES, SHARDS):
        try:
            run_history(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
