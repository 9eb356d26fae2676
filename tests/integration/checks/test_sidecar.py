"""The checks sidecar, as its pod runs it, beside the real server."""

import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from hack.common import free_port
from tests.support import tiny_models
from tests.support.load import request_body
from tests.support.server import serving

REQUEST = request_body(1.0)


def outputs(*data):
    return {"outputs": [{"name": "y", "data": list(data)}]}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    model = tiny_models.affine(tmp_path_factory.mktemp("checks") / "m" / "model.onnx")
    with serving(model.parent) as server:
        yield urlsplit(server.url).port


def run_gate(port, folder, *checks):
    """Returns the termination message, or None once the sidecar says that the pod may serve."""
    passed_port = free_port()
    log = folder / "termination-log"
    log.touch()
    options = {
        "port": port,
        "probe-port": port,
        "probe-path": "/v2/health/ready",
        "model-dir": folder,
    }
    options |= {"passed-host": "127.0.0.1", "passed-port": passed_port}
    env = {
        "NPUSERVE_CONFIG": json.dumps({"modelName": "m", "checks": checks}),
        "NPUSERVE_TERMINATION_LOG": str(log),
    }
    command = [
        sys.executable,
        "-m",
        "npuserve_runtime",
        "gate",
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    with subprocess.Popen(command, env=os.environ | env) as sidecar:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", passed_port)) == 0:
                    sidecar.terminate()
                    assert sidecar.wait() == 0
                    return None
            try:
                sidecar.wait(0.05)
            except subprocess.TimeoutExpired:
                continue
            return json.loads(log.read_text())


def test_right_answers_pass(port, tmp_path):
    (tmp_path / "request.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(REQUEST).encode() + b"\r\n"
    )
    (tmp_path / "answer.json").write_text(json.dumps(outputs([3, 3, 3, 3])))
    checks = [
        {"request": REQUEST},
        {"request": REQUEST, "expect": outputs(3, 3, 3, 3.0005)},
        {"request": REQUEST, "expect": outputs(3, 3, 3, 3.4), "tolerance": 0.5},
        {"requestFile": "request.json", "expectFile": "answer.json"},
    ]
    assert run_gate(port, tmp_path, *checks) is None


@pytest.mark.parametrize(
    ("check", "saying"),
    [
        ({"expect": outputs(3, 3, 3, 3.01)}, "outputs.y.data[3] is 3.0, not 3.01"),
        ({"expect": outputs(3, 3)}, "has 4 items, not 2"),
        ({"expect": {"outputs": [{"name": "z"}]}}, "outputs.z is missing"),
        ({"path": "/v2/models/other/infer"}, "HTTP 404"),
        ({"expectFile": "absent.json"}, "absent.json is not in the artifact"),
    ],
)
def test_a_wrong_answer_stops_the_gate_and_says_where(port, tmp_path, check, saying):
    failure = run_gate(
        port, tmp_path, {"request": REQUEST}, {"name": "cat", "request": REQUEST} | check
    )
    assert failure["reason"] == "ChecksFailed"
    assert "Check cat" in failure["message"]
    assert saying in failure["message"]
