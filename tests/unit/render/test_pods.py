import json

import pytest

from npuserve.accelerators import shipped_classes
from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve.plan.fit import fits
from npuserve.plan.observed import Node
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure
from tests.support.manifests import inference_model, revision_of

IMAGE = {"image": "example.com/server:1"}


def pod(classes=None, **spec):
    return revision_of(inference_model(**spec), classes).preferred.template["spec"]


def config_of(workload):
    env = workload.template["spec"]["containers"][0]["env"]
    text = next(each["value"] for each in env if each["name"] == "NPUSERVE_CONFIG")
    return ServingConfig.from_dict(json.loads(text.replace("$$", "$")))


@pytest.mark.parametrize(
    ("accelerator", "resource"),
    [
        ("rbln-atom", "rebellions.ai/ATOM"),
        ("rbln-rebel", "rebellions.ai/REBEL"),
        ("qualcomm-ai100", "qualcomm.com/qaic"),
        ("graphcore-c600", "c600.graphcore.ai/ipu"),
        ("vendor.com/npu", "vendor.com/npu"),
    ],
)
def test_only_the_server_holds_the_cards(accelerator, resource):
    spec = pod(accelerator={"type": accelerator, "count": 2}, runtime=IMAGE)
    assert spec["containers"][0]["resources"]["limits"] == {resource: "2"}
    assert resource not in json.dumps(spec["initContainers"])


@pytest.mark.parametrize("name", sorted(set(shipped_classes()) - {"cpu"}))
def test_every_shipped_class_asks_for_a_device(name):
    resources = pod(accelerator={"type": name}, runtime=IMAGE)["containers"][0]["resources"]
    assert len(resources.get("limits") or resources["claims"]) == 1


def test_a_class_in_the_cluster_overrides_the_shipped_one():
    ours = AcceleratorClassSpec.from_json(
        {
            "resourceName": "rebellions.ai/npu",
            "runtimeClassName": "cdi",
            "supplementalGroups": [44],
            "sharedMemory": "2Gi",
            "images": {"builtin": "example.com/rbln:1"},
        }
    )
    spec = pod({"rbln-atom": ours}, accelerator={"type": "rbln-atom"})
    assert spec["containers"][0]["resources"]["limits"] == {"rebellions.ai/npu": "1"}
    assert spec["containers"][0]["image"] == "example.com/rbln:1"
    assert (spec["runtimeClassName"], spec["securityContext"]["supplementalGroups"]) == (
        "cdi",
        [44],
    )
    assert {"medium": "Memory", "sizeLimit": "2Gi"} in [v.get("emptyDir") for v in spec["volumes"]]


def test_the_charts_class_images_apply():
    model = inference_model(accelerator={"type": "rbln-atom"})
    revision = revision_of(model, class_images={"rbln-atom": {"builtin": "example.com/rbln:2"}})
    assert revision.preferred.template["spec"]["containers"][0]["image"] == "example.com/rbln:2"


@pytest.mark.parametrize(
    ("spec", "saying"),
    [
        ({"accelerator": {"type": "graphcore-c600", "count": 3}}, "spec.accelerator.count"),
        ({"accelerator": {"count": 2}}, "pod.resources"),
        ({"accelerator": {"type": "vendor.com/npu", "product": "X"}}, "productLabel"),
        (
            {"accelerator": {"type": "vendor.com/npu", "minDriverVersion": "1.2"}},
            "driverVersionLabels",
        ),
        ({"accelerator": {"type": "rbln-atom"}}, "make image RUNTIME=builtin VENDOR=rbln"),
        ({"fallbacks": [{"accelerator": {"count": 2}}]}, "spec.fallbacks[0].accelerator.count"),
        ({"runtime": {"application": "a:b"}}, "spec.runtime.application"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(spec, saying):
    with pytest.raises(Failure) as caught:
        pod(**spec)
    assert saying in caught.value.message


@pytest.mark.parametrize(
    ("driver", "is_new_enough"),
    [
        ("1.2.91", False),
        ("1.2.92", True),
        ("1.10.0", True),
        ("1.1.100", False),
        ("2.0.0", True),
        ("0.9.99", False),
        ("1.02.092", True),
        ("..", False),
    ],
)
def test_driver_versions_compare_as_numbers(driver, is_new_enough):
    accelerator = {"type": "rbln-atom", "minDriverVersion": "1.2.92"}
    workload = revision_of(inference_model(accelerator=accelerator, runtime=IMAGE)).preferred
    labels = dict(zip(workload.driver_version_labels, driver.split("."), strict=True))
    assert fits(workload, Node("n", labels, {"rebellions.ai/ATOM": 1})) == is_new_enough


def test_a_fallback_inherits_what_is_about_the_model_and_nothing_about_the_hardware():
    model = inference_model(
        artifact={
            "uri": "s3://models/a/",
            "secretRef": {"name": "keys"},
            "s3": {"endpoint": "http://s3", "versionId": "7"},
        },
        accelerator={"type": "rbln-atom", "count": 2, "product": "RBLN-CA22"},
        runtime=IMAGE
        | {"handler": "h:H", "backend": "rbln", "python": "/py", "parameters": {"a": "b"}},
        batching={"buckets": [1, 4], "maxBatchSize": 4, "maxDelay": "5ms"},
        pod={"nodeSelector": {"rack": "1"}, "serviceAccountName": "reader"},
        fallbacks=[
            {"accelerator": {}, "artifact": {"uri": "s3://models/b/"}, "batching": {"buckets": [8]}}
        ],
    )
    fallback = revision_of(model).workloads[1]
    config, spec = config_of(fallback), fallback.template["spec"]
    assert fallback.artifact == {
        "uri": "s3://models/b/",
        "secretRef": {"name": "keys"},
        "s3": {"endpoint": "http://s3"},
    }
    assert (config.handler, config.backend, config.python, config.parameters) == (
        "h:H",
        None,
        None,
        {},
    )
    assert (config.batching.buckets, config.batching.max_batch_size, config.batching.max_delay) == (
        (8,),
        None,
        0.005,
    )
    assert (spec["serviceAccountName"], "nodeSelector" in spec) == ("reader", False)
    assert spec["containers"][0]["image"] == "npuserve/builtin:latest"


@pytest.mark.parametrize(
    ("preferred", "own", "expected"),
    [
        ({"enabled": False}, {"timeout": "1s"}, DeclaredBatching(enabled=False, timeout=1)),
        ({"enabled": False}, {"buckets": [4]}, DeclaredBatching(buckets=(4,))),
        ({"buckets": [4], "maxDelay": "1s"}, {"enabled": False}, DeclaredBatching(enabled=False)),
    ],
)
def test_a_fallback_may_turn_batching_off_or_on(preferred, own, expected):
    model = inference_model(batching=preferred, fallbacks=[{"accelerator": {}, "batching": own}])
    assert config_of(revision_of(model).workloads[1]).batching == expected


def test_privileges_for_the_server_do_not_reach_our_containers():
    spec = pod(pod={"securityContext": {"runAsUser": 0, "privileged": True}})
    server, fetch = (
        spec["containers"][0]["securityContext"],
        spec["initContainers"][0]["securityContext"],
    )
    assert (server["runAsUser"], server["runAsNonRoot"], server["allowPrivilegeEscalation"]) == (
        0,
        False,
        True,
    )
    assert (fetch["runAsUser"], fetch["runAsNonRoot"], "privileged" in fetch) == (
        65532,
        True,
        False,
    )


def test_a_limit_below_the_default_request_is_valid():
    resources = pod(pod={"resources": {"limits": {"cpu": "50m"}}})["containers"][0]["resources"]
    assert "cpu" not in resources["requests"]
