"""What one member does costs the others little: its load, its code, its crashes and its hangs."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from npuserve.accelerators import shipped_classes
from npuserve_runtime.contract.failure import Reason
from tests.support.load import request_body
from tests.support.pool import running_pool
from tests.support.server import wait_for

ONE_PROCESS = {
    "simulated-npu": shipped_classes()["simulated-npu"].model_copy(update={"sharing": "OneProcess"})
}
PACKAGES = f".npuserve/packages/python{sys.version_info[0]}.{sys.version_info[1]}"
HEAD = """
import ctypes, importlib, os, time
from npuserve_runtime import Handler, Pipeline, Tensor
import helpers

def number():
    import dependency.late
    lazy = importlib.import_module("lazy")
    return helpers.NUMBER * 100 + dependency.late.NUMBER * 10 + lazy.NUMBER
"""
TENSORS = """
    inputs = [Tensor("x", "FP32", [4])]
    outputs = [Tensor("y", "FP32", [4])]
"""
HANDLERS = {
    "around": """
class Model(Handler):
    def preprocess(self, request):
        return [[1.0] * 4]

    def postprocess(self, outputs, request):
        return {"outputs": [{"data": [number()]}]}
""",
    "predict": f"""
class Model(Handler):{TENSORS}
    def predict(self, inputs):
        return inputs["x"] * number()
""",
    "pipeline": f"""
class Model(Pipeline):{TENSORS}
    def forward(self, x):
        return x * number()
""",
}
MISBEHAVES = f"""
import ctypes, os, time
from npuserve_runtime import Handler, Tensor

class Model(Handler):{TENSORS}
    def load(self):
        self.act(self.parameters.get("at_load"))

    def predict(self, inputs):
        self.act({{11: "segfault", 12: "exit", 13: "hang", 14: "raise"}}.get(inputs["x"].max()))
        return inputs["x"] * 2 + 1

    def act(self, what):
        if what == "segfault":
            ctypes.string_at(0)
        if what == "exit":
            os._exit(3)
        if what == "hang":
            time.sleep(600)
        if what == "raise":
            raise RuntimeError("as asked")
"""
SEGFAULT, EXIT, HANG, RAISE = 11, 12, 13, 14


def misbehaving(pool, name, **parameters):
    runtime = {"handler": "handler:Model", "parameters": {"hang_timeout": "2s", **parameters}}
    return pool.propose(name, pool.new_artifact({"handler.py": MISBEHAVES}), runtime=runtime)


def test_a_flood_costs_another_member_a_batch_of_waiting(pool):
    slow = {"runtime": {"parameters": {"latency": "100ms"}}, "batching": {"buckets": [1]}}
    pool.add("flooded", **slow)
    pool.add("quiet", **slow)
    order = []

    def call(name):
        pool.answer(name)
        order.append(name)

    with ThreadPoolExecutor(41) as callers:
        flood = [callers.submit(call, "flooded") for _ in range(40)]
        wait_for(lambda: pool.metric("npuserve_queue_depth", member="flooded") >= 20)
        before = len(order)
        call("quiet")
        waited_for = order.index("quiet") - before
        for each in flood:
            each.result()

    assert waited_for <= 4 < len(order) - order.index("quiet")
    # The wait for a turn is not the card's time.
    busy = pool.metric("npuserve_device_busy_seconds_total", member="quiet")
    queued = pool.metric("npuserve_queue_seconds_total", member="quiet")
    assert busy >= 0.1
    assert queued > 0


@pytest.mark.parametrize("classes", [None, ONE_PROCESS], ids=["many processes", "one process"])
@pytest.mark.parametrize("kind", HANDLERS)
def test_two_members_have_their_own_modules_and_packages(kind, classes):
    with running_pool(classes, capacity={"models": 1} if kind == "pipeline" else {}) as pool:
        for number in 1, 2:
            files = {"handler.py": HEAD + HANDLERS[kind], f"{PACKAGES}/dependency/__init__.py": ""}
            own = ["helpers.py", "lazy.py", f"{PACKAGES}/dependency/late.py"]
            files |= dict.fromkeys(own, f"NUMBER = {number}") | {"model.onnx": kind == "around"}
            pool.add(f"m{number}", pool.new_artifact(files), runtime={"handler": "handler:Model"})

        for number in 1, 2, 1:
            reply = pool.post(f"m{number}", "/" if kind == "around" else None)
            assert reply.json()["outputs"][0]["data"][0] == number * 111, reply.text


def test_a_member_in_a_worker_crashes_and_hangs_alone(pool):
    pool.add("sound")
    assert pool.verdict("bad", misbehaving(pool, "bad")) is None
    stillborn = pool.verdict("stillborn", misbehaving(pool, "stillborn", at_load="segfault"))
    assert "signal 11" in stillborn.message

    for value in SEGFAULT, EXIT, HANG, RAISE:
        assert pool.post("bad", json=request_body(value)).status_code == 500
        assert (pool.answer("sound"), pool.answer("bad")) == (3, 3)
    assert pool.process.poll() is None


@pytest.mark.parametrize("value", [SEGFAULT, EXIT, HANG], ids=["segfault", "exit", "hang"])
def test_a_member_that_takes_the_server_down_is_named_and_kept_out(value):
    with running_pool(ONE_PROCESS) as pool:
        pool.add("sound")
        revision = misbehaving(pool, "bad")
        assert pool.verdict("bad", revision) is None
        with pytest.raises(requests.ConnectionError):
            pool.post("bad", json=request_body(value))
        assert pool.process.wait(60) != 0

        pool.start()
        wait_for(lambda: pool.is_ready)
        fault = pool.verdict("bad", revision)
        assert fault.is_barred
        assert fault.reason == (Reason.DEVICE_HUNG if value == HANG else Reason.CRASHED)
        assert pool.post("bad", json=request_body(value)).status_code == 503
        assert pool.answer("sound") == 3

        pool.promote("bad", pool.add("bad"))
        assert pool.answer("bad") == 3


def test_a_new_revision_that_crashes_as_it_loads_leaves_the_old_one_in_service():
    with running_pool(ONE_PROCESS) as pool:
        pool.add("a")
        revision = misbehaving(pool, "a", at_load="exit")
        assert pool.process.wait(120) == 3

        pool.start()
        assert "while this model loaded" in pool.verdict("a", revision).message
        wait_for(lambda: pool.is_ready)
        assert pool.answer("a") == 3


def test_a_server_that_is_killed_from_outside_blames_nobody(pool):
    revision = pool.add("a")
    pool.answer("a")
    pool.process.kill()
    pool.process.wait()

    pool.start()
    assert pool.verdict("a", revision) is None


def test_a_worker_is_refused_where_the_card_belongs_to_one_process():
    with running_pool(ONE_PROCESS) as pool:
        revision = pool.propose("a", runtime={"parameters": {"worker": "true"}})

        assert "gives a card to one process" in pool.verdict("a", revision).message


def own_code(pool, name, methods, head="", files=None, **parameters):
    """A member whose handler answers like the affine model, unless `methods` says otherwise."""
    source = f"""
import ctypes, pathlib, threading, time
from npuserve_runtime import Handler, Tensor
{head}
class Model(Handler):{TENSORS}
    def predict(self, inputs):
        return inputs["x"] * 2 + 1
{methods}
"""
    artifact = pool.new_artifact({"handler.py": source, **(files or {})})
    runtime = {"handler": "handler:Model", "parameters": parameters}
    return pool.propose(name, artifact, runtime=runtime)


def loading_until_told(pool, name):
    """Returns its revision once its `load` has begun, and what lets that end."""
    gate = pool.folder / f"{name}-gate"
    load = f"""
    def load(self):
        (gate := pathlib.Path("{gate}")).touch()
        while gate.exists():
            time.sleep(0.01)
"""
    revision = own_code(pool, name, load)
    wait_for(gate.exists, timeout=120)
    return revision, gate.unlink


def test_a_slow_load_holds_up_no_import_that_was_made_before_and_is_nobody_elses_hang():
    predict = """
    def predict(self, inputs):
        return package.answer(inputs["x"])
"""
    package = """
def answer(x):
    from . import known
    if x.max() == 5:
        from . import new
    return x * known.SCALE + 1
"""
    files = {"package/__init__.py": package, "package/known.py": "SCALE = 2", "package/new.py": ""}
    with running_pool(ONE_PROCESS) as pool, ThreadPoolExecutor() as callers:
        revision = own_code(pool, "sound", predict, "import package", files, hang_timeout="1s")
        assert pool.verdict("sound", revision) is None
        _, finish = loading_until_told(pool, "slow")
        assert pool.answer("sound") == 3

        held = callers.submit(pool.answer, "sound", 5)
        with pytest.raises(TimeoutError):
            held.result(4)
        finish()

        assert held.result() == 11
        assert (pool.process.poll(), pool.verdict("sound", revision)) == (None, None)


def test_a_member_that_loads_while_another_ends_the_server_is_not_kept_out():
    with running_pool(ONE_PROCESS) as pool:
        assert pool.verdict("bad", misbehaving(pool, "bad")) is None
        revision, finish = loading_until_told(pool, "sound")
        with pytest.raises(requests.ConnectionError):
            pool.post("bad", json=request_body(EXIT))
        pool.process.wait(60)
        finish()

        pool.start()
        wait_for((pool.folder / "sound-gate").exists, timeout=120)
        finish()
        assert pool.verdict("sound", revision) is None


def test_a_member_that_hangs_as_it_gives_way_holds_up_no_other_load():
    with running_pool(capacity={"models": 2}) as pool, ThreadPoolExecutor() as callers:
        pool.add("unloaded")
        assert pool.verdict("bad", misbehaving(pool, "bad", hang_timeout="10m")) is None
        pool.add("busy", runtime={"parameters": {"latency": "300ms"}}, batching={"buckets": [1]})
        hung = callers.submit(pool.post, "bad", json=request_body(HANG))
        wait_for(lambda: pool.metric("npuserve_requests_in_flight", member="bad"))
        busy = [callers.submit(pool.answer, "busy") for _ in range(4)]
        wait_for(lambda: pool.metric("npuserve_requests_in_flight", member="busy") > 1)

        assert pool.answer("unloaded") == 3

        assert not hung.done()
        assert [each.result() for each in busy] == [3] * 4
        pool.stop()


def test_what_a_handlers_module_holds_is_freed_when_it_is_unloaded():
    with running_pool(ONE_PROCESS, capacity={"models": 1}) as pool:
        freed = pool.folder / "freed"
        head = f"""
class OnCard:
    def __del__(self, touch=pathlib.Path("{freed}").touch):
        touch()

MODEL = OnCard()
"""
        assert pool.verdict("a", own_code(pool, "a", "", head)) is None
        freed.unlink(missing_ok=True)

        pool.add("b")

        assert freed.exists()
        assert pool.answer("a") == 3
