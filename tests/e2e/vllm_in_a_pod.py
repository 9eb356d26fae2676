"""`make test-vllm`: real vLLM on the CPU, whose image is large and which takes minutes to start."""

import socket
from pathlib import Path

import openai
import pytest
import requests
from huggingface_hub import hf_hub_download

from hack.cluster.lifecycle import load
from hack.cluster.provider import choose_provider
from hack.common import CACHE, ROOT, host_network
from hack.images.recipe import Recipe
from tests.support.frameworks import metric_sum

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
KEY = "sesame"
EAGER_MODE = {
    "SENDNN_INFERENCE_DYNAMO_BACKEND": "eager",
    "SENDNN_INFERENCE_SIMPLE_COMPILE_BACKEND": "eager",
    "SENDNN_INFERENCE_UPDATE_THREAD_CONFIG": "0",
    "OMP_NUM_THREADS": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "12355",
}
# Longer than two of the plugin's chunks of 128 tokens, since it reuses only whole ones.
PREAMBLE = "You answer questions on geography in one short sentence. " * 30
QUESTION = {"role": "user", "content": "What is the capital of France?"}
# Longer than the pause before a pod's containers get their signal.
LONG_ANSWER = 150


def published_folder():
    with host_network():
        paths = [hf_hub_download(REPOSITORY, n, cache_dir=CACHE / "huggingface") for n in FILES]
    return {path.name: path.read_bytes() for path in map(Path, paths)}


def deploy(namespace):
    base = choose_provider().builder.base_arguments()
    dockerfile = ROOT / "tests/support/vllm/Dockerfile"
    image = load(Recipe("npuserve/vllm-on-cpu", dockerfile, arguments=base))
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "callers"}}
    namespace.apply(secret | {"stringData": {"key": KEY}})
    namespace.apply_model(
        "smol",
        namespace.upload(published_folder()),
        runtime={"name": "vllm", "image": image, "args": ["--max-num-batched-tokens", "128"]},
        llm={"maxModelLen": 1024, "maxSequences": 2},
        pod={"env": [{"name": name, "value": value} for name, value in EAGER_MODE.items()]},
        expose={"apiKeySecretRef": {"name": "callers", "key": "key"}},
    )
    return namespace.wait_ready("smol", timeout=900)


def ask(client, *messages, **options):
    usage = {"include_usage": True}
    return client.chat.completions.create(
        model="smol", messages=messages, temperature=0, stream=True, stream_options=usage, **options
    )


def whole(stream):
    """The text and the usage. The client raises an error event, but takes a cut for the end."""
    chunks = list(stream)
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert choices[-1].finish_reason in ("stop", "length")
    return "".join(choice.delta.content or "" for choice in choices), chunks[-1].usage


def engine_port(pod):
    words = (word for each in pod["spec"]["containers"] for word in each.get("args", []))
    [port] = [word.removeprefix("--port=") for word in words if word.startswith("--port=")]
    return int(port)


@pytest.mark.timeout(3000)
def test_vllm_serves_from_our_command_line_and_behind_our_sidecar(namespace):
    url = deploy(namespace)
    [pod] = namespace.pods("smol")
    address = pod["status"]["podIP"]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)

    system = {"role": "system", "content": PREAMBLE}
    text, first = whole(ask(client, system, QUESTION, max_tokens=16))
    _, second = whole(ask(client, system, QUESTION, max_tokens=16))
    assert "Paris" in text
    assert not (first.prompt_tokens_details and first.prompt_tokens_details.cached_tokens)
    assert second.prompt_tokens_details.cached_tokens >= 128

    def metric(name, **labels):
        return metric_sum(requests.get(f"http://{address}:8002/metrics").text, name, **labels)

    namespace.wait_for("both answers to count", lambda: metric("npuserve_requests_total") == 2)
    assert metric("npuserve_requests_total", outcome="success") == 2
    assert metric("npuserve_time_to_first_token_seconds_count") == 2
    assert metric("npuserve_prompt_tokens_total") == first.prompt_tokens + second.prompt_tokens
    generated = first.completion_tokens + second.completion_tokens
    assert metric("npuserve_generated_tokens_total") == generated

    with pytest.raises(openai.BadRequestError, match="1024"):
        ask(client, {"role": "user", "content": PREAMBLE * 4})

    body = {"model": "smol", "messages": [QUESTION], "max_tokens": 1}
    assert requests.post(f"{url}/v1/chat/completions", json=body).status_code == 401
    with_key = {"Authorization": f"Bearer {KEY}"}
    assert requests.post(f"{url}/invocations", json=body, headers=with_key).status_code == 404
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, engine_port(pod)), timeout=30)

    stream = ask(client, QUESTION, max_tokens=LONG_ANSWER, extra_body={"ignore_eos": True})
    next(stream)
    name = pod["metadata"]["name"]
    namespace.kubectl("delete", "pod", name, "--wait=false")
    assert whole(stream)[1].completion_tokens == LONG_ANSWER
    namespace.wait_for("the drained pod to go", lambda: not namespace.get("pod", name))
