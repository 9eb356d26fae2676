"""Many models on few cards, in seeded random histories. The world checks each model that yields."""

import os

import pytest

from tests.support.simulation.cluster import Priority
from tests.support.simulation.seeds import run_seeds
from tests.support.simulation.sharing import SharingWorld, sleeper

# After a change to the allocation, run some thousands.
HISTORIES = int(os.environ.get("NPUSERVE_HISTORIES", "200"))
SHARDS = 10
CARDS = [[2], [3], [2, 2], [1, 2], [4]]
# Each caller in line may wait for a model to go idle, stop and start, or for one missed turn.
SECONDS_FOR_A_TURN = 75


def random_sleeper(world, has_priorities):
    random, spec = world.random, sleeper(maxReplicas=world.random.choice([1, 1, 2]))
    accelerator = {"type": "simulated-npu"}
    if random.random() < 0.15:
        accelerator["count"] = 2
    elif random.random() < 0.2:
        accelerator["product"] = "SIM-1"
    if has_priorities:
        spec["pod"] = {"priorityClassName": random.choice([None, None, "low", "high"])}
    return spec | {"accelerator": accelerator, "namespace": random.choice(["one", "two"])}


def call(world, name):
    world.call(name, seconds=world.random.choice([1, 1, 5]))


def burst(world, name):
    world.call(name, seconds=20, concurrency=32)


def call_all(world, _):
    for name in sleepers(world):
        call(world, name)


def update(world, name):
    world.apply(name, f"v{world.random.randrange(2, 5)}")


def lose_pod(world, name):
    for pod in world.cluster.serving(name)[:1]:
        world.cluster.stop(pod)


def add_failing_model(world, _):
    world.apply("failing", "v1 crashes")


def restart_operator(world, _):
    world.restart_controller()


EVENTS = [call] * 6 + [burst, call_all, update, lose_pod, add_failing_model, restart_operator]


def sleepers(world):
    return [name for name in world.models if name.startswith("m")]


def run_history(seed):
    cards = CARDS[seed % len(CARDS)]
    world = SharingWorld(cards=cards, seed=seed, is_unreliable=seed % 2 == 1)
    random, cluster = world.random, world.cluster
    has_priorities = seed % 3 == 0
    cluster.priorities = {"low": Priority(-1), "high": Priority(1)}
    if seed % 7 == 0:
        cluster.quotas["two"] = 2
    # Each leaves every sleeper a place where it could run.
    if cards in ([3], [4]) and seed % 4 == 0:
        cluster.foreign_cards["npu-1"] = 1
    elif cards in ([3], [4]) and seed % 4 == 1:
        world.apply("fixed", "v1", **random.choice([{}, {"autoscaling": {"maxReplicas": 1}}]))
        world.run(20)
    for number in range(sum(cards) + random.randint(1, 3)):
        world.apply(f"m{number}", "v1", **random_sleeper(world, has_priorities))

    calls = 0
    for event in random.choices(EVENTS, k=random.randint(4, 9)):
        event(world, random.choice(sleepers(world)))
        calls += len(sleepers(world)) if event is call_all else 2
        world.run(random.choice([1, 3, 8, 15]))

    def is_owed_a_card(name):
        """A model of higher priority may keep its card for as long as it likes."""
        priorities = {each: world.priority_of(world.models[each]) for each in world.models}
        return priorities[name] >= max(priorities.values())

    def has_served_all():
        is_new = (name for name in sleepers(world) if not world.starts[name])
        return not any(map(is_owed_a_card, [*world.callers, *is_new]))

    # An operator that is killed again and again never sees a model stay idle.
    world.is_unreliable = False
    world.run(SECONDS_FOR_A_TURN * len(world.models), until=has_served_all)
    # Each start has a cause: a first turn, a call, an update, a lost pod or a retry.
    for name in sleepers(world):
        assert world.models[name].status.rollout.rejected == []
    assert sum(world.starts[name] for name in sleepers(world)) <= len(world.models) + 2 * calls
    if "fixed" in world.models:
        assert (world.starts["fixed"], world.models["fixed"].reason) == (1, "Serving")
    return world


@pytest.mark.parametrize("seed", [240, 548])
def test_a_model_that_was_edited_while_it_first_started_still_gives_way(seed):
    assert run_history(seed).yields


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_caller_gets_a_card_by_the_rules(shard):
    seeds = range(shard, HISTORIES, SHARDS)
    yields = run_seeds(run_history, seeds, lambda world: len(world.yields))
    assert yields >= HISTORIES // SHARDS
