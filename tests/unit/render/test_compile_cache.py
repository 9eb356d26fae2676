"""What makes two pods share an entry of `runtime.compileCache`, and what the entries hold."""

import copy
import os
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.model import InferenceModel
from npuserve.kube_objects.views import node_view, pod_view
from npuserve.plan import plan
from npuserve.plan.observed import ControllerRevision, Deployment, Observed
from npuserve.render.revision import render_revision
from npuserve.render.variants import variants_of
from npuserve.settings import Settings
from npuserve_runtime import compile_cache
from npuserve_runtime.compile_cache.entries import Entries
from npuserve_runtime.contract.contents import Contents
from tests.support.cluster import merged
from tests.support.manifests import DIGEST

CARD = "npuserve.io/simulated-npu"
DRIVER = {f"{CARD}.driver.{part}": "1" for part in ("major", "minor", "patch")}
FACTS = {
    "namespace": "a",
    "digest": DIGEST,
    "imageID": "vendor/vllm@sha256:1",
    "node": "n1",
    "bootID": "boot-1",
    "labels": {f"{CARD}.product": "SIM-1", **DRIVER},
    "spec": {
        "artifact": {"uri": "s3://models/m/"},
        "accelerator": {"type": "simulated-npu"},
        "runtime": {"name": "vllm", "image": "vendor/vllm", "compileCache": {"claimName": "c"}},
    },
}


def key_inputs(facts):
    """The restoring container's command, and the annotation that the operator gives its pod."""
    metadata = {"name": "m", "namespace": facts["namespace"]}
    resource = {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "InferenceModel",
        "metadata": metadata,
    }
    model = InferenceModel.from_json(resource | {"spec": facts["spec"]})
    resolved = [ResolvedArtifact(facts["digest"], contents=Contents(hub_folder="."))]
    revision = render_revision(variants_of(model, {}), resolved, None, Settings())
    template = copy.deepcopy(revision.preferred.template)
    template["metadata"] |= {"name": "p", "uid": "p", "creationTimestamp": "2030-01-01T00:00:00Z"}
    template["spec"]["nodeName"] = facts["node"]
    status = {"initContainerStatuses": [{"name": "image", "imageID": facts["imageID"]}]}
    node = {
        "metadata": {"name": facts["node"], "labels": facts["labels"]},
        "status": {
            "nodeInfo": {"bootID": facts["bootID"]},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    observed = Observed(
        model,
        records=[ControllerRevision("r", 1, revision.to_json())],
        deployments=[Deployment(revision.preferred.name, 1, "", revision.preferred.template)],
        pods=[pod_view(template | {"status": status})],
        nodes={facts["node"]: node_view(node)},
    )
    now = datetime(2030, 1, 1, tzinfo=UTC)
    [(_, annotations)] = plan(observed, Settings(), now).pod_annotations

    template["metadata"]["annotations"] |= annotations
    noted = replace(observed, pods=[pod_view(template | {"status": status})])
    assert plan(noted, Settings(), now).pod_annotations == []
    [restore] = (each for each in template["spec"]["initContainers"] if each["name"] == "restore")
    return restore["command"], annotations


NO_DRIVER = {"labels": dict.fromkeys(DRIVER)}
NO_PRODUCT = {"labels": {f"{CARD}.product": None}}


@pytest.mark.parametrize(
    ("both", "change", "is_shared"),
    [
        ({}, {"namespace": "b"}, False),
        ({}, {"digest": f"sha256:{'1' * 64}"}, False),
        ({}, {"imageID": "vendor/vllm@sha256:2"}, False),
        ({}, {"labels": {f"{CARD}.product": "SIM-2"}}, False),
        ({}, {"labels": {f"{CARD}.driver.patch": "2"}}, False),
        ({}, {"spec": {"runtime": {"args": ["--quantization=mxfp6"]}}}, False),
        ({}, {"spec": {"llm": {"maxModelLen": 64}}}, False),
        ({}, {"spec": {"accelerator": {"count": 2}}}, False),
        ({}, {"spec": {"pod": {"env": [{"name": "A", "value": "1"}]}}}, False),
        (NO_DRIVER, {"bootID": "boot-2"}, False),
        (NO_PRODUCT, {"node": "n2"}, False),
        ({}, {"node": "n2", "bootID": "boot-2"}, True),
        ({}, {"spec": {"artifact": {"uri": "s3://mirror/m/"}, "replicas": 3}}, True),
        ({}, {"spec": {"rollout": {"drainTimeout": "1m"}, "pod": {"labels": {"a": "b"}}}}, True),
    ],
)
def test_what_decides_the_entry(both, change, is_shared):
    facts = merged(FACTS, both)
    assert (key_inputs(facts) == key_inputs(merged(facts, change))) == is_shared


class Pod:
    def __init__(self, root, name, host="the product SIM-1"):
        self.claim, self.folder, self._work = root / "claim", root / name, root / f"{name}-work"
        for folder in self.claim, self.folder, self._work:
            folder.mkdir(exist_ok=True)
        (self._work / "host").write_text(host)

    def restore(self, declared="d"):
        options = {"declared": declared, "host-file": self._work / "host", "wait-seconds": 0}
        options |= {"variable": "SETTING_0"}
        options |= {"compile-dir": self.folder, "claim-dir": self.claim, "work": self._work}
        compile_cache.main([f"--{name}={value}" for name, value in options.items()])
        return {str(p.relative_to(self.folder)): p.read_bytes() for p in self.folder.rglob("*.bin")}

    def compile_and_pass(self, content=b"program"):
        (self.folder / "deep").mkdir(exist_ok=True)
        (self.folder / "deep/graph.bin").write_bytes(content)
        receipt = self._work / "compile-cache.json"
        compile_cache.CompileCache(self.folder, Entries(self.claim), receipt).keep()


def filled(root):
    first = Pod(root, "first")
    assert first.restore() == {}
    first.compile_and_pass()
    [entry] = first.claim.rglob("*.tar.gz")
    return entry


def test_only_a_pod_that_is_just_alike_gets_the_entry(tmp_path, monkeypatch):
    filled(tmp_path)
    assert Pod(tmp_path, "alike").restore() == {"deep/graph.bin": b"program"}
    assert Pod(tmp_path, "declared").restore("other") == {}
    assert Pod(tmp_path, "host", "the product SIM-2").restore() == {}
    monkeypatch.setenv("SETTING_0", "a ConfigMap's new value")
    assert Pod(tmp_path, "setting").restore() == {}


def test_without_the_operator_or_after_a_reboot_nothing_is_restored_or_kept(tmp_path):
    entry = filled(tmp_path)
    before = entry.read_bytes()
    unknown, rebooted = Pod(tmp_path, "unknown", host=""), Pod(tmp_path, "rebooted")
    assert rebooted.restore()
    for pod in unknown, rebooted:
        assert pod.restore() == {}
        pod.compile_and_pass(b"for another driver")
    assert [each.read_bytes() for each in entry.parent.iterdir()] == [before]


@pytest.mark.parametrize("damage", [lambda d: d.replace(b"program", b"prXgram"), lambda d: d[:-9]])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    entry = filled(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    second = Pod(tmp_path, "second")
    assert second.restore() == {}
    second.compile_and_pass()
    assert Pod(tmp_path, "third").restore() == {"deep/graph.bin": b"program"}


def test_entries_that_nobody_uses_go_and_nothing_else_does(tmp_path):
    unused = filled(tmp_path)
    others = [tmp_path / "claim/notes.txt", unused.with_name("abandoned.draft")]
    for path in unused, *others:
        path.touch()
        os.utime(path, (0, 0))
    second = Pod(tmp_path, "second")
    second.restore("other")
    second.compile_and_pass()
    assert [path.exists() for path in (unused, *others)] == [False, True, False]


def test_a_claim_that_cannot_be_written_stops_no_pod(tmp_path, capfd):
    pod = Pod(tmp_path, "first")
    (pod.claim / "npuserve-compiled-v1").touch()
    assert pod.restore() == {}
    pod.compile_and_pass()
    assert "Cannot keep what the server compiled" in "".join(capfd.readouterr())


def test_an_entry_is_whole_or_is_not_kept(tmp_path, monkeypatch, capfd):
    linked, scan = Pod(tmp_path, "linked"), os.scandir
    linked.restore()
    (linked.folder / "latest").symlink_to("deep")

    def as_another_user(path):
        if str(path).endswith("deep"):
            raise PermissionError(13, "Permission denied", str(path))
        return scan(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", as_another_user)
        linked.compile_and_pass()
    assert "Permission denied" in "".join(capfd.readouterr())
    assert Pod(tmp_path, "second").restore() == {}

    linked.compile_and_pass()
    assert Pod(tmp_path, "third").restore().keys() == {"deep/graph.bin", "latest/graph.bin"}
