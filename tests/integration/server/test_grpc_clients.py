"""grpcurl, which knows the service only by reflection, and grpcio's retry policy."""

import base64
import json
import re
import subprocess

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from hack.tools import tool
from tests.support.doubler import KEY, LOCKED, doubler
from tests.support.server import wait_for

SERVICE = "inference.GRPCInferenceService"
WITH_KEY = ("-H", f"authorization: Bearer {KEY}")
TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 2], "contents": {"fp32_contents": [1, 2.5]}}
POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.3s",
    "maxBackoff": "30s",
    "backoffMultiplier": 4,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
RETRYING = [
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": POLICY}]})),
    # grpcio keeps no larger request than this for another attempt.
    ("grpc.per_rpc_retry_buffer_size", 4 << 20),
]
ROWS = pytest.mark.parametrize(
    "row", [np.arange(size, dtype=np.float32) for size in (4, 400_000)], ids=["16B", "1.6MB"]
)


@pytest.fixture(scope="module", params=[False, True], ids=["open", "locked"])
def grpcurl(request):
    with doubler(env=LOCKED if request.param else None) as server:

        def run(*words, data=None, key=request.param):
            options = [*(WITH_KEY if key else ()), *(("-d", json.dumps(data)) if data else ())]
            command = [tool("grpcurl"), "-plaintext", *options, server.grpc, *words]
            return subprocess.run(command, capture_output=True, text=True, timeout=60)

        yield run


def test_grpcurl_lists_and_describes_every_service(grpcurl):
    services = grpcurl("list").stdout.split()

    assert {SERVICE, "grpc.health.v1.Health"} <= set(services)
    assert f"{SERVICE}.ModelInfer" in grpcurl("list", SERVICE).stdout.split()
    assert grpcurl("describe").stdout.count(" is a service:") == len(services)
    assert "string model_name = 1;" in grpcurl("describe", "inference.ModelInferRequest").stdout
    assert "Symbol not found" in grpcurl("describe", "inference.Nothing").stderr


def test_grpcurl_infers_and_shows_an_error(grpcurl):
    def infer(name):
        return grpcurl(f"{SERVICE}/ModelInfer", data={"model_name": name, "inputs": [TENSOR]})

    (raw,) = json.loads(infer("m").stdout)["raw_output_contents"]
    assert np.frombuffer(base64.b64decode(raw), np.float32).tolist() == [2, 5]
    assert "Code: NotFound" in infer("other").stderr


def test_grpcurl_checks_health(grpcurl):
    assert json.loads(grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}


@pytest.mark.parametrize("grpcurl", [True], ids=["locked"], indirect=True)
def test_grpcurl_is_told_that_reflection_needs_the_key(grpcurl):
    assert "send a valid API key" in grpcurl("list", key=False).stderr


def start_call(channel, row, request_id):
    request = service_pb2.ModelInferRequest(model_name="m", raw_input_contents=[row.tobytes()])
    request.inputs.add(name="x", datatype="FP32", shape=[1, row.size])
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    return stub.ModelInfer.future(request, metadata=[("x-request-id", request_id)])


def wait_for_a_refusal(server, request_id):
    wait_for(lambda: re.search(rf"\[{request_id}\] \w+ status=503", server.log()))


@ROWS
def test_a_retry_policy_outlasts_a_load(row):
    with doubler(loading=True) as server, grpc.insecure_channel(server.grpc, RETRYING) as channel:
        call = start_call(channel, row, "patient")
        wait_for_a_refusal(server, "patient")
        server.finish_loading()

        assert call.result().raw_output_contents == [(row * 2).tobytes()]
        assert dict(call.initial_metadata())["x-request-id"] == "patient"


@ROWS
def test_a_retry_policy_outlasts_a_full_queue(row):
    with (
        doubler(maxBatchSize=1, maxQueueSize=1) as server,
        grpc.insecure_channel(server.grpc) as plain,
        grpc.insecure_channel(server.grpc, RETRYING) as retrying,
    ):
        server.gate.with_name("predicting").unlink(missing_ok=True)
        server.gate.touch()
        accepted = [start_call(plain, row, "running")]
        wait_for(server.gate.with_name("predicting").exists)
        accepted.append(start_call(plain, row, "waiting"))
        wait_for(lambda: server.metric("npuserve_queue_depth") == 1)
        refused = start_call(plain, row, "hasty")
        assert refused.code() == grpc.StatusCode.UNAVAILABLE
        assert dict(refused.trailing_metadata())["x-request-id"] == "hasty"

        accepted.append(start_call(retrying, row, "patient"))
        wait_for_a_refusal(server, "patient")
        server.gate.unlink()

        for call in accepted:
            assert call.result().raw_output_contents == [(row * 2).tobytes()]
