"""Members and pools under the real reconciler. The world checks each Service at every step."""

import pytest

from tests.support.simulation.pools import PoolWorld

MEMBER = {"name": "p"}


def with_member(cards=(1,), **pool):
    world = PoolWorld(cards)
    world.apply_pool(**pool)
    model = world.apply("m", "v1", pool=MEMBER)
    world.settle()
    assert (model.reason, set(world.answers(model))) == ("Serving", {"v1"})
    return world, model


def test_an_update_on_the_only_card_starts_no_pod():
    world, model = with_member()
    pods = list(world.cluster.pods)

    world.apply("m", "v2")
    world.run(20, until=lambda: world.answers(model) == ["v2"])
    world.settle()

    assert (model.reason, world.cluster.pods) == ("Serving", pods)
    assert [len(member.revisions) for member in world.table().members] == [1]
    assert not model.of_kind("Job") + model.of_kind("Deployment")


@pytest.mark.parametrize(
    ("content", "reason"), [("v2 crashes", "ModelLoadFailed"), ("v2 fails-checks", "ChecksFailed")]
)
def test_a_bad_revision_is_rejected_and_meets_no_caller(content, reason):
    world, model = with_member((2,), replicas=2)

    world.apply("m", content)
    world.settle()

    assert world.answered["m"] == ["v1"]
    assert model.holds("Stalled")
    assert [each.reason for each in model.status.rollout.rejected] == [reason]
    assert [len(member.revisions) for member in world.table().members] == [1]


def test_a_rollback_by_hand_brings_back_the_earlier_bytes():
    world, model = with_member()
    world.apply("m", "v2")
    world.settle()

    assert world.ask(model, "Rollback").outcome == "Done"
    world.settle()

    assert (model.reason, world.answers(model)) == ("RolledBackByHand", ["v1"])


def test_a_member_that_comes_before_its_pool_says_so_and_then_serves():
    world = PoolWorld((1,))
    model = world.apply("m", "v1", pool=MEMBER)
    world.settle()
    assert (model.reason, model.holds("Stalled")) == ("PoolNotFound", True)

    world.apply_pool()
    world.run(60, until=lambda: model.reason == "Serving")


def test_a_member_names_why_its_pool_has_no_replica():
    world = PoolWorld((0,))
    pool, model = world.apply_pool(), world.apply("m", "v1", pool=MEMBER)
    world.settle()

    assert (model.reason, model.holds("Stalled")) == ("PoolUnavailable", True)
    assert pool.message in model.message


def test_a_model_moves_in_between_pools_and_out():
    world = PoolWorld((3,))
    world.apply_pool("p"), world.apply_pool("q")
    model = world.apply("m", "v1")
    world.settle()

    for pool in "p", "q", None:
        world.apply("m", pool=pool and {"name": pool})
        world.settle()
        assert (model.reason, world.answers(model)) == ("Serving", ["v1"])
        assert len(world.cluster.serving("m")) == (pool is None)
        assert [name for name in "pq" if world.table(name).members] == list(pool or "")
    assert model.status.pool is None


def test_a_restart_of_the_operator_writes_nothing():
    world, model = with_member()
    before, table = model.writes, world.table()

    world.restart_controller()
    world.settle()

    assert (model.writes, world.table()) == (before, table)


def test_a_model_on_the_only_card_moves_into_a_pool_as_the_manual_says():
    world = PoolWorld((1,))
    model = world.apply("m", "v1")
    world.settle()
    pool = world.apply_pool()

    world.excused.add("m")
    world.apply("m", replicas=0)
    world.run(60, until=lambda: pool.reason == "Serving")
    world.apply("m", pool=MEMBER, replicas=1)
    world.run(20, until=lambda: world.answers(model) == ["v1"])


def test_a_hang_on_one_card_keeps_the_member_out_of_that_pod_alone():
    world, model = with_member((2,), replicas=2)
    faulty = next(iter(world.pool_pods.values()))

    world.excused.add("m")
    faulty.bar("m")
    model.last_seen = None
    world.settle()
    assert (model.reason, model.status.ready_replicas) == ("DeviceHung", 1)
    assert "1 of 2 replicas" in model.message

    world.lose_pod(faulty.pod)
    world.settle()
    assert (model.reason, world.answers(model)) == ("Serving", ["v1", "v1"])
