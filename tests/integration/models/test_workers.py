"""Worker processes, under a real Python 3.8 that has only NumPy."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import requests

from hack.common import ROOT
from npuserve_runtime import BadRequest, Request
from npuserve_runtime.backends.base import InferenceError, WorkerLost
from npuserve_runtime.backends.datatypes import DTYPES
from npuserve_runtime.workers.channel import Arena, create_memory
from npuserve_runtime.workers.worker import Worker
from tests.support import tiny_models
from tests.support.concurrency import at_once
from tests.support.loading import old_python, write, write_handler
from tests.support.server import serving, wait_for

HANDLER = """
import ctypes, fractions, sys

class TooLong(BadRequest):
    pass

class H(Handler):
    inputs = [Tensor("order", "BYTES")]
    outputs = [Tensor("pid", "INT64"), Tensor("python", "BYTES")]

    def load(self):
        if (self.directory / "broken").exists():
            raise RuntimeError("the card fell off the bus")
        if (self.directory / "wedged").exists():
            time.sleep(600)

    def preprocess(self, request):
        request.state["kept"] = fractions.Fraction(1, 3)
        return [request.body]

    def predict(self, inputs):
        order = inputs["order"][0]
        if order == b"crash":
            ctypes.string_at(0)
        if order == b"hang":
            (self.directory / "hanging").touch()
            time.sleep(600)
        if order == b"refuse":
            raise TooLong("too long")
        if order == b"fail":
            raise KeyError("oops")
        return [(os.getpid(), "%d.%d" % sys.version_info[:2])] * len(inputs["order"])

    def postprocess(self, outputs, request):
        return {"pid": outputs["pid"][0], "kept": str(request.state["kept"])}
"""


def runtime(**parameters):
    return {"handler": "handler:H", "python": old_python(), "parameters": parameters}


def order(model, text=b""):
    return model.instances[0].run({"order": np.array([text], object)})


def pid_of(model):
    return order(model)["pid"].item()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def folder(tmp_path):
    return write_handler(tmp_path, HANDLER).parent


def test_the_whole_handler_runs_under_the_named_interpreter(load, folder):
    model = load(folder, runtime=runtime())
    assert order(model)["python"].tolist() == [b"3.8"]
    request = Request(b"")
    outputs = model.instances[0].run(model.processing.preprocess(request))
    reply = json.loads(model.processing.postprocess(outputs, request).body)
    assert reply == {"pid": pid_of(model), "kept": "1/3"}


ROUTED = """
import logging, sys

class H(Handler):
    inputs, outputs = [Tensor("x", "FP32", [50_000])], [Tensor("y", "FP32", [50_000])]

    def predict(self, inputs):
        logging.warning("in predict")
        return inputs["x"] + 1

    @route("/sums", methods=["POST"])
    def sums(self, request):
        kept = [self.infer(np.full(50_000, n))["y"] for n in request.json()]
        reply = [each.mean() for each in kept]
        return Response(reply, status=201, headers={"X-Python": sys.version[:3]})
"""


def test_a_route_runs_the_model_from_that_interpreter_and_keeps_its_outputs(tmp_path):
    write_handler(tmp_path, ROUTED)
    with serving(tmp_path, {"runtime": runtime()}) as server:
        asked = [[n, n + 1, n + 2] for n in range(0, 80, 10)]
        replies = at_once(lambda each: requests.post(f"{server.url}/sums", json=each), asked)
    assert [reply.json() for reply in replies] == [[n + 1 for n in each] for each in asked]
    assert (replies[0].status_code, replies[0].headers["x-python"]) == (201, "3.8")


def test_a_handler_may_import_what_only_that_interpreter_has(load, tmp_path):
    write_handler(tmp_path, "from asyncio import coroutine  # Gone since 3.11.\n" + HANDLER)
    assert order(load(tmp_path, runtime=runtime()))["python"].tolist() == [b"3.8"]


def test_a_handler_that_neither_interpreter_imports_shows_both_causes(load, tmp_path):
    write_handler(tmp_path, "import PIL\nimport torchvisio")
    in_server, in_worker = load.failure(tmp_path, runtime=runtime()).split("\nUnder ")
    assert in_server.endswith("No module named 'torchvisio'")
    assert in_worker.endswith("No module named 'PIL'")


def test_an_exception_costs_no_process(load, folder):
    model = load(folder, runtime=runtime())
    pid = pid_of(model)
    with pytest.raises(BadRequest, match=r"^too long$"):
        order(model, b"refuse")
    with pytest.raises(InferenceError, match="predict failed: KeyError: 'oops'"):
        order(model, b"fail")
    assert pid_of(model) == pid


@pytest.mark.parametrize(
    ("text", "cause"), [(b"crash", "signal 11 .Segmentation fault"), (b"hang", "within 3s")]
)
def test_a_crash_or_a_hang_fails_that_batch_alone(load, folder, text, cause):
    model = load(folder, runtime=runtime(hang_timeout="3s"))
    pid = pid_of(model)
    with pytest.raises(WorkerLost, match=cause):
        order(model, text)
    assert not is_running(pid)
    assert pid_of(model) != pid
    assert model.healthy


def test_a_worker_that_dies_while_idle_fails_no_batch(load, folder):
    model = load(folder, runtime=runtime())
    os.kill(pid := pid_of(model), signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert pid_of(model) != pid


def test_a_worker_that_cannot_be_replaced_is_unhealthy_until_it_can(load, folder):
    model = load(folder, runtime=runtime())
    (folder / "broken").touch()
    with pytest.raises(WorkerLost):
        order(model, b"crash")
    wait_for(lambda: not model.healthy)
    (folder / "broken").unlink()
    assert is_running(pid_of(model))
    assert model.healthy


def test_a_call_beside_one_that_hangs_is_run_again(tmp_path, monkeypatch):
    source = """
    import os, pathlib, time
    class Target:
        def __init__(self, folder):
            self.folder = pathlib.Path(folder)
        def stall_in(self, pid, name):
            (self.folder / name).touch()
            time.sleep(600 if pid == os.getpid() else 0)
            return "done"
        def pid(self):
            return os.getpid()
    """
    write(tmp_path / "target.py", source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    worker = Worker("target:Target", (str(tmp_path),), old_python(), timeout=4)
    with contextlib.closing(worker), ThreadPoolExecutor() as pool:
        pid = worker.call("pid")
        hung = pool.submit(worker.call, "stall_in", pid, "first")
        wait_for((tmp_path / "first").exists)
        # Half its time-out later, so that the second call's own is far off when the first's ends.
        assert not wait([hung], timeout=2).done
        assert worker.call("stall_in", pid, "second") == "done"
        assert isinstance(hung.exception(), WorkerLost)


@pytest.fixture(scope="module")
def echo():
    """A dict in a worker, whose `get` returns its second argument."""
    with contextlib.closing(Worker("builtins:dict", (), old_python(), timeout=60)) as worker:
        yield lambda value: worker.call("get", None, value)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 500)], ids=str)
@pytest.mark.parametrize("datatype", sorted(set(DTYPES) - {"BF16"}))
def test_arrays_cross_between_numpy_1_and_2(echo, datatype, shape):
    values = np.asarray(np.random.default_rng(0).integers(0, 100, shape))
    array = (values.astype("S2") if datatype == "BYTES" else values).astype(DTYPES[datatype])
    for sent in (array, array.T):
        np.testing.assert_array_equal(echo(sent), sent, strict=True)


def test_large_tensors_are_shared_and_not_sent(load, tmp_path):
    source = """
    class H(Handler):
        inputs = outputs = [Tensor("x", "FP32", [150528])]
        def predict(self, inputs):
            inputs["x"] += 1
            return inputs
    """
    write_handler(tmp_path, source)
    model = load(tmp_path, runtime=runtime())
    batch = model.allocate((4, 150528), np.dtype(np.float32))
    batch[:] = 1
    assert (model.instances[0].run({"x": batch})["x"] == 2).all()
    assert (batch == 2).all()


def test_shared_memory_is_reused_only_when_the_last_view_is_gone():
    arena = Arena(create_memory())
    first = arena.empty((1 << 20,), np.dtype(np.uint8))
    offset, view = arena.offset_of(first), first[5:].reshape(1, -1)
    del first
    second = arena.empty((1 << 20,), np.dtype(np.uint8))
    assert arena.offset_of(second) != offset
    del view
    assert arena.offset_of(arena.empty((1 << 20,), np.dtype(np.uint8))) == offset
    os.close(arena.descriptor)


def test_a_load_failure_in_the_worker_keeps_its_reason(load, folder):
    (folder / "broken").touch()
    failure = load.failure(folder, runtime=runtime())
    assert failure.startswith("HandlerFailed")
    assert failure.endswith("RuntimeError: the card fell off the bus")


def test_every_backend_imports_under_the_old_python():
    """ruff checks the syntax alone, and a worker imports a backend only when a model needs it."""
    root = ROOT / "runtime-images"
    files = (file.relative_to(root) for file in root.glob("npuserve_runtime/backends/**/*.py"))
    script = "".join(f"import {'.'.join(file.with_suffix('').parts)}\n" for file in files)
    assert "compile_cache" in script
    subprocess.run([old_python(), "-B", "-c", script], cwd=root, check=True)


def test_an_unfit_interpreter_is_named(load, tmp_path):
    path = tiny_models.affine(tmp_path / "m.onnx")
    assert "/no/python, which cannot be run" in load.failure(path, runtime={"python": "/no/python"})
    failure = load.failure(path, runtime={"python": old_python()})
    assert failure.startswith("SdkMissing: ONNX Runtime")
    assert old_python() in failure
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    failure = load.failure(path, runtime={"python": str(tmp_path / "bare/bin/python")})
    assert "No module named 'numpy'" in failure


def test_the_server_outlives_a_crash_and_a_hung_worker_does_not_outlive_the_server(folder):
    with serving(folder, {"runtime": runtime()}) as server, ThreadPoolExecutor() as pool:
        crashed = requests.post(server.url, b"crash", timeout=60)
        assert (crashed.status_code, "signal 11" in crashed.text) == (500, True)
        pid = requests.post(server.url, b"", timeout=60).json()["pid"]
        assert server.log().count("replacing it") == 1
        pool.submit(requests.post, server.url, b"hang", timeout=60)
        wait_for((folder / "hanging").exists)
        server.process.kill()
        wait_for(lambda: not is_running(pid))


def test_a_replacement_that_hangs_as_it_loads_makes_the_model_unhealthy(
    load, tmp_path, monkeypatch
):
    monkeypatch.setattr("npuserve_runtime.workers.worker._SHORTEST_RELOAD_TIMEOUT", 0)
    write_handler(tmp_path, HANDLER)
    model = load(tmp_path, runtime=runtime(hang_timeout="3s"))
    (tmp_path / "wedged").touch()
    with pytest.raises(WorkerLost):
        order(model, b"crash")
    wait_for(lambda: not model.healthy, timeout=300)
