"""The MiniLM example, with the published weights, on a simulated card in a pod."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import requests
import yaml
from tokenizers import Tokenizer

from hack.common import ROOT, host_network
from hack.examples import example_artifact
from npuserve_runtime.artifacts.push.bundle import add_packages
from tests.support.concurrency import at_once

EXAMPLE = ROOT / "examples/minilm"
WORDS = ["a", "quick", "brown", "fox", "jumps", "over", "the", "old", "stone", "bridge", "today"]
# Eight texts for each of the lengths 32, 64 and 128, in turn.
TEXTS = [" ".join((WORDS * 20)[n : 2 * n + base]) for n in range(8) for base in (3, 35, 70)]


def embeddings_alone(artifact):
    """ONNX Runtime's own, for each text by itself and without padding."""
    tokenizer = Tokenizer.from_file(str(artifact / "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(artifact / "model.onnx")
    for text in TEXTS:
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        mean = session.run(None, inputs)[0].mean(axis=1)
        yield mean / np.linalg.norm(mean)


def test_minilm_answers_texts_of_mixed_lengths_in_full_batches(namespace, card_pool):
    artifact, requirements = example_artifact("minilm"), EXAMPLE / "requirements.txt"
    # The index is in reach only here, for uv's cache to fill.
    with tempfile.TemporaryDirectory() as folder, host_network():
        add_packages(Path(folder), requirements, "3.11", "x86_64-manylinux_2_36")
    uri = f"s3://{namespace.name}/minilm/"
    push = [Path(sys.executable).with_name("npuserve"), "push", artifact, uri]
    subprocess.run(
        [*push, "--requirements", requirements], env=os.environ | {"UV_OFFLINE": "1"}, check=True
    )
    spec = yaml.safe_load((EXAMPLE / "model.yaml").read_text())["spec"]
    namespace.apply_model(
        "minilm",
        uri,
        accelerator={"type": card_pool(per_node={"npu-1": 1}).name},
        runtime=spec["runtime"],
        # A batch runs only when it is full, so that a loaded machine cannot split one.
        batching=spec["batching"] | {"maxDelay": "2m"},
    )
    url = namespace.wait_ready("minilm")

    replies = at_once(lambda text: requests.post(url, json=text, timeout=200).json(), TEXTS)

    answers = [reply["embeddings"] for reply in replies]
    np.testing.assert_allclose(answers, list(embeddings_alone(artifact)), atol=1e-4)
    (counts,) = requests.get(f"{url}/v2/models/minilm/stats", timeout=60).json()["model_stats"]
    assert (counts["inference_count"], counts["execution_count"]) == (24, 3)
    too_long = requests.post(url, json="word " * 200, timeout=60)
    assert (too_long.status_code, "takes 1 to 128" in too_long.text) == (400, True)
