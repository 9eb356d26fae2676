"""Members and pools in seeded random histories. The world checks each Service at every step."""

import os

import pytest

from tests.support.simulation.pools import PoolWorld
from tests.support.simulation.seeds import run_seeds

# After a change to pools, run some thousands.
HISTORIES = int(os.environ.get("NPUSERVE_HISTORIES", "40"))
SHARDS = 4


def run_history(seed):
    world = PoolWorld((5, 5), seed, is_unreliable=True)
    chance, wanted = world.random, {}
    for name in "pq":
        world.apply_pool(name, replicas=chance.randint(1, 2))

    def place():
        return chance.choice([{"name": "p"}, {"name": "p"}, {"name": "q"}, None])

    for name in "abc":
        world.apply(name, wanted.setdefault(name, f"{name}0"), pool=place())
    world.run(
        120, until=lambda: all(each.status.rollout.last_good for each in world.models.values())
    )

    for number in range(1, 9):
        name, event = chance.choice("abc"), chance.choice("uuubbmmmrsl")
        if event in "ub":
            wanted[name] = f"{name}{number}" + " crashes" * (event == "b")
            world.apply(name, wanted[name])
        elif event == "m":
            world.apply(name, pool=place())
        elif event == "r":
            world.apply_pool(chance.choice("pq"), capacity={"models": number})
        elif event == "s":
            world.apply_pool(chance.choice("pq"), replicas=chance.randint(1, 2))
        else:
            world.lose_pod(chance.choice([pod for pod in world.cluster.pods if not pod.is_job]))
        world.run(chance.choice([1, 2, 4, 8, 30]))
    world.settle()

    for name, content in wanted.items():
        model = world.models[name]
        assert not any("crashes" in each for each in world.answered[name])
        if "crashes" in content:
            assert model.holds("Stalled"), model.message
            assert all(world.answers(model))
            continue
        assert (model.reason, set(world.answers(model))) == ("Serving", {content}), model.message
        pool = model.spec["pool"] and model.spec["pool"]["name"]
        hosts = [each for each in "pq" if name in {m.name for m in world.table(each).members}]
        assert (hosts, len(world.cluster.serving(name))) == (list(pool or ""), pool is None)


@pytest.mark.parametrize("seed", [152, 158])
def test_a_model_returns_to_a_pool_that_is_still_letting_it_go(seed):
    run_history(seed)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_request_is_lost_and_all_ends_as_declared(shard):
    run_seeds(run_history, range(shard, HISTORIES, SHARDS))
