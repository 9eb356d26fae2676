"""Qualcomm's compiler, and its emulator in a pod. `make test-hexagon` does it with ResNet-50."""

import json
import os

import pytest
import requests

from hack.resnet import PHOTO
from tests.support.cluster import SECRET, condition
from tests.support.hexagon import small_resnet
from tests.support.manual import run_page
from tests.support.sdk_image import WITH_SDK_IMAGE, sdk_image
from tests.support.server import serving


def run_the_example(namespace, folder, image):
    """On the source in `folder`/resnet50. Returns the pod's answer to the photograph."""
    endpoint = {"stringData": {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}}
    namespace.kubectl("patch", "secret", SECRET, f"--patch={json.dumps(endpoint)}")

    output = run_page("examples/hexagon/README.md", namespace, folder, IMAGE=image)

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
    return json.loads(output.splitlines()[-1])


def scores(answer):
    return {each["label"]: each["score"] for each in answer["top"]}


@WITH_SDK_IMAGE
@pytest.mark.timeout(1800)
def test_hexagon_binaries_label_a_photograph_as_their_source_does(namespace, tmp_path):
    source = small_resnet(tmp_path / "resnet50")
    with serving(source, {"runtime": {"handler": "handler:Classifier"}}) as server:
        expected = requests.post(server.url, PHOTO.read_bytes(), timeout=60).json()

    answer = run_the_example(namespace, tmp_path, sdk_image())

    assert scores(answer) == pytest.approx(scores(expected), abs=0.005)
