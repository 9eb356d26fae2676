import pytest

from npuserve.api.accelerator_class import AcceleratorClassSpec
from tests.support.simulation.cluster import POOL, digest_of
from tests.support.simulation.world import World

URI = "s3://models/v1"


@pytest.fixture
def world():
    return World()


@pytest.fixture
def model(world):
    model = world.apply(content="v1")
    world.settle()
    return model


def pod_names(world):
    return {pod.view.name for pod in world.cluster.serving("m")}


def test_a_new_model_is_resolved_and_served_and_then_left_alone(world, model):
    assert model.reasons == ["ResolvingArtifact", "Starting", "Serving"]
    assert model.status.artifact_digest == digest_of("v1")
    assert model.status.url == "http://m.default.svc:8000"
    writes, model.last_seen = model.writes, None
    world.settle()
    assert (model.writes, model.requeue_at) == (writes, None)


def test_a_pinned_first_revision_needs_no_job(world):
    world.cluster.upload(URI, "v1")
    model = world.apply(artifact={"uri": URI, "digest": digest_of("v1")})
    world.settle()
    assert model.reasons == ["Starting", "Serving"]


@pytest.mark.parametrize(
    "edit",
    [
        {"replicas": 2},
        {"rollout": {"deadline": "1m", "allowDowntime": True}},
        {"artifact": {"uri": URI, "digest": digest_of("v1")}},
        {"artifact": {"uri": f"{URI}/"}},
        {"runtime": {"name": "builtin"}, "accelerator": {"type": "simulated-npu", "count": 1}},
        {"fallbacks": [{"accelerator": {"type": "cpu"}}]},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_edits_that_restart_nothing(world, model, edit):
    before = pod_names(world)
    world.apply(**edit)
    world.settle()
    assert model.reason == "Serving"
    assert before <= pod_names(world)


def test_editing_the_batching_never_ships_new_bytes():
    world = World(versioned=True)
    model = world.apply(content="v1")
    world.settle()
    before = pod_names(world)
    world.cluster.upload(URI, "overwritten")
    world.apply(batching={"maxDelay": "5ms"})
    world.settle()
    assert (model.reason, world.contents(model)) == ("Serving", ["v1"])
    assert before.isdisjoint(pod_names(world))


def test_a_new_replica_of_overwritten_bytes_does_not_start(world, model):
    world.cluster.upload(URI, "overwritten")
    world.apply(replicas=2)
    world.settle()
    assert (model.reason, model.holds("Available"), world.contents(model)) == (
        "DigestMismatch",
        True,
        ["v1"],
    )


def test_a_restart_takes_up_new_bytes_and_survives_the_loss_of_its_annotation(world, model):
    world.cluster.upload(URI, "overwritten")
    world.restart(model)
    world.settle()
    world.annotate(model, {})
    world.settle()
    assert (model.reason, world.contents(model)) == ("Serving", ["overwritten"])


def test_status_says_when_a_rollback_cannot_restore_replicas():
    world = World(cards=[2])
    model = world.apply(content="v1", replicas=2)
    world.settle()
    world.cluster.upload(URI, "overwritten crashes")
    world.restart(model)
    world.run(60, until=lambda: len(world.contents(model)) == 1)
    assert (
        "could not restore replaced replicas" in model.status.condition("RollbackPossible").message
    )
    world.settle()
    assert "rollback could not restore the replaced replicas" in model.message


def test_polling_follows_the_bytes_there_and_back(world, model):
    world.apply(artifact={"uri": URI, "pollInterval": "1m"})
    for content in ("second", "v1"):
        world.cluster.upload(URI, content)
        world.run(200)
        assert (model.reason, world.contents(model)) == ("Serving", [content])


def test_a_failing_poll_is_reported_and_the_model_stays_ready(world, model):
    world.apply(artifact={"uri": URI, "pollInterval": "1m"})
    del world.cluster.store[URI]
    world.run(200)
    assert model.holds("Ready")
    assert model.status.condition("ArtifactPolled").reason == "ArtifactNotFound"


def test_a_missing_artifact_keeps_its_reason_between_tries_and_recovers(world):
    model = world.apply(artifact={"uri": URI})
    world.run(300)
    world.cluster.upload(URI, "v1")
    world.run(60)
    assert model.reasons == ["ResolvingArtifact", "ArtifactNotFound", "Starting", "Serving"]


def test_a_model_that_never_served_takes_up_corrected_bytes(world):
    model = world.apply(content="v1 crashes")
    world.run(100)
    assert model.reason == "ModelLoadFailed"
    world.cluster.upload(model.spec["artifact"]["uri"], "mended")
    world.run(60)
    assert (model.reason, world.contents(model)) == ("Serving", ["mended"])


def test_a_new_default_image_waits_for_a_restart(world, model):
    before = pod_names(world)
    world.settings = world.settings.model_copy(
        update={"images": {"builtin": "newer"}, "utility_image": "newer"}
    )
    world.apply(replicas=2)
    world.settle()
    assert before < pod_names(world)
    assert model.holds("RuntimeUpdateAvailable")

    world.restart(model)
    world.settle()
    images = {pod.template["spec"]["containers"][0]["image"] for pod in world.cluster.serving("m")}
    assert images == {"newer"}
    assert not model.holds("RuntimeUpdateAvailable")


@pytest.mark.parametrize("key", ["emulate", "encoder.emulate"])
def test_the_status_shows_while_an_emulator_is_allowed(world, model, key):
    assert not model.holds("Emulated")
    for value, shown in ("True", True), ("false", False):
        world.apply(runtime={"parameters": {key: value}})
        world.settle()
        assert model.holds("Emulated") == shown


def test_an_unknown_class_leaves_what_serves_and_recovers_when_it_exists(world, model):
    world.apply(accelerator={"type": "simulated-gpu"}, replicas=2)
    world.settle()
    assert (model.reason, world.contents(model)) == ("UnknownAcceleratorClass", ["v1"] * 2)
    assert "Did you mean simulated-npu?" in model.message
    world.classes = {"simulated-gpu": AcceleratorClassSpec(resource_name=POOL)}
    world.settle()
    assert model.reason == "Serving"


@pytest.mark.parametrize("kind", ["ControllerRevision", "Deployment"])
def test_a_deleted_child_comes_back_with_the_same_bytes(world, model, kind):
    world.cluster.versioned = True
    world.cluster.upload(URI, "overwritten")
    before = dict(model.children)
    world.disturb(model, lost=1)
    world.delete(model, next(slot for slot in model.children if slot[0] == kind))
    world.settle()
    assert model.children == before
    assert world.contents(model) == ["v1"]


def test_old_records_are_dropped_but_never_the_last_good_one(world, model):
    for number in range(14):
        world.apply(content=f"v{number} crashes")
        world.run(40)
    assert len(model.of_kind("ControllerRevision")) == 11
    assert world.contents(model) == ["v1"]


def test_with_the_cache_the_bytes_reach_each_node_before_a_replica_stops():
    world = World(cards=[1, 1], node_cache=True)
    model = world.apply(content="v1", replicas=2)
    world.settle()
    world.apply(content="v2")

    def fetched_on():
        pods = world.cluster.pods
        return {pod.view.node for pod in pods if digest_of("v2") in (pod.view.result or "")}

    world.run(60, until=lambda: {"npu-1", "npu-2"} <= fetched_on())
    assert (world.contents(model), model.least_serving) == (["v1"] * 2, 2)
    world.settle()
    assert world.contents(model) == ["v2"] * 2
