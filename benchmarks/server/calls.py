"""How a request is encoded for each server, and how its answer is read."""

import json
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import grpc
import numpy as np
import requests
from tritonclient.grpc import service_pb2

from benchmarks.server.workloads import Floats, Workload
from hack.common import HackError

HTTP_ADDRESS, GRPC_ADDRESS = "127.0.0.1:8000", "127.0.0.1:8001"
_INFER_PATH = "/v2/models/m/infer"
JSON_HEADERS = {"Content-Type": "application/json"}
_BINARY_HEADERS = {"Content-Type": "application/octet-stream"}
_GRPC_HEADERS = {"content-type": "application/grpc", "te": "trailers"}
_REQUESTS_HEADERS = {name: str(value) for name, value in requests.utils.default_headers().items()}
# Read from the wire, since grpcio does not expose its defaults.
_GRPCIO_HEADERS = {
    "grpc-accept-encoding": "identity, deflate, gzip",
    "user-agent": "grpc-python/1.86.1 grpc-c/59.0.0 (linux; chttp2)",
}


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    read: Callable[[bytes], object]
    headers: dict[str, str] = field(default_factory=dict)
    is_grpc: bool = False
    needs_request_id: bool = False

    def send(self) -> bytes:
        """Returns the answer, decompressed."""
        if self.is_grpc:
            with grpc.insecure_channel(GRPC_ADDRESS) as channel:
                method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(self.path)
                answer, call = method.with_call(self.body, timeout=120)
            if self.needs_request_id:
                require_request_id([name for name, _ in call.initial_metadata()])
            return answer
        headers = {"Accept-Encoding": "identity"} | self.headers
        url = f"http://{HTTP_ADDRESS}{self.path}"
        response = requests.post(url, data=self.body, headers=headers, timeout=120)
        response.raise_for_status()
        if self.needs_request_id:
            require_request_id(response.headers)
        return response.content


CallBuilder = Callable[[Workload, Floats], Call]


def open_inference(workload: Workload, sample: Floats) -> Call:
    tensor = {"name": "x", "datatype": "FP32", "shape": list(sample.shape)}
    headers = _headers(workload)
    if workload.encoding == "grpc":
        message = service_pb2.ModelInferRequest(
            model_name="m", inputs=[tensor], raw_input_contents=[sample.tobytes()]
        )
        path = "/inference.GRPCInferenceService/ModelInfer"
        return Call(path, message.SerializeToString(), _read_grpc, headers, is_grpc=True)
    if workload.encoding == "json":
        body = json.dumps({"inputs": [tensor | {"data": sample.ravel().tolist()}]}).encode()
        return Call(
            _INFER_PATH, body, lambda reply: json.loads(reply)["outputs"][0]["data"], headers
        )
    header = json.dumps(
        {
            "inputs": [tensor | {"parameters": {"binary_data_size": sample.nbytes}}],
            "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
        }
    ).encode()
    return Call(
        _INFER_PATH,
        header + sample.tobytes(),
        lambda reply: np.frombuffer(reply[-4 * workload.output_width :], np.float32),
        headers | {"Inference-Header-Content-Length": str(len(header))},
    )


def open_inference_with_id(workload: Workload, sample: Floats) -> Call:
    return replace(open_inference(workload, sample), needs_request_id=True)


def require_request_id(headers: Container[str]) -> None:
    """npuserve's figures are to include the cost of making one."""
    if "x-request-id" not in headers:
        raise HackError("an answer has no X-Request-Id")


def plain_http(json_path: str, binary_path: str) -> CallBuilder:
    """For servers without the Open Inference Protocol: `{"x": rows}`, or the tensor's bytes."""

    def call(workload: Workload, sample: Floats) -> Call:
        headers = _headers(workload)
        if workload.encoding == "json":
            return Call(json_path, json.dumps({"x": sample.tolist()}).encode(), json.loads, headers)
        return Call(binary_path, sample.tobytes(), lambda raw: np.frombuffer(raw, "f"), headers)

    return call


def _headers(workload: Workload) -> dict[str, str]:
    needed, added_by_client = {
        "json": (JSON_HEADERS, _REQUESTS_HEADERS),
        "binary": (_BINARY_HEADERS, _REQUESTS_HEADERS),
        "grpc": (_GRPC_HEADERS, _GRPCIO_HEADERS),
    }[workload.encoding]
    return added_by_client | needed if workload.client_headers else needed


def _read_grpc(reply: bytes) -> object:
    message = service_pb2.ModelInferResponse.FromString(reply)
    if message.raw_output_contents:
        return np.frombuffer(message.raw_output_contents[0], np.float32)
    return list(message.outputs[0].contents.fp32_contents)


def check_answer(build_call: CallBuilder, workload: Workload, seed: int) -> None:
    sample = workload.sample(seed)
    call = build_call(workload, sample)
    answer = np.ravel(np.array(call.read(call.send())))
    if not np.array_equal(answer, workload.expected(sample).ravel()):
        raise HackError(f"a wrong answer in the workload {workload.name}: {answer}")


def check_answers(build_call: CallBuilder, workload: Workload) -> None:
    """Different inputs at once, so that rows given to the wrong caller show."""
    with ThreadPoolExecutor(workload.concurrency) as pool:
        seeds = range(max(8, workload.concurrency))
        list(pool.map(lambda seed: check_answer(build_call, workload, seed), seeds))
