"""A text encoder in the batcher, behind the server's limits, and in a pool."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from tests.support.concurrency import at_once
from tests.support.encoders import tiny
from tests.support.pool import running_pool
from tests.support.server import serving, wait_for

PATH, LIMIT = "/v1/embeddings", 2 << 20


def on_card(folder, runtime=None, **batching):
    spec = {
        "accelerator": {"type": "simulated-npu"},
        "runtime": {"task": "Embedding", **(runtime or {})},
        "batching": {"buckets": [1, 4], "lengths": {"buckets": [4, 8]}, **batching},
    }
    return serving(tiny.folder(folder), spec)


def texts_of(count):
    random = np.random.default_rng(count)
    return [" ".join(random.choice(list("abcdef"), random.integers(12))) for _ in range(count)]


def embed(server, texts):
    return requests.post(server.url + PATH, json={"input": texts}, timeout=120)


def assert_right(reply, texts, limit=8):
    assert reply.ok, reply.text
    got = [each["embedding"] for each in reply.json()["data"]]
    np.testing.assert_allclose(got, [tiny.embedding_of(text, limit) for text in texts], atol=1e-5)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with on_card(tmp_path_factory.mktemp("m"), {"maxRequestBytes": LIMIT}, maxQueueSize=1) as it:
        yield it


def test_a_list_is_one_request_however_long_it_is(server):
    texts, before = texts_of(3000), server.metric("npuserve_requests_total")

    reply = embed(server, texts)

    assert_right(reply, texts)
    assert reply.headers["X-Request-Id"]
    wait_for(lambda: server.metric("npuserve_requests_total") == before + 1)
    assert server.metric("npuserve_padded_rows_total") < 30
    assert server.metric("npuserve_queue_depth") == 0


@pytest.mark.parametrize(
    ("body", "status", "saying"),
    [
        ('{"input": []}', 400, "at least one"),
        ('{"input": ["a", null]}', 400, "input[1]"),
        ('{"input": [3, 4]}', 400, "token ids"),
        pytest.param(f'{{"input": [[{"3," * 600_000}4]]}}', 400, "token ids", id="many-ids"),
        ('{"input": "\\ud800"}', 400, "not valid JSON"),
        pytest.param(f'{{"input": ["{"a" * 1_100_000}", "\\ud800"]}}', 400, "JSON", id="surrogate"),
        ('{"input": "a", "dimensions": 5}', 400, "from 1 to 4"),
        ('{"input": "a", "encoding_format": "int8"}', 400, "float or base64"),
        ('{"input": "a", "normalize": false}', 400, "not 'normalize'"),
        pytest.param('{"input": [""' + ',""' * 500_000 + "]}", 400, "Send fewer", id="texts"),
        pytest.param(" " * (LIMIT + 1), 413, "maxRequestBytes", id="bytes"),
    ],
)
def test_a_bad_request_gets_its_cause_in_openais_form(server, body, status, saying):
    reply = requests.post(server.url + PATH, body, timeout=60)

    assert reply.status_code == status
    assert saying in reply.json()["error"]["message"]


def test_the_routes_of_tensors_keep_their_forms(server):
    assert requests.get(f"{server.url}/v1/models").json()["models"] == ["m"]
    assert requests.get(f"{server.url}/v1/models/m").json()["ready"] is True
    for path in "/v1/models/m:predict", "/v2/models/m/infer":
        assert isinstance(requests.post(server.url + path, json={}).json()["error"], str)


def test_texts_of_different_requests_and_lengths_fill_batches_together(tmp_path):
    short, long = "a b", "c d e f a"
    lists = [[short, long, short], [long, short, long], [short, long]]

    # Only a full batch runs.
    with on_card(tmp_path, maxDelay="2m") as server:
        replies = at_once(lambda texts: embed(server, texts), lists)
        assert server.metric("npuserve_batch_size_count") == 2

    for reply, texts in zip(replies, lists, strict=True):
        assert_right(reply, texts)


def test_a_full_queue_refuses_and_a_stop_answers_what_was_accepted(tmp_path):
    texts = ["a", "b c d e f"]
    with on_card(tmp_path, maxDelay="2m", maxQueueSize=1) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(embed, server, texts)
        wait_for(lambda: server.metric("npuserve_queue_depth") == 1)

        refused = embed(server, "a")
        server.process.send_signal(signal.SIGTERM)

        assert (refused.status_code, refused.json()["error"]["type"]) == (503, "server_error")
        assert_right(waiting.result(), texts)
        assert server.process.wait(60) == 0


def test_a_list_that_times_out_leaves_no_row_behind(tmp_path):
    with on_card(tmp_path, maxDelay="2m", timeout="1s") as server:
        late = embed(server, ["a", "b", "c"])
        assert (late.status_code, "timeout" in late.json()["error"]["message"]) == (503, True)

        assert_right(embed(server, ["d"] * 4), ["d"] * 4)
        assert server.metric("npuserve_rows_total") == 4


def test_members_of_a_pool_pass_their_checks_and_answer_after_a_reload():
    texts = texts_of(50)
    vector = {"data": [{"embedding": tiny.embedding_of("a").tolist()}]}
    checks = [{"path": PATH, "request": {"input": "a"}, "expect": vector}]
    with running_pool(capacity={"models": 1}) as pool:
        embedder = tiny.folder(pool.new_artifact({}))
        pool.add("e", embedder, runtime={"task": "Embedding"}, rollout={"checks": checks})
        pool.add(
            "r", tiny.folder(pool.new_artifact({}), output="logits"), runtime={"task": "Rerank"}
        )

        for _ in range(2):
            assert_right(pool.post("e", PATH, json={"model": "e", "input": texts}), texts, None)
            ranked = pool.post("r", "/v1/rerank", json={"query": "a", "documents": ["b c"]}).json()
            logit = tiny.vectors_of("a b c")[:, 0].sum()
            assert ranked["results"][0]["relevance_score"] == pytest.approx(
                1 / (1 + np.exp(-logit))
            )

        assert pool.metric("npuserve_pool_member_loads_total", member="e") == 3
        assert "at least one" in pool.post("e", PATH, json={}).json()["error"]["message"]
