"""`npuserve history` and `rollback`, and `spec.suspend`, in the simulated cluster."""

import pytest

from npuserve.cli.cluster.change_to_commit import spec_asking_for
from npuserve.cli.commands.plan.preview import LiveModel, preview
from npuserve.plan.revisions.desired import History
from npuserve.render.revision import render_revision
from npuserve_runtime.contract.failure import CommandError
from tests.support.simulation.cluster import digest_of
from tests.support.simulation.routers import RoutedWorld
from tests.support.simulation.traffic import TrafficWorld
from tests.support.simulation.world import World

URI = "s3://models/v1"
MANUAL = {"canary": {"duration": "10s", "promotion": "Manual"}}


def after(world, *contents, **spec):
    """A model that has been updated to each of them in turn."""
    for content in contents:
        model = world.apply(content=content, **spec)
        world.run(200)
    return model


def pods(world):
    return {pod.view.name for pod in world.cluster.serving("m")}


def outcomes(world, model):
    return [each.outcome for each in world.revisions(model).report().revisions]


def change(world, model):
    found = world.revisions(model).report().to_commit
    return {each.field: each.after for each in found.changes}, found.is_complete


def commit(world, model):
    revision = world.revisions(model).named(model.status.rollback.revision)
    spec, model.spec = spec_asking_for(revision, model.resource.spec), {}
    world.apply(**spec.to_json())


def test_history_says_what_became_of_each_revision():
    world = World()
    model = after(world, "v1", "v2", "v3 crashes")
    after(world, "v4", "v5", rollout=MANUAL)
    world.ask(model, "Abort")
    after(world, "v6")
    first, second, third, *_ = world.revisions(model).report().revisions
    expected = ["Superseded", "Serving", "RolledBack", "NeverServed", "Aborted", "Canary"]
    assert outcomes(world, model) == expected
    assert (first.artifact_uri, first.artifact_digest) == (URI, digest_of("v1"))
    assert first.created_at < first.served_from < first.served_until == second.served_from
    assert (third.reason, third.served_from) == ("ModelLoadFailed", None)


@pytest.mark.parametrize(("cards", "least"), [(3, 2), (6, 3)])
def test_a_rollback_has_no_canary_and_outlasts_all_but_a_new_revision(cards, least):
    world = World(cards=[cards])
    model = after(world, "v1", "v2", replicas=3)
    after(world, None, rollout=MANUAL)
    assert world.ask(model, "Rollback").outcome == "Done"
    world.annotate(model, {})
    world.restart_controller()
    world.run(200)
    assert (world.contents(model), model.least_serving) == (["v1"] * 3, least)
    assert (model.reason, model.holds("Ready")) == ("RolledBackByHand", True)
    assert (model.status.artifact_uri, model.status.desired_artifact_uri) == (URI, "s3://models/v2")
    assert outcomes(world, model) == ["Serving", "RolledBack"]

    world.apply(replicas=2, rollout={})
    world.run(200)
    assert world.contents(model) == ["v1"] * 2
    after(world, "v3")
    assert (world.contents(model), model.holds("SpecOverridden")) == (["v3"] * 2, False)


@pytest.mark.parametrize("how", ["poll", "restart"])
def test_overwritten_bytes_come_back_and_committing_their_digest_restarts_nothing(how):
    world = World(versioned=True)
    model = after(world, "v1")
    world.cluster.upload(URI, "bad")
    if how == "poll":
        world.apply(artifact={"uri": URI, "pollInterval": "30s"})
    else:
        world.restart(model)
    world.run(200)
    assert world.contents(model) == ["bad"]
    world.ask(model, "Rollback")
    world.run(300)
    assert world.contents(model) == ["v1"]
    expected = {"spec.artifact.digest": digest_of("v1")}
    expected |= {"spec.artifact.pollInterval": None} if how == "poll" else {}
    assert change(world, model) == (expected, True)

    before = pods(world)
    commit(world, model)
    world.run(200)
    assert (model.reasons, pods(world), model.status.rollback) == (["Serving"], before, None)


def test_the_change_to_commit_covers_every_field_that_differs_and_no_other():
    world = World()
    model = after(world, "v1", batching={"maxDelay": "1ms"})
    rollout = {"checks": [{"request": {}}], "deadline": "5m"}
    fallbacks = [{"accelerator": {"type": "cpu"}}]
    after(world, "v2", batching={}, rollout=rollout, fallbacks=fallbacks, replicas=2)
    world.ask(model, "Rollback")
    world.run(200)
    changes, _ = change(world, model)
    assert changes == {
        "spec.artifact.uri": URI,
        "spec.artifact.digest": digest_of("v1"),
        "spec.batching.maxDelay": "1ms",
        "spec.fallbacks[0]": None,
        "spec.rollout.checks[0]": None,
    }
    before = pods(world)
    commit(world, model)
    world.run(200)
    assert (model.reasons, pods(world)) == (["Serving"], before)


@pytest.mark.parametrize("node_cache", [False, True])
def test_bytes_that_are_gone_are_refused_before_a_replica_stops(node_cache):
    world = World(cards=[2], node_cache=node_cache)
    model = after(world, "v1", "v2", replicas=2)
    world.cluster.upload(URI, "overwritten")
    world.cluster.cached.clear()
    before = pods(world)
    answer = world.ask(model, "Rollback")
    assert (answer.outcome, "Other bytes are there now" in answer.message) == ("Refused", True)
    world.settle()
    assert (model.reason, pods(world), model.of_kind("Job")) == ("Serving", before, [])


def test_during_an_update_a_rollback_keeps_the_last_good_pods_even_if_their_bytes_are_gone():
    world = World()
    model = after(world, "v0", "v1")
    before = pods(world)
    after(world, "v2", rollout=MANUAL)
    del world.cluster.store[URI]
    assert world.ask(model, "Rollback").outcome == "Done"
    world.settle()
    assert (model.reason, pods(world)) == ("RolledBackByHand", before)


def test_a_second_rollback_goes_further_back_and_one_to_the_specs_revision_ends_it():
    world = World()
    model = after(world, "v1", "v2", "v3")
    newest = model.status.revision
    for expected in "v2", "v1":
        world.ask(model, "Rollback")
        world.run(60)
        assert world.contents(model) == [expected]
    with pytest.raises(CommandError, match="no good revision"):
        world.revisions(model).previous()
    world.ask(model, "Rollback", newest)
    world.run(60)
    assert (model.reason, world.contents(model), model.status.rollback) == ("Serving", ["v3"], None)


def test_a_revision_that_no_longer_starts_costs_one_replica_for_a_while():
    world = World(cards=[2])
    model = after(world, "v1", "v2", replicas=2)
    after(world, None)
    world.ask(model, "Rollback")
    world.cluster.upload(URI, "overwritten since")
    world.settle()
    assert (world.contents(model), model.least_serving) == (["v2"] * 2, 1)
    assert model.holds("Stalled")
    assert "the rollback by hand has failed" in model.message
    assert (model.status.rollback.failed, model.holds("SpecOverridden")) == (True, False)
    assert world.revisions(model).report().to_commit is None


def test_the_only_replica_on_the_only_card_stops_for_a_rollback_only_if_it_may():
    world = World(cards=[1])
    model = after(world, "v1", "v2", rollout={"allowDowntime": True})
    after(world, None, rollout={})
    world.ask(model, "Rollback")
    world.settle()
    assert (model.reason, world.contents(model)) == ("NoSpareCard", ["v2"])
    world.apply(rollout={"allowDowntime": True})
    world.settle()
    assert world.contents(model) == ["v1"]


def test_a_rollback_is_refused_if_it_is_stale_skips_a_canary_or_drops_the_api_key():
    world = World()
    model = after(world, "v1", "v2 crashes")
    after(world, "v3", expose={"apiKeySecretRef": {"name": "keys", "key": "key"}})
    first, second, _ = (each.revision for each in world.revisions(model).report().revisions)
    assert "never finished a rollout" in world.ask(model, "Rollback", second).message
    assert "without the API key" in world.ask(model, "Rollback", first).message
    world.request(model, "Rollback", first)
    after(world, "v4", expose={})
    assert "was changed after" in model.status.request.message
    assert world.contents(model) == ["v4"]


def without_declared(*arguments):
    return render_revision(*arguments).model_copy(update={"declared": None})


@pytest.mark.parametrize("batching", [{}, {"maxDelay": "1ms"}])
def test_revisions_of_the_previous_release_are_listed_and_returned_to(monkeypatch, batching):
    world = World()
    with monkeypatch.context() as patch:
        patch.setattr("npuserve.plan.revisions.desired.render_revision", without_declared)
        patch.setattr("npuserve.plan.status.served_revisions", lambda *_: [])
        after(world, "v1")
        model = after(world, "v2", batching=batching)
    assert outcomes(world, model) == ["Unknown", "Serving"]
    world.ask(model, "Rollback")
    world.run(60)
    assert world.contents(model) == ["v1"]
    changes, is_complete = change(world, model)
    assert (changes["spec.artifact.uri"], is_complete) == (URI, not batching)


def test_plan_knows_whether_an_edit_ends_a_rollback():
    world = World()
    model = after(world, "v1", "v2")
    world.ask(model, "Rollback")
    world.run(60)
    held, history = model.resource, History(model.last_seen)
    live = LiveModel(held, history, [model.status.revision])

    def planned(spec):
        edited = held.model_copy(update={"spec": spec})
        return preview(edited, live, {}, world.settings, None)

    def edit(**fields):
        return type(held.spec).from_json(held.spec.to_json() | fields)

    committed = spec_asking_for(history.revision(model.status.revision), held.spec)
    for spec, restarts, words in [
        (edit(replicas=2), False, "still holds"),
        (committed, False, "then agrees"),
        (edit(batching={"maxDelay": "1ms"}), True, "This ends the rollback"),
        (edit(suspend=True), False, "1 pod stops. The model holds no card"),
    ]:
        assert (planned(spec).restarts_pods, words in planned(spec).pods) == (restarts, True)


@pytest.mark.parametrize("content", [None, "v2", "v2 hangs", "v2 crashes"])
def test_a_suspended_model_frees_every_card_and_comes_back(content):
    world = World(cards=[2])
    model = after(world, "v1", replicas=2, rollout=MANUAL)
    world.apply(content=content)
    world.run(60)
    before = model.reason, world.contents(model)
    world.apply(suspend=True)
    world.run(30, until=lambda: model.reason == "Suspended" and model.holds("Ready"))
    assert world.cluster.free_cards("npu-1") == 2
    world.settle()
    assert (model.reason, model.status.condition("Available").reason) == ("Suspended",) * 2
    assert not model.holds("Available")

    world.apply(suspend=False)
    world.run(60)
    assert (model.reason, world.contents(model)) == before


@pytest.mark.parametrize(
    ("old_bytes", "serving"), [("v1", ["v1", "v1", "v2"]), ("gone", ["v2"] * 2)]
)
def test_an_edit_at_zero_replicas_gets_a_manual_canary_if_the_old_revision_starts(
    old_bytes, serving
):
    world = World()
    model = after(world, "v1", replicas=2, rollout=MANUAL)
    after(world, None, "v2", replicas=0)
    world.cluster.upload(URI, old_bytes)
    after(world, None, replicas=2)
    assert (model.reason, world.contents(model)) == ("AwaitingPromotion", serving)


@pytest.mark.parametrize("concurrency", [0, 4])
def test_nothing_wakes_a_suspended_model(monkeypatch, concurrency):
    world = TrafficWorld(monkeypatch)
    policy = {"minReplicas": 0, "maxReplicas": 2, "idleAfter": "20s"}
    model = world.apply(content="v1", autoscaling=policy)
    world.set(concurrency=concurrency)
    world.run(90)
    assert world.state == ("Awake" if concurrency else "Asleep")
    world.apply(suspend=True)
    world.run(10)
    world.set(concurrency=50)
    world.annotate(model, {"npuserve.io/woken-at": "now"})
    world.run(60)
    assert (model.reason, world.cluster.pods, world.is_routed) == ("Suspended", [], False)
    assert model.status.autoscaling is None

    world.apply(suspend=None)
    world.run(60)
    assert world.contents(model) == ["v1"] * 2


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_fix_that_fails_returns_to_a_rollback_made_at_zero_replicas(is_committed):
    world = World()
    model = after(world, "v1", "v2", replicas=2)
    after(world, None, suspend=True)
    world.ask(model, "Rollback")
    if is_committed:
        commit(world, model)
        world.run(30)
    after(world, "v3 crashes")
    after(world, None, suspend=False)
    assert world.contents(model) == ["v1"] * 2


@pytest.mark.parametrize(("cards", "back"), [(4, 2), (8, 0)])
def test_an_edit_during_a_rollback_does_not_bring_back_what_was_left(cards, back):
    world = World(cards=[cards])
    model = after(world, "v1", "v2", replicas=4)
    after(world, None, rollout=MANUAL)
    world.ask(model, "Rollback")
    world.run(200, until=lambda: world.contents(model).count("v1") >= back)
    after(world, "v3")
    if cards == 8:
        assert world.contents(model) == ["v1"] * 4 + ["v3"]
    world.ask(model, "Abort")
    world.run(300)
    assert world.contents(model) == ["v1"] * 4


@pytest.mark.parametrize(
    ("in_store", "on_idle_node", "outcome"),
    [(False, False, "Refused"), (False, True, "Done"), (True, False, "Done")],
)
def test_a_rollback_needs_its_bytes_in_the_store_or_on_every_node(in_store, on_idle_node, outcome):
    world = World(cards=[2, 2], node_cache=True)
    world.cluster.foreign_cards["npu-2"] = 2
    model = after(world, "v1", "v2", replicas=2)
    world.cluster.foreign_cards.clear()
    if not in_store:
        world.cluster.upload(URI, "overwritten")
    if on_idle_node:
        world.cluster.cached.add(("npu-2", digest_of("v1")))
    answer = world.ask(model, "Rollback")
    world.run(200)
    assert (answer.outcome, "npu-2" in answer.message) == (outcome, outcome == "Refused")
    assert world.contents(model) == ["v1" if outcome == "Done" else "v2"] * 2


@pytest.mark.parametrize("name", ["builtin", "triton", "ray-serve", "bentoml", "custom"])
def test_a_rollback_brings_back_the_name_in_request_paths(name):
    world = RoutedWorld()
    runtime = {"name": name} | ({"image": "own"} if name == "custom" else {})
    model = after(world, "v1", routing={"mode": "LeastLoaded"}, runtime=runtime, modelName="old")
    after(world, "v2", modelName="new")
    assert (model.status.model_name, world.route(model).served_name) == ("new", "new")
    world.ask(model, "Rollback")
    world.run(100)
    assert (model.status.model_name, world.route(model).served_name) == ("old", "old")


def test_the_status_names_a_canary_that_is_all_that_serves_after_a_revert():
    world = World(cards=[1])
    model = after(world, "v1", "v2", rollout=MANUAL | {"allowDowntime": True})
    after(world, "v1", rollout=MANUAL)
    assert (world.contents(model), model.status.artifact_uri) == (["v2"], "s3://models/v2")
    assert model.status.artifact_digest == digest_of("v2")
