"""Real weights and real clients, against what sentence-transformers itself answered."""

import json
import shutil
import subprocess

import numpy as np
import openai
import pytest
import requests

from hack.common import ROOT
from tests.support.encoders import cases, published
from tests.support.encoders.published import REFERENCE
from tests.support.frameworks import python_with
from tests.support.server import serving

EMBEDDINGS, KEY = np.array(REFERENCE["embeddings"]), "secret"


@pytest.fixture(scope="module")
def server():
    folder = published.embedder()
    with serving(folder, {"runtime": {"task": "Embedding"}}, {"NPUSERVE_API_KEY": KEY}) as running:
        yield running


def client_of(server, key=KEY):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key)


def vectors(answer):
    assert [each.index for each in answer.data] == list(range(len(answer.data)))
    return np.array([each.embedding for each in answer.data])


def test_openais_client_gets_the_reference_vectors(server):
    create = client_of(server).embeddings.create

    answer = create(model="m", input=cases.TEXTS)
    np.testing.assert_allclose(vectors(answer), EMBEDDINGS, atol=1e-5)
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(REFERENCE["tokens"])

    short = create(model="m", input=cases.TEXTS[0], dimensions=64, encoding_format="float")
    start = EMBEDDINGS[:1, :64]
    np.testing.assert_allclose(vectors(short), start / np.linalg.norm(start), atol=1e-5)


def test_openais_client_lists_the_model_and_reads_the_errors(server):
    client = client_of(server)

    assert [model.id for model in client.models.list()] == [client.models.retrieve("m").id] == ["m"]
    with pytest.raises(openai.NotFoundError, match="The model other is not served") as unknown:
        client.embeddings.create(model="other", input="a")
    with pytest.raises(openai.AuthenticationError) as refused:
        client_of(server, "wrong").embeddings.create(model="m", input="a")
    assert (unknown.value.code, refused.value.code) == ("model_not_found", "invalid_api_key")


def test_langchain_is_told_the_setting_with_which_it_gets_the_reference_vectors(server):
    folder = ROOT / "tests/support/clients/langchain"
    command = [python_with(folder / "requirements.txt"), folder / "calls.py", f"{server.url}/v1"]

    got = json.loads(
        subprocess.check_output([*command, KEY], input=json.dumps(cases.TEXTS).encode())
    )

    assert got["by default"].startswith("BadRequestError")
    assert "check_embedding_ctx_length=False" in got["by default"]
    np.testing.assert_allclose(got["documents"], EMBEDDINGS, atol=1e-5)
    np.testing.assert_allclose(got["query"], EMBEDDINGS[0], atol=1e-5)


def test_every_setting_of_the_folder_has_the_references_effect(tmp_path):
    shutil.copytree(published.embedder(), tmp_path, symlinks=True, dirs_exist_ok=True)
    cases.make_unusual(tmp_path)
    batching = {"buckets": [1, 4], "lengths": {"buckets": [16, 32]}}
    spec = {"runtime": {"task": "Embedding"}, "accelerator": {"type": "simulated-npu"}}

    with serving(tmp_path, spec | {"batching": batching}) as server:
        got = vectors(client_of(server).embeddings.create(model="m", input=cases.TEXTS))

    np.testing.assert_allclose(got[:, :: cases.UNUSUAL_STEP], REFERENCE["unusual"], atol=1e-4)


def test_a_reranker_gives_the_cross_encoders_scores(tmp_path):
    with serving(published.reranker(tmp_path), {"runtime": {"task": "Rerank"}}) as server:

        def rerank(**body):
            return requests.post(f"{server.url}/v1/rerank", json=body, timeout=120).json()[
                "results"
            ]

        results = rerank(model="m", query=cases.QUERY, documents=cases.DOCUMENTS)
        as_objects = [{"text": each} for each in cases.DOCUMENTS]
        best = rerank(query=cases.LONG_QUERY, documents=as_objects, top_n=3, return_documents=False)

    def ranked(scores):
        order = sorted(enumerate(scores), key=lambda each: -each[1])
        return [{"index": i, "relevance_score": pytest.approx(s, abs=1e-3)} for i, s in order]

    assert results == [
        each | {"document": {"text": cases.DOCUMENTS[each["index"]]}}
        for each in ranked(REFERENCE["scores"][0])
    ]
    assert best == ranked(REFERENCE["scores"][1])[:3]
