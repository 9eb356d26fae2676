"""What a manifest becomes: in its own namespace, confined, and with its text left as text."""

import json
import re

import pytest

from npuserve.accelerators import shipped_classes
from tests.support.cli import report
from tests.support.manifests import inference_model, revision_of

RUNTIMES = ["builtin", "triton", "ray-serve", "bentoml", "custom"]
TEXT = "$(HOME) $$(HOME) $$$ `id` ; '\"\\"
RESTRICTED_VOLUMES = {"configMap", "csi", "emptyDir", "persistentVolumeClaim", "secret"}


def spec_for(runtime):
    spec = {
        "artifact": {"uri": f"s3://models/{TEXT}", "secretRef": {"name": "store-keys"}},
        "runtime": {"name": runtime, "image": "example.com/a:1", "command": ["run", TEXT]},
        "replicas": 2,
        "rollout": {"checks": [{"name": TEXT, "request": TEXT}]},
        "fallbacks": [{"accelerator": {}, "runtime": {"name": "builtin"}}],
        "expose": {
            "httpRoute": {"host": "m.example.com", "gateway": {"name": "g", "namespace": "edge"}},
            "networkPolicy": {"allow": [{"namespaceName": "edge"}]},
        },
        "pod": {"labels": {"npuserve.io/model": "other", "app.kubernetes.io/managed-by": "me"}},
    }
    spec["accelerator"] = {"type": "tenstorrent"}
    spec["runtime"] |= (
        {"readinessPath": "/$(HOME)"} if runtime == "custom" else {"parameters": {TEXT: TEXT}}
    )
    return spec


@pytest.fixture(scope="module", params=RUNTIMES)
def objects(request):
    manifest = {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "InferenceModel",
        "metadata": {"name": "m", "namespace": "team"},
        "spec": spec_for(request.param),
    }
    return report("render", "-f", "-", stdin=json.dumps(manifest))["items"]


def templates_in(objects):
    templates = [each["spec"]["template"] for each in objects if "template" in each["spec"]]
    assert {each["metadata"]["labels"]["npuserve.io/role"] for each in templates} == {
        "job",
        "server",
    }
    return templates


def containers_of(template):
    return template["spec"].get("initContainers", []) + template["spec"]["containers"]


def assert_confined(template):
    pod = template["spec"]
    assert not pod.keys() & {"hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"}
    assert pod["automountServiceAccountToken"] is False
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert {key for volume in pod["volumes"] for key in volume} <= {"name", *RESTRICTED_VOLUMES}
    for container in containers_of(template):
        assert container["securityContext"] == {
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert not any("hostPort" in port for port in container.get("ports", []))


def as_started(text):
    """The kubelet's expansion, were every variable defined."""
    return re.sub(r"\$\$|\$\(.*?\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)


def test_every_child_is_in_the_models_namespace_and_none_is_a_pod(objects):
    kinds = {each["kind"] for each in objects}
    assert {each["metadata"]["namespace"] for each in objects} == {"team"}
    assert kinds >= {"Deployment", "Job", "Service", "NetworkPolicy", "ResourceClaimTemplate"}
    assert "Pod" not in kinds


def test_every_pod_is_confined_by_default(objects):
    for template in templates_in(objects):
        assert_confined(template)


@pytest.mark.parametrize("node_cache", [False, True])
def test_no_shipped_class_or_node_cache_loosens_a_pod(node_cache):
    for name in shipped_classes():
        model = inference_model(accelerator={"type": name}, runtime={"image": "example.com/a:1"})
        assert_confined(revision_of(model, node_cache=node_cache).preferred.template)


def test_only_the_fetch_gets_the_secret_or_may_write_the_artifact(objects):
    for template in templates_in(objects):
        containers = containers_of(template)
        writers = [
            container["name"]
            for container in containers
            for mount in container["volumeMounts"]
            if mount["name"] == "npuserve-artifact" and not mount.get("readOnly")
        ]
        assert writers == ["fetch"]
        assert [each["name"] for each in containers if "store-keys" in str(each)] == ["fetch"]
        assert "store-keys" not in str(template["spec"]["volumes"])


def test_a_tenants_labels_replace_none_of_ours(objects):
    for template in templates_in(objects):
        labels = template["metadata"]["labels"]
        assert labels["npuserve.io/model"] == "m"
        assert labels["app.kubernetes.io/managed-by"] == "npuserve"


def test_text_reaches_each_container_as_it_was_written(objects):
    containers = [each for template in templates_in(objects) for each in containers_of(template)]
    for container in containers:
        words = [as_started(w) for w in container.get("command", []) + container.get("args", [])]
        values = {each["name"]: as_started(each["value"]) for each in container["env"]}
        assert "EXPANDED" not in str([words, values])
        assert words[0] == "npuserve-runtime" or words[:2] == ["run", TEXT]
        if container["name"] == "fetch":
            assert json.loads(values["NPUSERVE_ARTIFACT"])["uri"] == f"s3://models/{TEXT}"
        if container["name"] == "checks":
            assert json.loads(values["NPUSERVE_CONFIG"])["checks"][0]["request"] == TEXT
    assert ["run", TEXT] in [list(map(as_started, each.get("command", []))) for each in containers]


def test_a_named_account_gets_its_token_and_pod_env_is_left_to_the_kubelet():
    pod = {"serviceAccountName": "reader", "env": [{"name": "A", "value": "$(HOME)"}]}
    spec = revision_of(inference_model(pod=pod)).preferred.template["spec"]
    assert spec["serviceAccountName"] == "reader"
    assert spec.get("automountServiceAccountToken") is not False
    assert pod["env"][0] in spec["containers"][0]["env"]
