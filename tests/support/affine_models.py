"""Deploying `tiny_models.affine`, whose answers tell its versions apart."""

import tempfile
from pathlib import Path

import requests

from tests.support import tiny_models
from tests.support.cluster import TIMEOUT
from tests.support.load import request_body

# Gets through its warm-up and a sample check, and then fails every request.
FAILS_UNDER_TRAFFIC = b"""
from npuserve_runtime import Handler, Tensor

class Model(Handler):
    inputs = [Tensor("x", "FP32", [4])]
    outputs = [Tensor("y", "FP32", [4])]
    calls = 0

    def predict(self, inputs):
        self.calls += 1
        if self.calls > 20:
            print("\\x1b[2Jout of handles", flush=True)
            raise RuntimeError("out of handles")
        return {"y": inputs["x"] * 2 + 1}
"""


def upload_affine(namespace, scale, prefix=None):
    with tempfile.TemporaryDirectory() as folder:
        model = tiny_models.affine(Path(folder, "model.onnx"), scale=scale).read_bytes()
    return namespace.upload({"model.onnx": model}, prefix or f"scale-{scale}")


def scale_served(url, model="m"):
    """The request may be held while a pod starts, which takes long beside other tests."""
    answer = requests.post(f"{url}/v2/models/{model}/infer", json=request_body(), timeout=TIMEOUT)
    answer.raise_for_status()
    return answer.json()["outputs"][0]["data"][0] - 1


def pod_names(namespace, model="m"):
    return {pod["metadata"]["name"] for pod in namespace.pods(model)}


def wait_until_old_pods_are_gone(namespace, replicas, model="m"):
    selector = f"npuserve.io/model={model},npuserve.io/role=server"
    namespace.wait_for(
        "the old pods to go", lambda: len(namespace.list("pods", selector)) == replicas
    )


def event_reasons(namespace, model="m"):
    events = [e for e in namespace.list("events") if e["involvedObject"]["name"] == model]
    return [
        event["reason"] for event in events if event["involvedObject"]["kind"] == "InferenceModel"
    ]
