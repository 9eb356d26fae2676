import pytest

from tests.support.simulation.world import World

CPU_FALLBACK = [{"accelerator": {"type": "cpu"}}]
CANARY = {"canary": {"replicas": 1, "duration": "60s"}}


def serving(world, name="m", content="v1", **spec):
    model = world.apply(name, content, **spec)
    world.settle()
    assert model.holds("Available"), model.message
    return model


def test_a_spare_card_is_used_to_surge():
    world = World(cards=[3])
    model = serving(world, replicas=2)
    world.apply(content="v2")
    world.settle()
    assert (model.reason, world.contents(model), model.least_serving) == ("Serving", ["v2"] * 2, 2)
    assert model.reasons == ["ResolvingArtifact", "RollingOut", "Serving"]
    assert len(model.of_kind("Deployment")) == 1
    assert model.of_kind("Job") == []


@pytest.mark.parametrize("seed", range(3))
def test_with_every_card_busy_replicas_are_replaced_one_at_a_time(seed):
    world = World(cards=[2, 2], seed=seed)
    model = serving(world, replicas=4)
    world.apply(content="v2")
    world.settle()
    assert (model.reason, world.contents(model), model.least_serving) == ("Serving", ["v2"] * 4, 3)
    assert model.reasons == ["ResolvingArtifact", "RollingOut", "Serving"]


def test_the_only_replica_on_the_only_card_stalls_with_the_choices_and_no_deadline():
    world = World(cards=[1])
    model = serving(world)
    world.apply(content="v2")
    world.settle()
    assert (model.reason, model.holds("Stalled"), world.contents(model)) == (
        "NoSpareCard",
        True,
        ["v1"],
    )
    assert "spec.fallbacks" in model.message
    assert "allowDowntime" in model.message

    world.apply(rollout={"allowDowntime": True})
    world.settle()
    assert (model.reason, world.contents(model), model.least_serving) == ("Serving", ["v2"], 0)


@pytest.mark.parametrize("allow_downtime", [False, True])
def test_a_fallback_serves_while_the_only_card_changes_hands(allow_downtime):
    world = World(cards=[1])
    model = serving(world, fallbacks=CPU_FALLBACK, rollout={"allowDowntime": allow_downtime})
    world.apply(content="v2")
    world.settle()
    assert (model.reason, model.least_serving) == ("Serving", 1)
    assert [(pod.content, pod.cards) for pod in world.cluster.serving("m")] == [("v2", 1)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("content", ["v2", "v2 crashes"])
def test_another_models_waiting_pod_never_gets_the_freed_card(content, seed):
    world = World(cards=[2], seed=seed, is_unreliable=True)
    model = serving(world, replicas=2)
    competitor = world.apply("competitor", "r1")
    world.settle()
    world.apply(content=content)
    world.settle()
    assert world.contents(model) == (["v2"] * 2 if content == "v2" else ["v1"] * 2)
    assert competitor.reason == "InsufficientCapacity"


@pytest.mark.parametrize("seed", range(4))
def test_two_models_update_at_once_on_a_full_cluster(seed):
    world = World(cards=[2, 2], seed=seed, is_unreliable=True)
    models = [serving(world, name, replicas=2) for name in "ab"]
    for name in "ab":
        world.apply(name, "v2")
    world.settle()
    assert [(world.contents(model), model.least_serving) for model in models] == [
        (["v2"] * 2, 1)
    ] * 2


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("crashes", "ModelLoadFailed"),
        ("fails-checks", "ChecksFailed"),
        ("hangs", "DeadlineExceeded"),
        ("errs", "CanaryFailed"),
    ],
)
@pytest.mark.parametrize(("cards", "least"), [(3, 2), (2, 1)])
def test_a_bad_revision_is_rolled_back_to_full_size(behaviour, reason, cards, least):
    world = World(cards=[cards])
    model = serving(world, replicas=2, rollout=CANARY)
    good = model.status.revision
    world.apply(content=f"v2 {behaviour}")
    world.settle()
    assert (model.reason, model.status.revision, world.contents(model)) == (
        reason,
        good,
        ["v1"] * 2,
    )
    assert (model.holds("Stalled"), model.holds("Available"), model.least_serving) == (
        True,
        True,
        least,
    )


def test_a_rejected_revision_is_tried_again_only_after_a_restart():
    world = World()
    model = serving(world)
    for edit in (
        {"content": "v2 crashes"},
        {"replicas": 2},
        {"content": "v1"},
        {"content": "v2 crashes"},
    ):
        world.apply(**edit)
        world.settle()
    assert model.reasons == ["ModelLoadFailed"]
    assert world.contents(model) == ["v1"] * 2

    world.cluster.upload(model.spec["artifact"]["uri"], "v2 mended")
    world.restart(model)
    world.settle()
    assert (model.reason, world.contents(model)) == ("Serving", ["v2 mended"] * 2)


def test_a_canary_is_held_for_its_duration_beside_the_whole_old_revision():
    world = World()
    model = serving(world, replicas=2, rollout=CANARY)
    world.apply(content="v2")
    world.run(60, until=lambda: model.reason == "Canary")
    world.run(55)
    assert world.contents(model) == ["v1", "v1", "v2"]
    world.settle()
    assert world.contents(model) == ["v2"] * 2


@pytest.mark.parametrize(("ratio", "reason"), [(None, "Serving"), (2, "CanaryFailed")])
def test_a_canary_is_judged_on_latency_only_if_asked(ratio, reason):
    world = World()
    model = serving(world, rollout={"canary": {"maxLatencyRatio": ratio}})
    world.apply(content="v2 dawdles")
    world.settle()
    assert model.reason == reason


def test_removing_the_canary_while_its_replica_is_missing_restarts_the_deadline():
    world = World(cards=[2])
    model = serving(world, rollout=CANARY)
    world.apply(content="v2")
    world.run(60, until=lambda: model.reason == "Canary")
    # The replica's successor cannot fetch the artifact, which is no reason to roll back at once.
    del world.cluster.store["s3://models/v2"]
    world.disturb(model, lost=1)
    world.cluster.stop(next(pod for pod in world.cluster.serving("m") if pod.content == "v2"))
    world.run(10)

    world.apply(rollout={"deadline": "1m"})
    world.run(50)
    assert (model.status.phase, model.status.rollout.canary_started_at) == ("Verifying", None)
    world.run(30)
    assert (model.reason, world.contents(model)) == ("DeadlineExceeded", ["v1"])


def test_a_canary_is_not_blamed_for_errors_that_the_old_revision_has_too():
    world = World()
    model = serving(world, content="v1 errs", rollout=CANARY)
    world.apply(content="v2 errs")
    world.settle()
    assert world.contents(model) == ["v2 errs"]


def test_a_further_change_supersedes_a_rollout_and_the_last_good_revision_stays_the_first():
    world = World(cards=[3])
    model = serving(world, replicas=3)
    world.apply(content="v2")
    world.run(120, until=lambda: "v2" in world.contents(model))
    world.apply(content="v3 crashes")
    world.run(300, until=lambda: model.holds("Stalled"))
    world.settle()
    assert model.least_serving == 2
    assert world.contents(model) == ["v1"] * 3


def test_a_foreign_workload_that_takes_the_freed_card_costs_one_replica_and_no_more():
    world = World(cards=[3])
    model = serving(world, replicas=3)
    world.apply(content="v2")
    world.run(60, until=lambda: len(world.contents(model)) == 2)
    world.cluster.foreign_cards["npu-1"] = 1
    world.settle()
    assert (model.reason, world.contents(model)) == ("DeadlineExceeded", ["v1"] * 2)


def test_downtime_ends_early_when_the_freed_card_is_not_enough():
    world = World(cards=[2])
    world.cluster.foreign_cards["npu-1"] = 1
    model = serving(world, rollout={"allowDowntime": True})
    world.apply(accelerator={"type": "simulated-npu", "count": 2})
    world.run(90)
    assert (model.reason, world.contents(model)) == ("InsufficientCapacity", ["v1"])


def test_no_replica_stops_for_a_revision_that_its_node_cannot_run():
    world = World(cards=[2, 1])
    world.cluster.foreign_cards["npu-2"] = 1
    model = serving(world, replicas=2)
    world.apply(accelerator={"type": "simulated-npu", "product": "SIM-2"})
    world.settle()
    assert (model.reason, model.least_serving) == ("InsufficientCapacity", 2)


@pytest.mark.parametrize("wish", [{"product": "SIM-9"}, {"count": 8}])
def test_hardware_that_no_node_has_does_not_move_traffic_to_the_fallback(wish):
    world = World()
    model = serving(world, fallbacks=CPU_FALLBACK)
    world.apply(accelerator={"type": "simulated-npu"} | wish)
    world.settle()
    assert [pod.cards for pod in world.cluster.serving("m")] == [1]
    assert "NoMatchingNode" in model.reasons
    assert "npu-1 has 2 devices, product SIM-1" in model.message


def test_the_old_revision_scales_up_while_the_new_one_does_not_start():
    world = World()
    model = serving(world)
    world.apply(content="v2 hangs")
    world.run(30)
    world.apply(replicas=3)
    world.run(30)
    assert world.contents(model) == ["v1"] * 3


def test_an_update_made_at_zero_replicas_is_judged_on_scaling_up():
    world = World()
    model = serving(world)
    world.apply(replicas=0)
    world.settle()
    world.apply(content="v2 crashes")
    world.settle()
    assert model.holds("Ready")
    world.apply(replicas=2)
    world.settle()
    assert (model.reason, world.contents(model)) == ("ModelLoadFailed", ["v1"] * 2)


def test_no_replica_stops_for_an_edit_whose_bytes_are_gone():
    world = World(cards=[1])
    model = serving(world, rollout={"allowDowntime": True})
    world.cluster.upload(model.spec["artifact"]["uri"], "overwritten")
    world.apply(batching={"maxDelay": "5ms"})
    world.settle()
    assert model.least_serving == 1
    assert "DigestMismatch" in model.reasons


def test_the_old_revision_replaces_lost_pods_while_an_update_is_stalled():
    world = World(cards=[2, 1])
    world.cluster.foreign_cards["npu-2"] = 1
    model = serving(world, replicas=2)
    world.apply(accelerator={"type": "simulated-npu", "product": "SIM-2"})
    world.settle()
    world.cluster.stop(world.cluster.serving("m")[0])
    world.settle()
    assert len(world.contents(model)) == 2
    assert "one runs on npu-1" in model.message


def test_an_unverified_revision_does_not_take_the_card_of_an_evicted_old_pod():
    world = World(cards=[2])
    model = serving(world, replicas=2)
    world.apply(content="v2 hangs")
    world.run(60)
    world.cluster.stop(world.cluster.serving("m")[0])
    world.run(30)
    assert world.contents(model) == ["v1"]


def test_the_preferred_variant_gets_its_own_canary_after_a_fallback_passed():
    world = World(cards=[1])
    world.cluster.upload("s3://models/cpu", "for the cpu")
    fallback = CPU_FALLBACK[0] | {"artifact": {"uri": "s3://models/cpu"}}
    model = serving(world, fallbacks=[fallback], rollout=CANARY)
    world.apply(content="v2 errs")
    world.settle()
    assert (model.reason, world.contents(model), model.least_serving) == ("CanaryFailed", ["v1"], 1)


def test_a_fallback_does_not_hide_that_the_preferred_variant_crashes():
    world = World(cards=[1])
    world.cluster.foreign_cards["npu-1"] = 1
    world.cluster.upload("s3://models/cpu", "for the cpu")
    fallback = CPU_FALLBACK[0] | {"artifact": {"uri": "s3://models/cpu"}}
    model = serving(world, content="v1 crashes", fallbacks=[fallback])
    world.cluster.foreign_cards.clear()
    world.cluster.retry_waiting_pods()
    world.settle()
    assert (model.reason, model.holds("Available")) == ("ModelLoadFailed", True)


def test_a_rollback_replaces_the_canary_although_a_card_was_lost_meanwhile():
    world = World(cards=[3])
    model = serving(
        world, replicas=3, rollout={"canary": {"duration": "60s", "maxLatencyRatio": 2}}
    )
    world.apply(content="v2 dawdles")
    world.run(90, until=lambda: model.reason == "Canary")
    world.disturb(model, lost=1)
    world.cluster.stop(next(pod for pod in world.cluster.serving("m") if pod.content == "v1"))
    world.cluster.foreign_cards["npu-1"] = 1
    world.settle()
    assert set(world.contents(model)) == {"v1"}


def phases_after(world, model, **edit):
    seen = [model.status.phase]
    world.apply(**edit)

    def has_ended():
        if model.status.phase != seen[-1]:
            seen.append(model.status.phase)
        return len(seen) > 1 and seen[-1] in ("Complete", "RolledBack")

    world.run(300, until=has_ended)
    return seen[1:]


@pytest.mark.parametrize("cards", [2, 3])
@pytest.mark.parametrize(
    ("content", "rollout", "phases"),
    [
        ("v2", {}, ["Verifying", "Progressing", "Complete"]),
        ("v2", CANARY, ["Verifying", "Canary", "Progressing", "Complete"]),
        ("v2 crashes", CANARY, ["Verifying", "RollingBack", "RolledBack"]),
        ("v2 errs", CANARY, ["Verifying", "Canary", "RollingBack", "RolledBack"]),
    ],
)
def test_the_status_shows_each_phase_of_an_update(content, rollout, phases, cards):
    world = World(cards=[cards])
    model = serving(world, replicas=2, rollout=rollout)
    assert phases_after(world, model, content=content) == ["Resolving", *phases]


def test_reverting_an_edit_finishes_without_a_canary_or_a_rejection():
    world = World()
    model = serving(world, rollout=CANARY)
    world.apply(content="v2")
    world.run(60, until=lambda: model.status.phase == "Canary")
    assert phases_after(world, model, content="v1") == ["Finishing", "Complete"]
    assert (model.reason, model.status.rollout.rejected) == ("Serving", [])
