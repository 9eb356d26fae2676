"""The commands that steer a release, against a real API server and the real operator."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api_server import DEPLOYMENTS
from tests.support.cli import npuserve, report
from tests.support.cluster import condition

pytestmark = pytest.mark.xdist_group("api-server")

FIRST = "sha256:" + "0" * 64


class Scene:
    """Plays the controllers and kubelets that this API server lacks: every pod does well."""

    def __init__(self, stage):
        self.stage, self.api = stage, stage.api
        self.flags = (f"--kubeconfig={stage.api.kubeconfig}", f"--namespace={stage.namespace}")
        self._pods = f"/api/v1/namespaces/{stage.namespace}/pods"

    @property
    def model(self):
        return self.api.call("GET", f"{self.stage.models}/m")

    def edit(self, **fields):
        self.api.call("PATCH", f"{self.stage.models}/m", fields)

    def update(self, version, until, **spec):
        artifact = {"uri": f"s3://models/v{version}/", "digest": "sha256:" + str(version) * 64}
        self.edit(spec={"artifact": artifact} | spec)
        self.wait_for(until)

    def wait_for(self, reason):
        def is_there():
            self._play()
            return condition(self.model, "Ready").get("reason") == reason

        self.stage.wait_for(reason, is_there)

    def run(self, verb, *arguments, code=0):
        with ThreadPoolExecutor() as pool:
            command = pool.submit(npuserve, verb, "m", *arguments, *self.flags, code=code)
            self.stage.wait_for("the command to end", lambda: self._play() or command.done())
        return command.result().output

    def _play(self):
        namespace, pods = self.stage.namespace, self.api.items(self._pods)
        wanted = {}
        for each in self.api.items(DEPLOYMENTS.format(namespace)):
            if each["spec"]["replicas"]:
                ready = {"type": "Ready", "status": "True", "lastTransitionTime": _created(each)}
                wanted[each["metadata"]["uid"]] = each, {"conditions": [ready]}
        for each in self.api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs"):
            wanted[each["metadata"]["uid"]] = each, _fetched(each)
        for pod in pods:
            if not wanted.pop(pod["metadata"]["ownerReferences"][0]["uid"], None):
                path = f"{self._pods}/{pod['metadata']['name']}"
                self.api.call("DELETE", path, gracePeriodSeconds=0)
        for owner, status in wanted.values():
            self._add_pod(owner, status)

    def _add_pod(self, owner, status):
        name, template = f"pod-{secrets.token_hex(4)}", owner["spec"]["template"]
        reference = {key: owner["metadata"][key] for key in ("name", "uid")}
        reference |= {"apiVersion": "v1", "kind": "Owner", "controller": True}
        metadata = template["metadata"] | {"name": name, "ownerReferences": [reference]}
        pod = {"metadata": metadata, "spec": template["spec"] | {"nodeName": "node"}}
        self.api.call("POST", self._pods, pod)
        self.api.call("PATCH", f"{self._pods}/{name}/status", {"status": status})


def _created(body):
    return body["metadata"]["creationTimestamp"]


def _fetched(job):
    variables = job["spec"]["template"]["spec"]["containers"][0]["env"]
    request = next(each["value"] for each in variables if each["name"] == "NPUSERVE_ARTIFACT")
    ended = {"exitCode": 0, "message": json.dumps({"digest": json.loads(request)["digest"]})}
    container = {"name": "fetch", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [container | {"state": {"terminated": ended}}]}


@pytest.fixture
def scene(stage):
    stage.start("direct")
    stage.add_model()
    scene = Scene(stage)
    scene.wait_for("Serving")
    return scene


def test_promote_abort_history_and_rollback(scene):
    assert "no canary to promote" in scene.run("promote", code=1)
    assert "npuserve rollback m" in scene.run("abort", code=1)
    assert "no good revision" in scene.run("rollback", code=1)

    scene.update(1, until="Canary", rollout={"canary": {"promotion": "Manual"}})
    assert scene.model["status"]["canary"]["waitingFor"]
    assert "not another" in scene.run("promote", "--revision=another", code=1)
    assert "is aborted" in scene.run("abort")
    scene.update(2, until="Canary", batching={"maxDelay": "3ms"})
    assert "is promoted" in scene.run("promote")
    scene.wait_for("Serving")
    revisions = report("history", "m", *scene.flags)["revisions"]
    assert [each["outcome"] for each in revisions] == ["Superseded", "Aborted", "Serving"]
    assert "the operator refuses" in scene.run("rollback", "--to", revisions[1]["revision"], code=1)

    printed = scene.run("rollback")
    assert "~ spec.artifact.uri: s3://models/v2/ -> s3://models/m/" in printed
    assert "- spec.batching.maxDelay: 3ms" in printed
    scene.edit(metadata={"annotations": None})
    scene.wait_for("RolledBackByHand")
    assert scene.model["status"]["artifactDigest"] == FIRST
    listed = scene.run("history")
    assert "RolledBack (RolledBackByHand)" in listed
    assert listed.endswith(printed.partition("\n")[2])

    scene.edit(spec={"suspend": True})
    scene.wait_for("Suspended")
    assert "is suspended" in scene.run("infer", "--data=x", code=1)


def test_a_request_that_the_operator_has_not_seen_stands(scene):
    scene.update(1, until="Canary", rollout={"canary": {}})
    scene.stage.operators[0].__exit__()
    assert "has not answered" in scene.run("abort", "--timeout=1s", code=1)
    scene.stage.start("direct")
    scene.wait_for("Aborted")
