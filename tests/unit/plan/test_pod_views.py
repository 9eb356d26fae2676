"""What the plan reads from pods and nodes, as the API server stores them."""

import pytest

from npuserve.kube_objects.views import node_view, pod_view
from npuserve.plan.cards.obstacles import quota_shortfall
from npuserve.plan.fit import Need, nodes_for, placement_of
from tests.support.inventories import ATOM, node, running_model

CRASH = {"terminated": {"exitCode": 1}}


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"restartCount": 0, "state": CRASH}, False),
        ({"restartCount": 3, "state": {"running": {}}, "lastState": CRASH}, False),
        ({"restartCount": 1, "state": CRASH}, True),
        ({"restartCount": 1, "state": {"waiting": {}}, "lastState": CRASH}, True),
        ({"restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}}, True),
        ({"restartCount": 0, "state": {"waiting": {"reason": "PodInitializing"}}}, False),
    ],
)
def test_a_pod_keeps_failing_once_the_kubelet_backs_off(container, expected):
    (pod,) = running_model("us/m", ["npu-1"]).pods
    pod["status"]["containerStatuses"] = [container | {"name": "server", "image": "i"}]
    assert pod_view(pod).is_backing_off == expected


def labelled(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([labelled("zone", "In", "a")], "a"),
        ([labelled("zone", "NotIn", "a")], "bc"),
        ([labelled("zone", "DoesNotExist")], "c"),
        ([labelled("age", "Lt", "5")], "a"),
        ([labelled("age", "Gt", "5"), labelled("zone", "In", "a")], "ab"),
        ([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["c"]}]}], "c"),
        ([{}], ""),
    ],
)
def test_any_node_affinity_that_admission_may_add_is_read(terms, expected):
    labels = {"a": {"zone": "a", "age": "03"}, "b": {"zone": "b", "age": "7"}, "c": {"age": "old"}}
    nodes = {name: node_view(node(name, 1, labels=own)) for name, own in labels.items()}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    need = Need(ATOM, 1, placement_of({"affinity": {"nodeAffinity": required}}))
    assert nodes_for(need, nodes) == set(expected)


@pytest.mark.parametrize(
    ("provider", "expected"),
    [("aws:///eu-west-1a/i-1", True), ("gce://p/z/n", True), ("k3s://n", False), ("", False)],
)
def test_a_node_is_in_a_cloud_by_its_provider(provider, expected):
    assert node_view(node("n", 1, providerID=provider)).is_in_cloud == expected


@pytest.mark.parametrize(
    ("requested", "used", "limited", "expected"),
    [
        ("requests.{}=2", "requests.{}=3", "requests.{}=4", (1, 4)),
        ("requests.{}=2", "requests.{}=0", "requests.{}=1", None),
        ("pods=1", "pods=3", "pods=3", None),
        ("pods=1,requests.{}=1", "pods=3,requests.{}=3", "pods=3,requests.{}=3", None),
    ],
)
def test_only_a_quota_on_cards_can_be_met_by_giving_way(requested, used, limited, expected):
    refusal = f"exceeded quota: q, requested: {requested}, used: {used}, limited: {limited}"
    assert quota_shortfall(refusal.replace("{}", ATOM), ATOM) == expected
