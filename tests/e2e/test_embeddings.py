"""Embedding models with no code, which OpenAI's client reaches by name through the router."""

import numpy as np
import openai
import yaml

from hack.common import ROOT
from tests.support.encoders import cases, published, tiny
from tests.support.routed_models import LEAST_LOADED

EXAMPLE = yaml.safe_load((ROOT / "examples/embeddings/model.yaml").read_text())["spec"]


def test_one_endpoint_serves_a_model_of_its_own_and_a_pools_member(namespace, card_pool, tmp_path):
    card = {"type": card_pool({"npu-1": 2}).name}
    own = {key: EXAMPLE[key] for key in ("runtime", "batching", "rollout")}
    uri = namespace.upload(published.embedder(), "minilm")
    namespace.apply_model("minilm", uri, accelerator=card, routing=LEAST_LOADED, **own)
    namespace.apply_pool("p", accelerator=card)
    uri, task = namespace.upload(tiny.folder(tmp_path), "tiny"), own["runtime"]
    namespace.apply_model("tiny", uri, pool={"name": "p"}, routing=LEAST_LOADED, runtime=task)
    for name in "minilm", "tiny":
        namespace.wait_ready(name)
    url = f"http://{namespace.address('npuserve-router')}/v1"
    client = openai.OpenAI(base_url=url, api_key="unused")

    def embed(model, texts):
        """None until the router knows the model, which is a moment after that is ready."""
        try:
            return [e.embedding for e in client.embeddings.create(model=model, input=texts).data]
        except (openai.APIConnectionError, openai.NotFoundError):
            return None

    vectors = namespace.wait_for("minilm's answer", lambda: embed("minilm", cases.TEXTS))
    np.testing.assert_allclose(vectors, published.REFERENCE["embeddings"], atol=1e-4)
    vectors = namespace.wait_for("the member's answer", lambda: embed("tiny", "a b"))
    np.testing.assert_allclose(vectors, [tiny.embedding_of("a b")], atol=1e-5)
    assert [model.id for model in client.models.list()] == ["minilm", "tiny"]
