"""`npuserve status --watch` on the simulated cluster, in its virtual time."""

import json

import pytest

from npuserve.cli import watching
from npuserve.cli.commands.status import watch
from npuserve.cli.options import Cluster
from npuserve.kube_objects import kinds
from npuserve.render import names
from tests.support.cli import npuserve
from tests.support.simulation.cluster import digest_of
from tests.support.simulation.world import World

URI = "s3://models/m"


class WatchedWorld(World):
    """It is the command's connection, and its clock."""

    namespace = "default"

    def __init__(self):
        super().__init__()
        self._started_at = {}

    def push(self, content):
        self.cluster.upload(URI, content)

    def watch(self, code):
        """Returns the output, and the seconds that it took."""
        before = self.monotonic()
        return npuserve("status", "m", "--watch", code=code).stdout, self.monotonic() - before

    def monotonic(self):
        return self.cluster.now.timestamp()

    def sleep(self, seconds):
        self.run(seconds)

    def get(self, kind, namespace, name):
        body = self.api.objects[kind, (namespace, name)]
        return body | {"metadata": body["metadata"] | {"creationTimestamp": self.cluster.now}}

    def items(self, kind, namespace, **_):
        return list(map(self._pod, self.cluster.pods)) if kind is kinds.POD else []

    def _pod(self, pod):
        view, labels = pod.view, pod.template["metadata"]["labels"]
        metadata = {"name": view.name, "uid": view.uid, "namespace": self.namespace}
        metadata |= {"labels": labels, "creationTimestamp": view.created_at.isoformat()}
        containers = []
        if view.fault or view.result:
            run = view.uid, view.fault, view.result
            ended = {"exitCode": 0, "message": view.result}
            if view.fault:
                report = {"reason": view.fault.reason, "message": view.fault.message}
                ended = {"exitCode": 1, "message": json.dumps(report)}
            ended["startedAt"] = self._started_at.setdefault(run, self.cluster.now.isoformat())
            name = names.SERVER_CONTAINER if pod.content else names.FETCH_CONTAINER
            containers.append({"name": name, "restartCount": 0, "state": {"terminated": ended}})
        spec = {"nodeName": view.node}
        return {"metadata": metadata, "spec": spec, "status": {"containerStatuses": containers}}


@pytest.fixture
def world(monkeypatch):
    world = WatchedWorld()
    monkeypatch.setattr(Cluster, "connect", lambda _: world)
    monkeypatch.setattr(watch, "time", world)
    monkeypatch.setattr(watching, "time", world)
    return world


def stall(world, content, seconds, **spec):
    if content:
        world.push(content)
    model = world.apply(**{"artifact": {"uri": URI}} | spec)
    world.run(seconds)
    assert model.holds("Stalled")
    return model


BAD_START = pytest.mark.parametrize(
    ("content", "seconds"),
    [(None, 15), (None, 100), ("v1 crashes", 45), ("v1 crashes", 58), ("v1 crashes", 700)],
)


@BAD_START
def test_a_corrected_push_is_waited_for(world, content, seconds):
    stall(world, content, seconds)
    world.push("v2")
    output, _ = world.watch(code=0)
    assert "Waiting for the next look at the artifact" in output.splitlines()[0]


@BAD_START
def test_without_a_push_it_fails_after_the_next_look(world, content, seconds):
    model = stall(world, content, seconds)
    output, took = world.watch(code=3)
    assert 0 < took < (135 if seconds > 600 else 60)
    assert f"is Stalled ({model.reason})" in output
    assert "Waiting" not in output.partition("is Stalled")[2]


def test_a_push_that_is_bad_too_fails_for_its_own_bytes(world):
    model = stall(world, "v1 crashes", 45)
    world.push("v2 crashes")
    world.watch(code=3)
    assert model.status.artifact_digest == digest_of("v2 crashes")


def test_an_update_to_missing_bytes_is_waited_for(world):
    world.apply(content="v1")
    world.run(60)
    stall(world, None, 15)
    world.push("v2")
    world.watch(code=0)


@pytest.mark.parametrize(("content", "code"), [("v1", 0), ("other", 3)])
def test_a_pinned_model_is_given_its_pods_next_try(world, content, code):
    stall(world, None, 15, artifact={"uri": URI, "digest": digest_of("v1")})
    world.push(content)
    (pod,) = world.cluster.pods
    pod.due = world.cluster.after(200)
    assert 200 <= world.watch(code)[1] < 210


def test_it_ends_although_the_operator_never_looks_again(world, monkeypatch):
    stall(world, "v1 crashes", 45)
    monkeypatch.setattr(world, "_reconcile", lambda model: False)
    assert world.watch(code=3)[1] <= 151


@pytest.mark.parametrize(
    ("content", "spec"),
    [
        ("v1", {"accelerator": {"type": "no-such-class"}}),
        ("v1 crashes", {"artifact": {"uri": URI, "digest": digest_of("v1 crashes")}}),
    ],
)
def test_what_no_push_can_cure_fails_at_once(world, content, spec):
    stall(world, content, 45, **spec)
    assert world.watch(code=3)[1] == 0


@pytest.mark.parametrize(("poll", "code"), [({}, 3), ({"pollInterval": "1m"}, 0)])
def test_after_a_rollback_only_a_poll_finds_a_push(world, poll, code):
    world.apply(content="v1")
    world.run(60)
    stall(world, "v2 crashes", 100, artifact={"uri": URI} | poll)
    world.push("v3")
    output, took = world.watch(code)
    assert bool(took) == bool(poll)
    assert ("Serving" in output and "s3://models/v1" in output) or poll


def test_a_watch_ends_when_a_canary_waits_for_a_person(world):
    world.apply(content="v1")
    world.run(60)
    world.apply(content="v2", rollout={"canary": {"duration": "20s", "promotion": "Manual"}})
    output, _ = world.watch(code=3)
    assert "is Reconciling (AwaitingPromotion)" in output
    assert "`npuserve promote m -n default`" in output
    assert "2 ready, 1 wanted" in output
