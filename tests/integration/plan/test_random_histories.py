"""Drives the plan through seeded random histories. The World checks availability at every step."""

import os

import pytest

from npuserve.cli.cluster.change_to_commit import spec_asking_for
from npuserve_runtime.contract.failure import CommandError
from tests.support.simulation.routers import RoutedWorld
from tests.support.simulation.seeds import run_seeds
from tests.support.simulation.world import World

# After a change to the plan, run some thousands.
HISTORIES = int(os.environ.get("NPUSERVE_HISTORIES", "600"))
SHARDS = 10
ROUTED = {"mode": "LeastLoaded"}
BEHAVIOURS = ["works"] * 5 + ["crashes", "fails-checks", "hangs", "errs"]


def random_canary(random, is_routed):
    return {
        "trafficPercent": random.choice([None, 10, 50]) if is_routed else None,
        "replicas": random.randint(1, 2),
        "duration": "10s",
        "minRequests": random.choice([None, 0, 300]),
        "promotion": random.choice([None, None, "Manual"]),
    }


def random_policy(world):
    random = world.random
    is_routed = isinstance(world, RoutedWorld) and random.random() < 0.7
    return {
        "routing": ROUTED if is_routed else None,
        "fallbacks": random.choice([[], [], [{"accelerator": {"type": "cpu"}}]]),
        "rollout": {
            "allowDowntime": random.random() < 0.3,
            "deadline": "2m",
            "canary": random.choice([None, random_canary(random, is_routed)]),
        },
    }


def edit(world, model):
    world.apply(model.name, f"v{world.random.randrange(4)} {world.random.choice(BEHAVIOURS)}")


def change_policy(world, model):
    world.apply(model.name, **random_policy(world))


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


def suspend_or_resume(world, model):
    world.apply(model.name, suspend=not model.spec.get("suspend"))


def promote(world, model):
    world.request(model, "Promote", model.status.rollout.target or "none")


def abort(world, model):
    world.request(model, "Abort", model.status.rollout.target or "none")


def send_stale_request(world, model):
    """It names a revision that the sender saw some time ago."""
    revision = world.random.choice([*world.revisions(model).stored] or ["none"])
    world.request(model, world.random.choice(["Promote", "Abort"]), revision)


def roll_back(world, model):
    revisions = world.revisions(model)
    try:
        revision = world.random.choice([revisions.previous().name, *revisions.stored][:3])
    except CommandError:
        return
    world.request(model, "Rollback", revision)


def strip_annotations(world, model):
    world.annotate(model, {})


def commit_the_rollback(world, model):
    """It must restart nothing, so the rollout keeps its target."""
    world.run(3)
    hold = model.status.rollback
    if hold and hold.revision == model.status.rollout.target:
        revision = world.revisions(model).named(hold.revision)
        model.spec = {}
        world.apply(model.name, **spec_asking_for(revision, model.resource.spec).to_json())
        model.committed = hold.revision


def edit_and_steer(world, model):
    edit(world, model)
    world.run(world.random.choice([4, 10, 16, 25, 90]))
    moves = [promote, abort, send_stale_request, roll_back, roll_back, suspend_or_resume]
    world.random.choice(moves)(world, model)


def edit_and_go_back(world, model):
    world.random.choice([edit, edit_batching, restart])(world, model)
    world.run(90)
    roll_back(world, model)
    world.run(world.random.choice([1, 8, 60]))
    world.random.choice([commit_the_rollback, strip_annotations, scale, abort])(world, model)


def switch_the_router(world, model):
    if canary := model.spec["rollout"].get("canary"):
        canary.pop("trafficPercent", None)
    world.apply(model.name, routing=None if model.resource.spec.wants_router else ROUTED)


def replace_a_router(world, _):
    world.replace_a_router()


def lose_routers(world, _):
    world.lose_routers()


ROUTER_EVENTS = [switch_the_router] * 4 + [replace_a_router, lose_routers] * 2
EVENTS = [
    edit_and_steer,
    edit_and_steer,
    edit_and_go_back,
    roll_back,
    suspend_or_resume,
    strip_annotations,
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
    has_router = seed % 7 < 2
    cards = [1 + seed % 3, seed // 3 % 3]
    world = (RoutedWorld if has_router else World)(cards=cards, seed=seed, is_unreliable=True)
    random = world.random
    for name in "ab"[: random.choice([1, 1, 2])]:
        world.apply(name, "v0 works", replicas=random.randint(1, 3), **random_policy(world))
    world.run(30)
    if seed % 5 == 0:
        world.cluster.keep_connections()
    events = random.choices(EVENTS + ROUTER_EVENTS * has_router, k=random.randint(1, 4))
    for event in events:
        event(world, random.choice(list(world.models.values())))
        world.run(random.choice([1, 3, 8, 20, 60]))
    if not world.cluster.nodes["npu-1"].is_ready:
        lose_or_regain_node(world, None)
    # A person ends each canary that would wait for ever.
    world.run(45)
    end = world.cluster.after(600)
    while world.cluster.now < end:
        for model in filter(waits_for_a_person, world.models.values()):
            promote(world, model)
        world.run(30)

    if has_router:
        check_routed_as_declared(world)
    for model in world.models.values():
        check_settled(world, model)
        is_undisturbed = {lose_pod, lose_or_regain_node, change_policy}.isdisjoint(events)
        if is_undisturbed and not model.status.request:
            check_judged_fairly(world, model)


def waits_for_a_person(model):
    return model.status.canary and "npuserve promote" in model.status.canary.waiting_for


def desired_content(world, model):
    if hold := model.status.rollback:
        return world.cluster.content_of(
            world.revisions(model).named(hold.revision).preferred.digest
        )
    return world.cluster.store[model.spec["artifact"]["uri"]]


def is_rolled_back(model):
    return "was rolled back" in model.message


def check_settled(world, model):
    status, spec = model.status, model.resource.spec
    assert not model.holds("Reconciling"), model.message
    assert (status.rollout.reservation, status.rollout.handover) == (None, None)
    # Only a model that has never served goes on looking for corrected bytes.
    assert model.requeue_at is None or status.rollout.last_good is None

    assert status.request is None or not status.request.is_pending
    if spec.suspend:
        assert (model.reason, model.holds("Ready")) == ("Suspended", True)
        assert not any(pod.model == model.name and not pod.is_job for pod in world.cluster.pods)
        return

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


def check_routed_as_declared(world):
    routed = [model for model in world.models.values() if model.resource.spec.wants_router]
    assert bool(world.router_pods) == bool(world.table) == bool(routed)
    for model in world.models.values():
        route = world.route(model)
        assert (route is not None) == (model.status.routing is not None) == (model in routed)
        if world.cluster.serving(model.name) or not route:
            assert world.router_port(model) == (route and route.port)


def check_judged_fairly(world, model):
    """With no fault and one policy, the verdict depends on the model alone."""
    desired = desired_content(world, model)
    if desired.endswith("works"):
        assert not is_rolled_back(model), model.message
    has_canary = model.resource.spec.rollout.canary is not None
    is_judged = has_canary and world.cluster.called is None
    if desired.endswith("errs") and is_judged and model.first_content != desired:
        assert desired not in world.contents(model) or is_rolled_back(model), model.message


@pytest.mark.parametrize("seed", [697, 1153, 2192])
def test_a_lost_replicas_replacement_is_not_stopped_for_an_update(seed):
    run_history(seed)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_history_settles_within_the_availability_that_its_policy_allows(shard):
    run_seeds(run_history, range(shard, HISTORIES, SHARDS))
