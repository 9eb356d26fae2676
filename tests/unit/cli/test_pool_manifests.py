"""`validate` and `render` for pools and their members."""

import json

import pytest

from npuserve.cli.manifests import load_only_model
from npuserve.cli.manifests.dialect import to_yaml
from tests.support.cli import manifest, npuserve, report

SECRET = {"secretRef": {"name": "s3"}}


def pool(**spec):
    return manifest("pool/small", **{"accelerator": {"type": "simulated-npu"}} | spec)


def member(name="m", **spec):
    return manifest(name, **{"artifact": {"uri": "s3://b/m/"}, "pool": {"name": "small"}} | spec)


def findings(*documents, code=1):
    found = report("validate", "-f", "-", stdin=to_yaml(*documents), code=code)["findings"]
    return [(each["severity"], each["field"]) for each in found]


def render(*documents):
    return report("render", "-f", "-", stdin=to_yaml(*documents))["items"]


def test_a_pool_counts_as_a_manifest():
    result = npuserve("validate", "-f", "-", "--strict", stdin=to_yaml(pool(), member()))
    assert result.stdout == "2 manifests are valid\n"


def test_mistakes_are_named_by_their_fields():
    assert findings(pool(capacity={"modles": 3})) == [("error", "spec.capacity.modles")]
    assert findings(member(replicas=2)) == [("error", "spec.replicas")]


@pytest.mark.parametrize("accelerator", ["acme.com/npu", "a-class-of-the-cluster"])
def test_only_the_cluster_knows_whether_a_card_can_be_shared(accelerator):
    found = findings(pool(accelerator={"type": accelerator}), code=0)
    assert found == [("warning", "spec.accelerator.type")]


def test_a_member_is_checked_against_its_own_pool_only():
    private = member(artifact={"uri": "s3://b/m/"} | SECRET)
    assert findings(private, pool()) == [("error", "spec.artifact.secretRef")]
    assert findings(private, pool(credentials=SECRET), code=0) == []
    elsewhere = pool()
    elsewhere["metadata"]["namespace"] = "other"
    assert findings(private, elsewhere, code=0) == []


def test_members_become_services_that_lead_to_their_pools_pods():
    objects = render(member("a"), pool(), member("b"))
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    services = {e["metadata"]["name"]: e["spec"] for e in objects if e["kind"] == "Service"}
    (table,) = (each["data"]["table.json"] for each in objects if each["kind"] == "ConfigMap")
    ports = {e["name"]: e["port"] for e in json.loads(table)["pools"]["small"]["members"]}
    assert ports == {"a": 20000, "b": 20003}
    for name, port in ports.items():
        assert services[name]["selector"].items() <= labels.items()
        assert services[name]["ports"][0]["targetPort"] == port
    assert "Job" not in {each["kind"] for each in objects}


@pytest.mark.parametrize(
    "spec",
    [
        {"artifact": {"uri": "s3://b/m/", "caBundleRef": {"name": "ca", "key": "ca"}} | SECRET},
        {"artifact": {"uri": "pvc://models/m"}, "accelerator": {"type": "simulated-npu"}},
        {"expose": {"apiKeySecretRef": {"name": "key", "key": "key"}}},
    ],
)
def test_a_member_renders_without_its_pool(spec):
    (service,) = render(member(**spec))
    assert service["spec"]["selector"]["npuserve.io/model"] == "pool_small"


def test_local_commands_pass_over_the_pool_in_a_members_file(tmp_path):
    (tmp_path / "m.yaml").write_text(to_yaml(pool(), member()))
    assert load_only_model(tmp_path / "m.yaml").metadata.name == "m"
