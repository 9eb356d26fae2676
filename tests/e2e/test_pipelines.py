"""A pipeline and an athenaServing wrapper in real pods."""

import pytest
import requests
import yaml

from tests.support import tiny_models
from tests.support.athenaserving import DIGITS, digits_artifact, envelope
from tests.support.diagnosis import npuserve
from tests.support.pipelines import write_pipeline
from tests.support.sdk_image import WITH_SDK_IMAGE, sdk_image

PIPELINE = """
    class Keep(PythonStage):
        worker = True

        def forward(self, x):
            return x

    class P(Pipeline):
        inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]
        keep = Keep()
        model = CompiledStage("model.onnx")

        def forward(self, x):
            return self.model(self.keep(x))
"""


def test_a_deployed_pipeline_is_verified_against_its_source(namespace, card_pool, tmp_path):
    artifact = tmp_path / "artifact"
    tiny_models.affine(artifact / "model.onnx", batch=5)
    runtime = {"handler": write_pipeline(artifact, PIPELINE)}
    accelerator = {"type": card_pool(per_node={"npu-1": 1}).name}
    namespace.apply_model("m", namespace.upload(artifact), runtime=runtime, accelerator=accelerator)
    namespace.wait_ready("m")

    verify = ("verify", "--deployed", "m", "-n", namespace.name, "--reference")
    passed = npuserve(*verify, artifact)
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert "model on cpu (onnx)" in passed.stdout
    assert npuserve(*verify, tiny_models.affine(tmp_path / "other.onnx", scale=3)).returncode == 1


@WITH_SDK_IMAGE
@pytest.mark.timeout(1800)
def test_the_digits_example_answers_from_the_aiges_image(namespace):
    runtime = yaml.safe_load((DIGITS / "model.yaml").read_text())["spec"]["runtime"]
    runtime["image"] = sdk_image()
    namespace.apply_model("digits", namespace.upload(digits_artifact()), runtime=runtime)
    url = namespace.wait_ready("digits")

    seven = (digits_artifact() / "wrapper" / "test_data" / "7.png").read_bytes()
    body = envelope("digits", {"img": ("image", seven)}, {"number": "text", "scores": "text"})
    reply = requests.post(f"{url}/v1/private/digits", json=body, timeout=60)
    assert reply.json()["payload"]["number"]["text"] == "7"
