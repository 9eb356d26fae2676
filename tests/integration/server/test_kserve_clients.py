"""KServe's and MLServer's clients, and a load balancer's probes."""

import json
import subprocess

import numpy as np
import pytest
import requests

from hack.common import ROOT
from tests.support.doubler import INFER, LOCKED, doubler
from tests.support.frameworks import python_with
from tests.support.server import wait_for

DOUBLED = [[1, -2.5], [6, 2000]]


def calls(client, *arguments):
    """In a process of its own, since its protos and tritonclient's have the same names."""
    folder = ROOT / "tests/support/clients" / client
    command = [python_with(folder / "requirements.txt"), folder / "calls.py", *arguments]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


@pytest.mark.parametrize(
    ("handler", "datatype", "dtype"),
    [("Doubler", "FP32", "float32"), ("HalfDoubler", "FP16", "float16")],
)
def test_kserves_clients_find_the_model_ready_and_get_its_answer(handler, datatype, dtype):
    with doubler(handler) as server:
        got = calls("kserve", server.url, server.grpc, datatype)

    assert got.pop("v1 infer") == {"predictions": DOUBLED}
    assert got.pop("v2 other model ready") is False
    assert got == {call: [dtype, DOUBLED] if "infer" in call else True for call in got}


def test_kserves_clients_find_a_loading_model_live_and_not_ready():
    with doubler(loading=True) as server:
        got = calls("kserve", server.url, server.grpc, "FP32")

    assert got == {
        # This one asks `GET /`, which a load balancer takes for readiness.
        "v1 live": 503,
        "v1 model ready": False,
        "v1 infer": 503,
        "v2 live": True,
        "v2 ready": 400,
        "v2 model ready": False,
        "v2 other model ready": False,
        "v2 infer": 503,
        "v2 infer lists": 503,
        "grpc live": True,
        "grpc ready": False,
        "grpc model ready": False,
        "grpc infer": "UNAVAILABLE",
        "grpc infer lists": "UNAVAILABLE",
    }


def test_mlservers_codec_sends_fp16_as_json_with_nulls():
    with doubler("HalfDoubler") as server:
        got = calls("mlserver", server.url + INFER)

    sent = got["sent"]
    assert [sent["id"], sent["parameters"], sent["outputs"][0]["parameters"]] == [None] * 3
    assert got["dtype"] == "float16"
    assert got["rows"] == [[float(np.float16(0.2)), -2.5], [6, 2000]]


@pytest.mark.parametrize("env", [{}, LOCKED], ids=["open", "locked"])
def test_the_root_tells_a_load_balancer_without_a_key_when_to_send_requests(env):
    with doubler(env=env, loading=True) as server, requests.Session() as staying:

        def statuses():
            get, head = (requests.request(method, server.url) for method in ("GET", "HEAD"))
            assert get.json()["ready"] is get.ok
            assert head.headers["content-length"] == str(len(get.content))
            return get.status_code, head.status_code

        assert statuses() == (503, 503)
        server.finish_loading()
        assert statuses() == (200, 200)
        assert server.metric("npuserve_requests_total") == 0

        # A server with no connection would stop at once.
        assert staying.get(server.url).ok
        server.process.terminate()
        wait_for(lambda: "stopping" in server.log())
        assert statuses() == (503, 503)
