"""From an artifact's files and a manifest to an engine's pod, or to a refusal."""

import json

import pytest

from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve_runtime.artifacts.contents import read_contents
from npuserve_runtime.contract.failure import Failure
from tests.support.manifests import inference_model, revision_of

VLLM = {"name": "vllm", "image": "vendor/vllm:1"}
LLAMA = {"name": "llama-cpp"}
CUSTOM = {"name": "custom", "api": "OpenAI", "image": "vendor/server:1"}
GGUF = b"GGUF\x03"
HUB = {"config.json": b"{}"}
RBLN = {
    "batch_size": 8,
    "max_seq_len": 4096,
    "_compile_cfgs": [{"compiled_model_name": "prefill", "npu": "RBLN-CA22", "num_devices": 4}],
}


def compiled(config=RBLN):
    return HUB | {"rbln_config.json": json.dumps(config).encode()}


@pytest.fixture
def render(tmp_path_factory):
    def workloads(files, classes=None, **spec):
        folder = tmp_path_factory.mktemp("artifact")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return revision_of(inference_model(**spec), classes, read_contents(folder)).workloads

    return workloads


def containers(workload):
    spec = workload.template["spec"]
    return {each["name"]: each for each in spec["initContainers"] + spec["containers"]}


def env_of(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def test_vllm_is_on_loopback_and_only_the_sidecar_has_the_key(render):
    [workload] = render(
        {"top/config.json": b"{}"},
        runtime=VLLM | {"args": ["--chat-template", "$(HOME)"]},
        llm={"maxModelLen": 2048, "maxSequences": 8},
        expose={"apiKeySecretRef": {"name": "keys", "key": "k"}},
        rollout={"drainTimeout": "10m"},
    )
    server, sidecar = (containers(workload)[name] for name in ("server", "sidecar"))
    assert server["command"] + server["args"] == [
        *("vllm", "serve", "/mnt/model/top", "--chat-template", "$$(HOME)"),
        *("--host=127.0.0.1", "--port=8003", "--served-model-name=m"),
        *("--max-model-len=2048", "--max-num-seqs=8", "--enable-prompt-tokens-details"),
    ]
    assert ["NPUSERVE_API_KEY" in env_of(each) for each in (server, sidecar)] == [False, True]
    assert {"--max-sequences=8", "--drain-seconds=600.0"} <= set(sidecar["args"])
    assert workload.template["spec"]["terminationGracePeriodSeconds"] > 605


@pytest.mark.parametrize(
    ("kind", "args", "passed"),
    [
        ("intel-gaudi", None, True),
        ("vendor.com/npu", None, True),
        ("aws-neuroncore", None, True),
        ("intel-gaudi", ["-pp", "2"], False),
        ("aws-neuron", None, False),
        ("rbln-npu", None, False),
    ],
)
def test_the_card_count_is_vllms_parallel_size_where_it_means_that(render, kind, args, passed):
    [workload] = render(HUB, runtime=VLLM | {"args": args}, accelerator={"type": kind, "count": 2})
    assert ("--tensor-parallel-size=2" in containers(workload)["server"]["args"]) == passed


def test_a_class_gives_its_scheduler_flags_and_variables(render):
    cached = VLLM | {"compileCache": {"claimName": "compiled"}}
    [spyre] = render(HUB, runtime=cached, accelerator={"type": "ibm-spyre"})
    assert spyre.template["spec"]["schedulerName"] == "aiu-scheduler"
    assert (
        env_of(containers(spyre)["server"])["TORCH_SENDNN_CACHE_DIR"] == "/mnt/compile-cache/sendnn"
    )

    settings = {"args": ["--first"], "env": {"A": "class", "B": "class"}}
    classes = {"ours": AcceleratorClassSpec.from_json({"engines": {"vllm": settings}})}
    own = {"env": [{"name": "B", "value": "pod"}]}
    [workload] = render(
        HUB, classes, runtime=VLLM | {"args": ["--second"]}, accelerator={"type": "ours"}, pod=own
    )
    server = containers(workload)["server"]
    assert server["args"][1:3] == ["--first", "--second"]
    assert (env_of(server)["A"], env_of(server)["B"]) == ("class", "pod")
    assert "VLLM_CACHE_ROOT" not in env_of(server)


@pytest.mark.parametrize(
    "config",
    [
        RBLN,
        {"batch_size": 8, "max_seq_len": 4096, "tensor_parallel_size": 4},
        {"batch_size": 1, "num_devices": 1, "language_model": RBLN},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_compiled_limits_become_the_engines_and_the_queues(render, config, encoding):
    files = HUB | {"rbln_config.json": json.dumps(config, indent=1).encode(encoding)}
    [workload] = render(files, runtime=VLLM, accelerator={"type": "rbln-npu", "count": 4})
    args = containers(workload)["server"]["args"]
    assert {"--max-model-len=4096", "--max-num-seqs=8"} <= set(args)
    assert workload.max_sequences == 8


FOUR = {"type": "rbln-npu", "count": 4}


@pytest.mark.parametrize(
    ("files", "spec", "message"),
    [
        (compiled(), {"accelerator": {"type": "rbln-npu"}}, "for 4 cards, not 1. Set spec.acc"),
        (compiled(), {"accelerator": FOUR | {"count": 8}}, "for 4 cards, not 8"),
        (compiled(), {"accelerator": FOUR | {"product": "RBLN-CR13"}}, "compiled for RBLN-CA22"),
        (compiled(), {"accelerator": FOUR | {"type": "intel-gaudi"}}, "for the rbln SDK"),
        (compiled(), {"llm": {"maxModelLen": 8192}}, "fixes llm.maxModelLen at 4096, not 8192"),
        (compiled(), {"llm": {"maxSequences": 4}}, "fixes llm.maxSequences at 8"),
        (compiled(), {"runtime": VLLM | {"args": ["-tp=4"]}}, "runtime.args -tp. The artifact's"),
        (
            compiled(),
            {"fallbacks": [{"accelerator": {"type": "cpu"}, "runtime": VLLM}]},
            r"runtime of spec.fallbacks\[0\] cannot serve",
        ),
        (compiled([]), {}, "rbln_config.json is not laid out"),
        (compiled({"batch_size": "8"}), {}, "impossible value '8'"),
        (HUB | {"rbln_config.json": b"{"}, {}, "rbln_config.json is not JSON"),
        ({"m.gguf": GGUF}, {}, "set runtime.name to llama-cpp"),
        ({"m.onnx": b""}, {}, "it has no config.json"),
    ],
)
def test_what_the_artifact_rules_out(render, files, spec, message):
    with pytest.raises(Failure, match=message):
        render(files, **{"runtime": VLLM, "accelerator": FOUR} | spec)


def test_llama_cpp_gets_the_first_part_its_projector_and_a_context_for_each_sequence(render):
    names = ["q/m-00001-of-00002.gguf", "q/m-00002-of-00002.gguf", "mmproj-f16.gguf"]
    files = dict.fromkeys(names, GGUF) | {"q/._m.gguf": b"left by macOS"}
    [workload] = render(files, runtime=LLAMA, llm={"maxModelLen": 1000, "maxSequences": 3})
    server = containers(workload)["server"]
    flags = dict(zip(server["args"][::2], server["args"][1::2], strict=False))
    assert "command" not in server
    assert "--needs-streams" in containers(workload)["sidecar"]["args"]
    assert (flags["--model"], flags["--mmproj"]) == (
        f"/mnt/model/{names[0]}",
        f"/mnt/model/{names[2]}",
    )
    assert (flags["--parallel"], flags["--ctx-size"]) == ("3", "3000")


def test_llama_cpp_is_told_its_containers_limits(render):
    pod = {"resources": {"limits": {"cpu": "2500m", "memory": "4Gi"}}}
    [workload] = render({"m.gguf": GGUF}, runtime=LLAMA, pod=pod)
    env = env_of(containers(workload)["server"])
    assert (env["LLAMA_ARG_THREADS"], env["LLAMA_ARG_CACHE_RAM"]) == ("3", "512")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"q4.gguf": GGUF, "q8.gguf": GGUF},
            "q4.gguf and q8.gguf. Choose one with artifact.include",
        ),
        (
            {"m-00001-of-00003.gguf": GGUF, "m-00003-of-00003.gguf": GGUF},
            "00002-of-00003.gguf is mis",
        ),
        ({"m.gguf": b"version https://git-lfs"}, "may be a Git LFS pointer"),
        (HUB, "it has no .gguf model"),
        ({f"{'é' * 100}/{'é' * 100}{n}.gguf": GGUF for n in range(4)}, "too long"),
    ],
)
def test_llama_cpp_never_guesses_the_model(render, files, message):
    with pytest.raises(Failure, match=message):
        render(files, runtime=LLAMA)


def test_a_custom_server_keeps_its_port_and_its_paths(render):
    [workload] = render({}, runtime=CUSTOM | {"apiPath": "/v3"})
    server, sidecar = (containers(workload)[name] for name in ("server", "sidecar"))
    assert (env_of(server)["NPUSERVE_HOST"], env_of(server)["NPUSERVE_PORT"]) == (
        "127.0.0.1",
        "8000",
    )
    assert {"name": "http", "containerPort": 8003} in server["ports"]
    expected = {
        "--engine-port=8000",
        "--http-port=8003",
        "--health-path=/v3/models",
        "--api-path=/v3",
    }
    assert expected <= set(sidecar["args"])


def test_a_fallback_may_run_another_engine_with_other_limits(render):
    fallback = {"accelerator": {"type": "cpu"}, "runtime": LLAMA, "llm": {"maxSequences": 2}}
    preferred, other = render(
        HUB | {"m.gguf": GGUF},
        runtime=VLLM | {"args": ["--only-for-vllm"]},
        llm={"maxModelLen": 512, "maxSequences": 16},
        fallbacks=[fallback],
    )
    args = containers(other)["server"]["args"]
    assert (preferred.max_sequences, other.max_sequences) == (16, 2)
    assert ("1024" in args, "--only-for-vllm" in args) == (True, False)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"batching": {"buckets": [1]}}, "spec.batching.buckets. It is for tensors"),
        ({"inputs": [{"name": "x", "datatype": "FP32", "dims": [1]}]}, "spec.inputs"),
        ({"runtime": VLLM | {"handler": "a:B"}}, "spec.runtime.handler"),
        ({"runtime": VLLM | {"args": ["--api_key=secret"]}}, "args --api-key. Set spec.expose"),
        ({"runtime": VLLM | {"args": ["--host 0.0.0.0"]}}, "args --host"),
        ({"runtime": LLAMA | {"args": ["-c", "9"]}}, "Set llm.maxModelLen"),
        ({"runtime": LLAMA | {"compileCache": {"claimName": "c"}}}, "compiles nothing"),
        ({"runtime": CUSTOM | {"ports": {"grpc": 9}}}, "spec.runtime.ports.grpc"),
        ({"runtime": VLLM | {"args": ["--lora-modules", "a=b"]}}, "not supported"),
        ({"autoscaling": {"maxReplicas": 2, "metrics": {"inFlight": "a"}}}, "autoscaling.metrics"),
        ({"runtime": {"name": "vllm"}}, "needs the vendor's image"),
        ({"runtime": LLAMA, "accelerator": {"type": "ascend-910"}}, "needs the vendor's image"),
        ({"runtime": {}, "llm": {"startupTime": "1m"}}, "spec.llm. It is for a language model"),
        ({"runtime": {}, "rollout": {"drainTimeout": "1m"}}, "spec.rollout.drainTimeout"),
        ({"runtime": {"api": "OpenAI"}}, "spec.runtime.api. It is for the custom runtime"),
        (
            {"fallbacks": [{"accelerator": {"type": "cpu"}, "runtime": {"name": "builtin"}}]},
            "all or none run a language model",
        ),
        ({"runtime": LLAMA, "pool": {"name": "p"}}, "A pool runs the builtin runtime"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(render, spec, message):
    with pytest.raises(Failure, match=message):
        render(HUB | {"m.gguf": GGUF}, **{"runtime": VLLM} | spec)
