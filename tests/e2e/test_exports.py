"""A default export of scikit-learn, in each of the real images, none of which has its locale."""

import numpy as np
import requests

from tests.support.loading import write
from tests.support.sklearn_models import text_classifier

RUNTIMES = ("builtin", "triton", "ray-serve", "bentoml")
TEXTS = ["A GOOD Film", "far too LONG"]
CONFIG = """
optimization { graph { level: 1 } }
parameters { key: "metadata" value { string_value: "reviews" } }
"""


def test_a_text_classifier_under_a_top_folder_gives_its_probabilities(namespace, tmp_path):
    pipeline = text_classifier(tmp_path / "export/model.onnx")
    write(tmp_path / "export/config.pbtxt", CONFIG)
    uri = namespace.upload(tmp_path)
    for runtime in RUNTIMES:
        namespace.apply_model(runtime, uri, runtime={"name": runtime})

    for runtime in RUNTIMES:
        url = f"{namespace.wait_ready(runtime)}/v2/models/{runtime}"
        # Triton has no row of rank 0, and takes one element in its place.
        shape = [2, 1] if runtime == "triton" else [2]
        body = {"inputs": [{"name": "X", "datatype": "BYTES", "shape": shape, "data": TEXTS}]}
        reply = requests.post(f"{url}/infer", json=body, timeout=60)
        assert reply.ok, f"{runtime}: {reply.text}"
        outputs = {each["name"]: each["data"] for each in reply.json()["outputs"]}
        assert outputs["output_label"] == ["praise", "blame"]
        expected = pipeline.predict_proba(TEXTS).ravel()
        np.testing.assert_allclose(outputs["output_probability"], expected, atol=1e-4)
        parameters = requests.get(f"{url}/config", timeout=60).json()["parameters"]
        assert parameters["metadata"] == {"string_value": "reviews"}

    body["outputs"] = [{"name": "output_probability", "parameters": {"classification": 1}}]
    (best,) = requests.post(f"{url}/infer", json=body, timeout=60).json()["outputs"]
    assert [each.rpartition(":")[2] for each in best["data"]] == ["praise", "blame"]
