"""Runs the Python blocks of docs/python-client.md against the real server and activator."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from onnx import helper
from tritonclient.utils import InferenceServerException

from hack.common import ROOT, free_port
from tests.support import tiny_models
from tests.support.activator import HOST, running_activator
from tests.support.frameworks import python_with
from tests.support.server import serving, wait_for

pytestmark = pytest.mark.xdist_group("python-client")

PAGE = (ROOT / "docs/python-client.md").read_text()
# A new block on the page needs a name here, and a test.
RAW, FORM, JSON, HTTP, GRPC, KSERVE, API_KEY, SESSION_RETRY, CHANNEL_RETRY, REQUEST_ID, SLEEPING = (
    re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
)
SPEC = {"modelName": "resnet50", "runtime": {"handler": "handler:Classifier"}}
# The model's logits are the mean of each colour. The page sends ones, and a brown photograph.
LOGITS, LABEL = [[1, 1, 1]], "red"
SLOW_HANDLER = """
import time

from handler import Classifier


class Slow(Classifier):
    def load(self):
        super().load()
        (self.directory / "waiting").touch()
        while not (self.directory / "go").exists():
            time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    """The example's handler, on a tiny model with the names of ResNet-50's tensors."""
    folder = tmp_path_factory.mktemp("resnet50")
    mean = helper.make_node("ReduceMean", ["pixels"], ["logits"], axes=[2, 3], keepdims=0)
    pixels = tiny_models.tensor("pixels", "FP32", [None, 3, 224, 224])
    logits = tiny_models.tensor("logits", "FP32", [None, 3])
    tiny_models.save(folder / "model.onnx", [mean], [pixels], [logits])
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    shutil.copy(ROOT / "examples/resnet50/handler.py", folder)
    return folder


@pytest.fixture(scope="module")
def server(artifact):
    with serving(artifact, SPEC) as running:
        yield running


@pytest.fixture
def loading_server(artifact, tmp_path):
    """The addresses of a server that loads only once it has answered 503."""
    folder = shutil.copytree(artifact, tmp_path / "resnet50")
    (folder / "slow.py").write_text(SLOW_HANDLER)
    spec, port = SPEC | {"runtime": {"handler": "slow:Slow"}}, free_port()
    ports = [f"--http-port={port}", f"--grpc-port={port + 1}"]

    with serving(folder, spec, arguments=ports, wait=False) as server, ThreadPoolExecutor() as pool:

        def finish_loading():
            wait_for(lambda: "status=503" in server.log())
            (folder / "go").touch()

        wait_for((folder / "waiting").exists, timeout=180)
        loading = pool.submit(finish_loading)
        yield f"{HOST}:{port}", f"{HOST}:{port + 1}"
        loading.result()


@pytest.fixture
def variables(server, monkeypatch):
    """What the first blocks leave for the later ones."""
    monkeypatch.chdir(ROOT)
    return run(RAW + JSON + HTTP + GRPC, {}, server.http, server.grpc)


def run(code, variables, http, grpc):
    """Returns the variables after `code`, which calls these addresses in place of the page's."""
    variables = variables | {
        "url": f"http://{http}",
        "http_client": tritonclient.http.InferenceServerClient(http),
        "grpc_client": tritonclient.grpc.InferenceServerClient(grpc),
    }
    exec(code.replace("127.0.0.1:8000", http).replace("127.0.0.1:8001", grpc), variables)
    return variables


def test_a_raw_body_gets_a_label(variables):
    assert variables["label"] == LABEL


def test_a_form_gets_a_label(variables, server):
    assert run(FORM, variables, server.http, server.grpc)["response"].json()["label"] == LABEL


@pytest.mark.parametrize("block", [JSON, HTTP, GRPC], ids=["json", "http", "grpc"])
def test_tensors_get_logits(block, variables, server):
    del variables["logits"]
    np.testing.assert_allclose(run(block, variables, server.http, server.grpc)["logits"], LOGITS)


def test_kserves_client_gets_logits(server):
    python = python_with(ROOT / "tests/support/clients/kserve/requirements.txt")
    code = KSERVE.replace("127.0.0.1:8000", server.http) + "print(logits.tolist())"

    np.testing.assert_allclose(json.loads(subprocess.check_output([python, "-c", code])), LOGITS)


def test_each_client_sends_the_api_key(artifact, variables, monkeypatch):
    monkeypatch.setenv("NPUSERVE_API_KEY", "sesame")
    with serving(artifact, SPEC) as locked:
        for block in HTTP, GRPC:
            with pytest.raises(InferenceServerException, match="send a valid API key"):
                run(block, variables, locked.http, locked.grpc)
        after = run(API_KEY, variables, locked.http, locked.grpc)

    assert after["response"].json()["label"] == LABEL
    np.testing.assert_allclose(after["http_result"].as_numpy("logits"), LOGITS)
    np.testing.assert_allclose(after["grpc_result"].as_numpy("logits"), LOGITS)


def test_a_session_retries_a_503(variables, loading_server):
    response = run(SESSION_RETRY, variables, *loading_server)["response"]

    assert response.json()["label"] == LABEL
    assert response.raw.retries.history[0].status == 503


def test_a_grpc_channel_retries_unavailable(variables, loading_server):
    result = run(CHANNEL_RETRY, variables, *loading_server)["result"]

    np.testing.assert_allclose(result.as_numpy("logits"), LOGITS)


def test_a_failed_request_is_in_the_log_under_its_id(variables, server, capsys):
    run(REQUEST_ID, variables, server.http, server.grpc)

    assert capsys.readouterr().out.startswith("order-17 ")
    wait_for(lambda: "[order-17] refused status=400" in server.log())


def test_a_sleeping_model_answers_once_it_wakes(server, variables):
    with ThreadPoolExecutor() as pool, running_activator() as activator:
        port = activator.add()
        call = pool.submit(run, SLEEPING, variables, f"{HOST}:{port}", f"{HOST}:{port + 1}")
        activator.wait_until_held(port, 1)
        activator.wake(port, server.http, server.grpc)

        np.testing.assert_allclose(call.result()["http_result"].as_numpy("logits"), LOGITS)
