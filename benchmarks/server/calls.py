"""How a request is encoded for each server, and how its answer is read."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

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


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    read: Callable[[bytes], object]
    headers: dict[str, str] = field(default_factory=dict)
    is_grpc: bool = False

    def send(self) -> bytes:
        if self.is_grpc:
            with grpc.insecure_channel(GRPC_ADDRESS) as channel:
                method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(self.path)
                return method(self.body, timeout=120)
        headers = self.headers | {"Accept-Encoding": "identity"}
        url = f"http://{HTTP_ADDRESS}{self.path}"
        response = requests.post(url, data=self.body, headers=headers, timeout=120)
        response.raise_for_status()
        return response.content


CallBuilder = Callable[[Workload, Floats], Call]


def open_inference(workload: Workload, sample: Floats) -> Call:
    tensor = {"name": "x", "datatype": "FP32", "shape": list(sample.shape)}
    if workload.encoding == "grpc":
        message = service_pb2.ModelInferRequest(
            model_name="m", inputs=[tensor], raw_input_contents=[sample.tobytes()]
        )
        path = "/inference.GRPCInferenceService/ModelInfer"
        return Call(path, message.SerializeToString(), _read_grpc, is_grpc=True)
    if workload.encoding == "json":
        body = json.dumps({"inputs": [tensor | {"data": sample.ravel().tolist()}]}).encode()
        return Call(
            _INFER_PATH, body, lambda reply: json.loads(reply)["outputs"][0]["data"], JSON_HEADERS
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
        _BINARY_HEADERS | {"Inference-Header-Content-Length": str(len(header))},
    )


def plain_http(json_path: str, binary_path: str) -> CallBuilder:
    """For servers without the Open Inference Protocol: `{"x": rows}`, or the tensor's bytes."""

    def call(workload: Workload, sample: Floats) -> Call:
        if workload.encoding == "json":
            return Call(
                json_path, json.dumps({"x": sample.tolist()}).encode(), json.loads, JSON_HEADERS
            )
        return Call(
            binary_path, sample.tobytes(), lambda raw: np.frombuffer(raw, "f"), _BINARY_HEADERS
        )

    return call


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
