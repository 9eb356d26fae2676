"""Unmodified tritonclient programs against a model repository."""

import asyncio
import queue

import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from npuserve_runtime.backends.datatypes import DTYPES
from tests.support import tiny_models
from tests.support.server import serving

CONFIG = """
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] label_filename: "labels.txt" }
    version_policy { all {} }
    dynamic_batching { max_queue_delay_microseconds: 100 }
"""
X = np.array([[1, 4, 2, 3], [8, 7, 6, 5]], np.float32)
# A handler, because ONNX Runtime takes neither BF16 nor bytes that are not text from NumPy.
ECHO = """
from npuserve_runtime import Handler, Tensor

class Echo(Handler):
    inputs = [Tensor(f"in_{{name}}", name, [-1]) for name in {datatypes}]
    outputs = [Tensor(f"out_{{name}}", name, [-1]) for name in {datatypes}]

    def predict(self, inputs):
        return {{name.replace("in_", "out_"): array for name, array in inputs.items()}}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    tiny_models.add_sub(repository / "simple/1/model.onnx")
    tiny_models.identity(repository / "echo/1/model.onnx")
    tiny_models.affine(repository / "counted/1/model.onnx")
    tiny_models.affine(repository / "affine/2/model.onnx", scale=2)
    tiny_models.affine(repository / "affine/10/model.onnx", scale=10)
    (repository / "affine/config.pbtxt").write_text(CONFIG)
    (repository / "affine/labels.txt").write_text("a\nb\nc\nd\n")
    (repository / "counted/config.pbtxt").write_text("max_batch_size: 8")
    with serving(repository) as server:
        yield server


@pytest.fixture(scope="module")
def echo_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    (folder / "handler.py").write_text(ECHO.format(datatypes=list(DTYPES)))
    with serving(folder, {"runtime": {"handler": "handler:Echo"}}) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def api(protocol):
    return getattr(tritonclient, protocol)


@pytest.fixture
def client(api, protocol, server):
    with api.InferenceServerClient(getattr(server, protocol)) as client:
        yield client


def tensor(api, array=X, name="x", datatype="FP32"):
    return api.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array)


def described(client, method, *arguments):
    options = {"as_json": True} if "grpc" in type(client).__module__ else {}
    return getattr(client, method)(*arguments, **options)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("affine", "2")
    assert "binary_tensor_data" in described(client, "get_server_metadata")["extensions"]
    metadata = described(client, "get_model_metadata", "affine")
    assert metadata["versions"] == ["2", "10"]
    assert [int(size) for size in metadata["inputs"][0]["shape"]] == [-1, 4]


def test_the_highest_version_answers_unless_one_is_named(api, client):
    np.testing.assert_array_equal(client.infer("affine", [tensor(api)]).as_numpy("y"), X * 10 + 1)
    named = client.infer("affine", [tensor(api)], model_version="2", priority=1, timeout=10**8)
    np.testing.assert_array_equal(named.as_numpy("y"), X * 2 + 1)


def test_only_the_outputs_asked_for_come_back(api, client):
    a, b = np.arange(32, dtype=np.int32).reshape(2, 1, 16)
    inputs = [tensor(api, b, "INPUT1", "INT32"), tensor(api, a, "INPUT0", "INT32")]
    result = client.infer("simple", inputs, outputs=[api.InferRequestedOutput("OUTPUT1")])
    np.testing.assert_array_equal(result.as_numpy("OUTPUT1"), a - b)
    assert result.as_numpy("OUTPUT0") is None


def test_every_datatype(api, protocol, echo_server):
    arrays = {name: np.array([[1, 0, 1]], triton_to_np_dtype(name)) for name in DTYPES}
    arrays["BYTES"] = np.array([[b"\xff\0", b""]], object)
    inputs = [tensor(api, array, f"in_{name}", name) for name, array in arrays.items()]
    with api.InferenceServerClient(getattr(echo_server, protocol)) as client:
        result = client.infer("m", inputs)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"out_{name}"), array, strict=True)


def test_a_large_tensor(api, client):
    large = np.random.default_rng(0).random((1, 3_000_000), np.float32)
    np.testing.assert_array_equal(client.infer("echo", [tensor(api, large)]).as_numpy("y"), large)


def test_classification(api, client):
    requested = api.InferRequestedOutput("y", class_count=2)
    result = client.infer("affine", [tensor(api)], outputs=[requested])
    assert result.as_numpy("y")[0].tolist() == [b"41.000000:1:b", b"31.000000:3:d"]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(api, protocol, client, algorithm):
    options = {"compression_algorithm": algorithm}
    if protocol == "http":
        options = {f"{way}_compression_algorithm": algorithm for way in ("request", "response")}
    ones = np.ones((1, 50_000), np.float32)
    result = client.infer("echo", [tensor(api, ones)], **options)
    np.testing.assert_array_equal(result.as_numpy("y"), ones)


def test_configuration(protocol, client):
    config = described(client, "get_model_config", "affine")
    config = config["config"] if protocol == "grpc" else config
    assert config["max_batch_size"] == 8
    assert config["input"][0]["data_type"] == "TYPE_FP32"
    if protocol == "http":
        assert config["input"][0]["dims"] == [4]
        assert config["input"][0]["optional"] is False
        assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 100


def test_statistics_count_rows_batches_and_requests(api, client):
    def counts():
        (stats,) = described(client, "get_inference_statistics", "counted")["model_stats"]
        durations = stats["inference_stats"]
        numbers = [stats.get("inference_count", 0), stats.get("execution_count", 0)]
        numbers += [durations[name].get("count", 0) for name in ("success", "queue", "fail")]
        return np.array(numbers, int)

    before = counts()
    for _ in range(3):
        client.infer("counted", [tensor(api)])
    assert (counts() - before).tolist() == [6, 3, 3, 3, 0]
    assert len(described(client, "get_inference_statistics")["model_stats"]) == 5
    assert len(described(client, "get_inference_statistics", "affine", "2")["model_stats"]) == 1


def test_the_repository_is_listed_but_cannot_be_changed(protocol, client):
    index = described(client, "get_model_repository_index")
    index = index["models"] if protocol == "grpc" else index
    assert {"name": "affine", "version": "10", "state": "READY"} in index
    with pytest.raises(InferenceServerException, match="explicit model load / unload"):
        client.unload_model("affine")


@pytest.mark.parametrize(
    ("model", "version", "name", "statuses", "words"),
    [
        ("nobody", "", "x", ("404", "StatusCode.NOT_FOUND"), "Request for unknown model"),
        ("affine", "3", "x", ("404", "StatusCode.NOT_FOUND"), "its versions are 2, 10"),
        ("affine", "", "é%", ("400", "StatusCode.INVALID_ARGUMENT"), "input '\\xe9%'"),
    ],
)
def test_errors_have_tritons_statuses(api, client, model, version, name, statuses, words):
    with pytest.raises(InferenceServerException) as caught:
        client.infer(model, [tensor(api, name=name)], model_version=version)
    assert caught.value.status() in statuses
    assert words in caught.value.message()


def test_an_extension_that_is_missing_says_so(client):
    with pytest.raises(InferenceServerException) as caught:
        client.get_system_shared_memory_status()
    assert caught.value.status() in ("501", "StatusCode.UNIMPLEMENTED")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v2/models/affine/infer", 405),
        ("POST", "/v2", 405),
        ("GET", "/v3", 404),
        ("POST", "/", 404),
    ],
)
def test_wrong_routes(server, method, path, status):
    response = requests.request(method, server.url + path)
    assert response.status_code == status
    assert response.json()["error"]


def test_the_standard_grpc_health_service(server):
    with grpc.insecure_channel(server.grpc) as channel:
        serving_status = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving_status


def test_asyncio_clients(api, protocol, server):
    async def run():
        async with api.aio.InferenceServerClient(getattr(server, protocol)) as client:
            calls = [client.infer("affine", [tensor(api, X + index)]) for index in range(300)]
            return await asyncio.gather(*calls)

    for index, result in enumerate(asyncio.run(run())):
        np.testing.assert_array_equal(result.as_numpy("y"), (X + index) * 10 + 1)


def test_asynchronous_http_requests(server):
    api = tritonclient.http
    with api.InferenceServerClient(server.http, concurrency=4) as client:
        pending = [client.async_infer("affine", [tensor(api, X + index)]) for index in range(8)]
        for index, request in enumerate(pending):
            np.testing.assert_array_equal(request.get_result().as_numpy("y"), (X + index) * 10 + 1)


def test_a_stream_answers_in_order_and_outlives_an_error(server):
    api, replies = tritonclient.grpc, queue.Queue()
    large = np.ones((1, 100_000), np.float32)
    with api.InferenceServerClient(server.grpc) as client:
        client.start_stream(
            lambda result, error: replies.put(error or result), compression_algorithm="gzip"
        )
        client.async_stream_infer("echo", [tensor(api, large)])
        client.async_stream_infer("nobody", [tensor(api)])
        for index in range(50):
            client.async_stream_infer("affine", [tensor(api, X + index)], request_id=str(index))
        client.stop_stream()
    np.testing.assert_array_equal(replies.get_nowait().as_numpy("y"), large)
    assert "unknown model" in replies.get_nowait().message()
    for index in range(50):
        result = replies.get_nowait()
        assert result.get_response().id == str(index)
        assert result.get_response().parameters["triton_final_response"].bool_param
        np.testing.assert_array_equal(result.as_numpy("y"), (X + index) * 10 + 1)
    assert replies.empty()


def test_a_long_stream_of_large_tensors(server):
    api, answered = tritonclient.grpc, []
    rows = np.random.default_rng(0).random((1, 150_000), np.float32)
    with api.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: answered.append(error or result.as_numpy("y")))
        for _ in range(30):
            client.async_stream_infer("echo", [tensor(api, rows)])
        client.stop_stream()
    np.testing.assert_array_equal(answered, [rows] * 30)


def test_a_stream_can_ask_for_errors_as_its_status(server):
    api, replies = tritonclient.grpc, queue.Queue()
    with api.InferenceServerClient(server.grpc) as client:
        headers = {"triton_grpc_error": "true"}
        client.start_stream(lambda result, error: replies.put(error), headers=headers)
        client.async_stream_infer("nobody", [tensor(api)])
        assert replies.get(timeout=60).status() == "StatusCode.NOT_FOUND"
