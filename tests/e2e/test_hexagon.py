"""Qualcomm's compiler, and its emulator in a pod."""

import json
import os

import pytest
import requests

from hack.cluster.lifecycle import load
from hack.cluster.provider import choose_provider
from hack.common import host_network
from hack.images.vendor import vendor_recipe
from hack.resnet import resnet_artifact
from tests.support.cluster import SECRET, condition
from tests.support.manual import run_page


@pytest.mark.timeout(1800)
def test_the_example_labels_a_photograph_with_hexagon_binaries(namespace, tmp_path):
    image = load(vendor_recipe(choose_provider().builder, "builtin", "qnn"))
    with host_network():
        (tmp_path / "resnet50").symlink_to(resnet_artifact())
    endpoint = {"stringData": {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}}
    namespace.kubectl("patch", "secret", SECRET, f"--patch={json.dumps(endpoint)}")

    output = run_page("examples/hexagon/README.md", namespace, tmp_path, IMAGE=image)

    answer = json.loads(output.splitlines()[-1])
    assert (answer["label"], answer["score"] > 0.9) == ("espresso", True)
    assert "runs on an emulator" in output
    assert condition(namespace.model("hexagon"), "Emulated")["status"] == "True"
    url = namespace.wait_ready("hexagon")
    notes = requests.get(f"{url}/v2/models/hexagon/config", timeout=60).json()["parameters"]
    assert "the whole graph, which is precompiled" in notes["npuserve.provider"]["string_value"]
    assert "emulator" in notes["npuserve.emulator"]["string_value"]

    [pod] = namespace.pods("hexagon")
    script = "id -u; awk '$2 == \"/\" {print substr($4, 1, 2)}' /proc/mounts; ls /mnt/model"
    inside = namespace.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", script).split()
    assert inside == ["65532", "ro", "handler.py", "labels.txt", "model.b1.onnx", "model.b2.onnx"]
