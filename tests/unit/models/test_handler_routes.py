"""A handler's routes, as an engine gives them to the server."""

import asyncio
import contextlib
import json
import logging
import math
import sys

import pytest
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime import BadRequest, Request
from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout, RequestContext
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.engines.steps import threads_to_compute
from npuserve_runtime.logs import REQUEST_IDS
from npuserve_runtime.models.loading import load_folder
from npuserve_runtime.models.repository import find_models
from npuserve_runtime.sdk.errors import Busy
from tests.support import tiny_models
from tests.support.pipelines import write_pipeline

TENSORS = 'inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]'
# Each computes y = 2x + 1.
KINDS = {
    "around": ("Handler", "pass", {}),
    "predict": ("Handler", f"{TENSORS}\n    def predict(self, i): return 2 * i['x'] + 1", {}),
    "pipeline": (
        "Pipeline",
        f"{TENSORS}\n    m = CompiledStage('model.onnx')\n    def forward(s, x): return s.m(x)",
        {},
    ),
}
KINDS["worker"] = *KINDS["predict"][:2], {"worker": "true"}
ROUTES = """
    @route("/labels")
    def labels(self, request):
        return ["cat"]

    @route("/files/{owner}/v{version}.d/{rest:path}", methods=["put", "PURGE"])
    def files(self, request):
        return Response(dict(request.path_params), status=202, headers={"X-Verb": request.method})

    @route("/twice", methods=["POST"])
    def twice(self, request):
        return self.infer(self.infer(request.json())["y"])

    @route("/once", methods=["POST"])
    def once(self, request):
        return self.infer(request.json())

    @route("/bug")
    def bug(self, request):
        import logging
        logging.getLogger("mine").warning("100%% %s", "sure")
        return 1 / 0

    @route("/held")
    def held(self, request):
        seen.append(request.body)
        return release.wait(60)
"""


def load(folder, members=ROUTES, kind="around", parameters=None, before="", **batching):
    base, model, own = KINDS[kind]
    tiny_models.affine(folder / "model.onnx")
    source = f"release, seen = threading.Event(), []\n{before}\nclass P({base}):\n    {model}\n"
    runtime = {"handler": write_pipeline(folder, source + members)}
    runtime["parameters"] = own | (parameters or {})
    config = ServingConfig.from_dict({"runtime": runtime, "batching": batching})
    (engine,) = load_artifact(folder, config)
    engine.module = sys.modules[runtime["handler"].partition(":")[0]]
    return engine


@contextlib.asynccontextmanager
async def served(*arguments, **settings):
    engine = load(*arguments, **settings)
    try:
        yield engine
    finally:
        engine.module.release.set()
        await engine.close()


def ask(engine, method, path, body=b"", context=None):
    route = next(r for r in engine.routes if r.method == method and r.path.fullmatch(path))
    request = Request(body, method=method, path_params=route.path.fullmatch(path).groupdict())
    return asyncio.create_task(route.endpoint(request, context or RequestContext()))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@pytest.fixture
def logged():
    """Each line with its traceback, and the requests that it was logged for."""
    lines = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append((REQUEST_IDS.get(), handler.format(record)))
    logging.getLogger().addHandler(handler)
    yield lines
    logging.getLogger().removeHandler(handler)


@pytest.mark.parametrize("kind", KINDS)
async def test_routes_answer_and_run_the_model(tmp_path, kind, logged):
    async with served(tmp_path, kind=kind) as engine:
        assert (await ask(engine, "GET", "/labels")).body == b'["cat"]'
        reply = await ask(engine, "PURGE", "/files/é/v2.d/a/b\n")
        assert (reply.status, reply.headers) == (202, {"x-verb": "PURGE"})
        assert json.loads(reply.body) == {"owner": "é", "version": "2", "rest": "a/b\n"}
        assert not any(route.path.fullmatch("/files/a/b/v2.d/") for route in engine.routes)

        context = RequestContext()
        reply = await ask(engine, "POST", "/twice", b"[0, 1, 2, 3]", context)
        assert json.loads(reply.body) == {"y": [[3, 7, 11, 15]]}
        steps = [span.stage or span.step for span in context.spans if span.stage != "forward"]
        on_device = "m" if kind == "pipeline" else "device"
        assert steps == ["twice", on_device, "twice", on_device, "twice"]

        with pytest.raises(BadRequest, match=r"before infer in once .* shape \[1, 5\]"):
            await ask(engine, "POST", "/once", b"[[0, 1, 2, 3, 4]]")
        logged.clear()
        with pytest.raises(InferenceError, match="the handler's bug failed: ZeroDivisionError"):
            await ask(engine, "GET", "/bug", context=RequestContext("r1"))
    assert [ids for ids, _ in logged] == [("r1",)] * 2
    assert logged[0][1] == "100% sure"
    assert "return 1 / 0" in logged[1][1]


@pytest.mark.parametrize("kind", KINDS)
async def test_routes_fill_a_batch_and_do_not_hold_up_another_route(tmp_path, kind):
    async with served(tmp_path, kind=kind, maxBatchSize=40, maxDelay="1h") as engine:
        calls = [ask(engine, "POST", "/once", b"[%d, 0, 0, 0]" % n) for n in range(39)]
        await until(lambda: engine.queue_depth == 39)
        assert (await ask(engine, "GET", "/labels")).status == 200
        calls.append(ask(engine, "POST", "/once", b"[39, 0, 0, 0]"))
        answers = [json.loads(reply.body)["y"][0][0] for reply in await asyncio.gather(*calls)]
        assert answers == [2 * n + 1 for n in range(40)]
        assert list(engine.statistics.batches) == [40]


@pytest.mark.parametrize("kind", KINDS)
async def test_infer_obeys_the_queue_and_ends_with_its_caller(tmp_path, kind, logged):
    async with served(tmp_path, kind=kind, maxDelay="1h", maxQueueSize=1) as engine:
        logged.clear()
        waiting = ask(engine, "POST", "/once", b"[0, 0, 0, 0]")
        await until(lambda: engine.queue_depth == 1)
        with pytest.raises(Busy, match="maximum queue size"):
            await ask(engine, "POST", "/once", b"[0, 0, 0, 0]")
        waiting.cancel()
        while True:
            soon = RequestContext(deadline=asyncio.get_running_loop().time() + 0.02)
            with pytest.raises((Busy, QueueTimeout)) as raised:
                await ask(engine, "POST", "/once", b"[0, 0, 0, 0]", soon)
            if "timeout expired" in str(raised.value):
                break
    assert engine.statistics.rows == 0
    assert not logged


async def test_a_busy_route_queues_refuses_times_out_and_hangs(tmp_path):
    parameters, turns = {"hang_timeout": "200ms"}, threads_to_compute()
    async with served(tmp_path, parameters=parameters, maxQueueSize=2, timeout="100ms") as engine:
        running = [ask(engine, "GET", "/held") for _ in range(turns)]
        await until(lambda: len(engine.module.seen) == turns)
        context = RequestContext()
        late, leaving = ask(engine, "GET", "/held", b"", context), ask(engine, "GET", "/held")
        with pytest.raises(QueueFull):
            await ask(engine, "GET", "/held")
        leaving.cancel()
        with pytest.raises(QueueTimeout):
            await late
        (span,) = context.spans
        assert span.queued < span.started == math.inf
        assert (await ask(engine, "GET", "/labels")).status == 200
        await until(engine.fault)
        assert "the handler's held" in engine.fault().message
        engine.module.release.set()
        await asyncio.gather(*running)
        assert len(engine.module.seen) == turns
        assert not engine.fault()


STEPS = """
    def preprocess(self, request):
        return request.json()

    def postprocess(self, outputs, request):
        seen.append(outputs)
        assert release.wait(60)
        return 1 // int(outputs["y"][0, 0] - 1)
"""


@pytest.mark.parametrize("batching", [{"maxQueueSize": 1}, {"timeout": "200ms"}])
async def test_new_requests_give_way_to_answers_that_wait_for_postprocess(tmp_path, batching):
    async with served(tmp_path, STEPS, **batching) as engine:
        accepted = []
        while len(accepted) <= threads_to_compute():
            accepted.append(ask(engine, "POST", "/", b"[1, 0, 0, 0]"))
            await until(lambda: engine.statistics.rows == len(accepted))
        await asyncio.sleep(0.21)
        with pytest.raises(QueueFull):
            await ask(engine, "POST", "/", b"[1, 0, 0, 0]")
        engine.module.release.set()
        assert {reply.body for reply in await asyncio.gather(*accepted)} == {b"0"}


async def test_outputs_that_wait_for_postprocess_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("npuserve_runtime.engines.handler_route.size_in_bytes", lambda _: 100 << 20)
    async with served(tmp_path, STEPS) as engine:
        calls = [ask(engine, "POST", "/", b"[1, 0, 0, 0]") for _ in range(threads_to_compute() + 3)]
        (refused,), accepted = await asyncio.wait(calls, return_when="FIRST_COMPLETED")
        assert type(refused.exception()) is QueueFull
        engine.module.release.set()
        await asyncio.gather(*accepted)


async def test_each_step_has_a_span_and_a_failed_one_is_logged_with_the_id(tmp_path, logged):
    async with served(tmp_path, STEPS) as engine:
        engine.module.release.set()
        with pytest.raises(InferenceError, match="postprocess failed"):
            await ask(engine, "POST", "/", b"[0, 0, 0, 0]", context := RequestContext("r2"))
    assert [span.step for span in context.spans] == ["preprocess", "device", "postprocess"]
    moments = [at for span in context.spans for at in (span.queued, span.started, span.finished)]
    assert moments == sorted(set(moments))
    assert [ids for ids, text in logged if "Traceback" in text] == [("r2",)]


@pytest.mark.parametrize("worker", [False, True])
async def test_a_route_may_call_a_stage_whose_traceback_has_the_id(tmp_path, worker, logged, capfd):
    stage = f"class S(PythonStage):\n    worker = {worker}\n    def forward(self): 1 / 0"
    members = "    s = S()\n    @route('/s')\n    def r(self, request): self.s()"
    async with served(tmp_path, members, "pipeline", before=stage) as engine:
        with pytest.raises(InferenceError, match="the stage s failed"):
            await ask(engine, "GET", "/s", context=RequestContext("r3"))
    assert [ids for ids, text in logged if "Traceback" in text] == [("r3",)]
    assert "Traceback" not in capfd.readouterr().err


async def test_routes_are_inherited_and_a_handlers_own_infer_stays(tmp_path):
    before = """
class Mine:
    def infer(self): return "mine"
    @route("/{any:path}")
    def rest(self, request): return "base"
class Handler(Handler, Mine): pass
"""
    members = """
    def rest(self, request): return self.infer()
    @route("/a")
    @route("/b")
    @staticmethod
    def first(request): return "first"
"""
    async with served(tmp_path, members, before=before) as engine:
        answers = [(await ask(engine, "GET", path)).body for path in ("/a", "/b", "/c/d")]
    assert answers == [b"first", b"first", b"mine"]


async def test_infer_outside_a_route_is_explained(tmp_path):
    members = f"{ROUTES}\n    def preprocess(self, request): self.infer([0] * 4)"
    async with served(tmp_path, members) as engine:
        with pytest.raises(InferenceError, match="only by a route"):
            await ask(engine, "POST", "/")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"/labels"', '"labels"', "starts with /"),
        ('@route("/labels")', "@route", "starts with /"),
        ('"/labels"', '"/v2"', "GET /v2 of P.labels lies under /v2"),
        ('"/labels"', '"/v2/{x}"', "lies under /v2"),
        ('"/labels"', '"/a?b=1"', "a query is no part of it"),
        ('"/labels"', '"/{a}{b}"', "at most one"),
        ('"/labels"', '"/{a:int}"', "cannot have the segment"),
        ('"/labels"', '"/{a:path}/b"', "only the end"),
        ('"/labels"', '"/{a}/{a}"', "another name for each"),
        ('"/labels"', '"/a", methods=[]', "needs methods"),
        ('"/labels"', '"/{any}"', "GET /bug of P.bug would never run, since labels answers first"),
        ('"/labels"', '"/", methods="POST"', "since preprocess answers first"),
        ("def labels", "async def labels", "must not be async"),
        ("labels(self, request", "labels(self, request, name", "must take only the request"),
    ],
)
def test_a_route_that_cannot_work_does_not_load(tmp_path, old, new, message):
    with pytest.raises(Failure, match=message):
        load(tmp_path, ROUTES.replace(old, new) + STEPS)


def test_a_server_without_routes_refuses_them_by_name(tmp_path):
    tiny_models.affine(tmp_path / "model.onnx")
    config = ServingConfig(handler=write_pipeline(tmp_path, f"class P(Handler):{ROUTES}"))
    with contextlib.ExitStack() as cleanup, pytest.raises(Failure, match=r"routes \(GET /labels, "):
        load_folder(find_models(tmp_path)[0], config, ModelConfig(), [tmp_path], cleanup)


def test_a_route_on_a_stage_does_not_load(tmp_path):
    stage = "class S(PythonStage):\n    @route('/s')\n    def forward(self, request): pass"
    with pytest.raises(Failure, match="the stage s has the route GET /s"):
        load(tmp_path, "    s = S()", "pipeline", before=stage)
