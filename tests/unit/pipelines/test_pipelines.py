import asyncio
import contextlib
import io
import sys
import threading
import time
import weakref
from functools import partial

import numpy as np
import pytest
from PIL import Image

from npuserve_runtime import BadRequest
from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import warm_up
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.engines.pipeline.cards import Card
from npuserve_runtime.sdk.errors import Busy
from tests.support import tiny_models
from tests.support.engines import infer, submit
from tests.support.generated_graphs import MIXING, Graph
from tests.support.pipelines import write_pipeline

SIMULATED = {"type": "simulated-npu", "count": 1, "defaultBackend": "simulated"}
TENSORS = """
        inputs = [Tensor("x", "FP32", [4])]
        outputs = [Tensor("y", "FP32", [4])]
"""
TWO_MODELS = f"""
    class P(Pipeline):{TENSORS}
        first = CompiledStage("five.onnx")
        second = CompiledStage("any.onnx", buckets=[1, 2])

        def forward(self, x):
            return self.second(x=self.first(x))
"""
GATED = f"""
    entered, release, seen = threading.Semaphore(0), threading.Event(), []

    class Gate(PythonStage):
        def forward(self, x):
            seen.append(float(x[0, 0]))
            entered.release()
            assert release.wait(60)
            return x

    class P(Pipeline):{TENSORS}
        model = CompiledStage("any.onnx")
        gate = Gate()

        def forward(self, x):
            return self.gate(self.model(x))
"""


def load(folder, source, runtime=None, **spec):
    tiny_models.affine(folder / "five.onnx", batch=5)
    tiny_models.affine(folder / "any.onnx")
    runtime = {"handler": write_pipeline(folder, source), **(runtime or {})}
    config = ServingConfig.from_dict({"accelerator": SIMULATED, "runtime": runtime, **spec})
    (loaded,) = load_artifact(folder, config)
    return loaded


@contextlib.asynccontextmanager
async def served(folder, source, runtime=None, **spec):
    model = load(folder, source, runtime, **spec)
    warm_up(model)
    model.module = sys.modules[type(model.running.pipeline).__module__]
    try:
        yield model
    finally:
        if hasattr(model.module, "release"):
            model.module.release.set()
        await model.close()


def rows(*values):
    return {"x": np.repeat(np.array(values, np.float32)[:, None], 4, axis=1)}


def column(*items):
    return np.array(items, dtype=object).reshape(-1, 1)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def stages(request):
    return [span for span in request.context.spans if span.stage != "forward"]


def batches(request):
    return [(span.stage, span.batch_rows, span.padding) for span in stages(request)]


async def test_each_stage_pads_to_its_own_buckets(tmp_path):
    async with served(tmp_path, TWO_MODELS) as model:
        request = submit(model, rows(1))
        assert (await request.outputs)["y"].tolist() == [[7] * 4]
        assert batches(request) == [("first", 1, 4), ("second", 1, 0)]
        assert model.statistics.padded_rows == 4


async def test_more_rows_than_a_stage_holds_are_split(tmp_path):
    async with served(tmp_path, TWO_MODELS) as model:
        request = submit(model, rows(*range(7)))
        assert (await request.outputs)["y"][:, 0].tolist() == [4 * x + 3 for x in range(7)]
        sizes = [(stage, size) for stage, size, _ in batches(request)]
        assert sorted(sizes) == [("first", 2), ("first", 5), ("second", 1), *[("second", 2)] * 3]


ONE_STAGE = """
    class P(Pipeline):
        inputs, outputs = [Tensor("x", "FP32", [-1])], [Tensor("y", "FP32", [-1])]
        model = CompiledStage("stage.onnx", ARGUMENTS)

        def forward(self, x):
            return self.model(x)
"""


@pytest.mark.parametrize(
    ("arguments", "batching"),
    [("", {}), ("batching=False", {"maxDelay": "5ms"}), ("", {"enabled": False})],
)
async def test_a_stage_that_mixes_rows_gets_each_request_whole(tmp_path, arguments, batching):
    graph = Graph()
    graph.save(tmp_path / "stage.onnx", MIXING["running sum"](graph, "x"))
    source = ONE_STAGE.replace("ARGUMENTS", arguments)
    async with served(tmp_path, source, batching=batching) as model:
        answers = await asyncio.gather(*(infer(model, rows(*[n] * 40)) for n in (1, 2)))
        assert [answer["y"][-1, 0] for answer in answers] == [40, 80]


async def test_a_stage_takes_the_resources_lengths(tmp_path):
    tiny_models.identity(tmp_path / "stage.onnx")
    lengths = {"buckets": [8], "outputs": [{"name": "y"}]}
    source = ONE_STAGE.replace("ARGUMENTS", "")
    async with served(tmp_path, source, batching={"lengths": lengths}) as model:
        # The simulated card would refuse the length 4.
        assert (await infer(model, rows(3)))["y"].tolist() == [[3] * 4]
    with pytest.raises(Failure, match="no batched stage has 'z'"):
        load(tmp_path, source, batching={"lengths": lengths | {"outputs": [{"name": "z"}]}})


async def test_requests_share_a_batch_and_get_their_own_rows(tmp_path):
    source = TWO_MODELS.replace("self.second(x=self.first(x))", "self.first(x)")
    async with served(tmp_path, source, batching={"maxDelay": "1m"}) as model:
        requests = [submit(model, rows(x)) for x in range(5)]
        assert [(await request.outputs)["y"][0, 0] for request in requests] == [1, 3, 5, 7, 9]
        assert batches(requests[0]) == [("first", 5, 0)]


async def test_the_card_works_while_a_python_stage_is_busy(tmp_path):
    async with served(tmp_path, GATED) as model:
        held = submit(model, rows(1))
        await asyncio.to_thread(model.module.entered.acquire)
        later = submit(model, rows(2))
        await until(lambda: model.statistics.rows == 2)
        assert not held.outputs.done()
        model.module.release.set()
        assert (await later.outputs)["y"][0, 0] == 5


async def test_a_full_queue_refuses_and_a_caller_who_left_is_not_computed(tmp_path):
    async with served(tmp_path, GATED, batching={"maxQueueSize": 2}) as model:
        running = submit(model, rows(0))
        await asyncio.to_thread(model.module.entered.acquire)
        leaving, staying = submit(model, rows(1)), submit(model, rows(2))
        await until(lambda: len(stages(leaving)) == len(stages(staying)) == 2)
        with pytest.raises(QueueFull):
            submit(model, rows(3))
        leaving.outputs.cancel()
        await until(lambda: model.queue_depth == 1)
        model.module.release.set()
        await asyncio.gather(running.outputs, staying.outputs)
    assert model.module.seen == [1, 5]


async def test_the_timeout_counts_waiting_and_not_work(tmp_path):
    async with served(tmp_path, GATED) as model:
        running = submit(model, rows(0))
        await asyncio.to_thread(model.module.entered.acquire)
        with pytest.raises(Busy, match="timeout expired"):
            await submit(model, rows(1), timeout=0.05).outputs
        model.module.release.set()
        assert (await running.outputs)["y"][0, 0] == 1


async def test_the_timeout_holds_in_a_compiled_stage(tmp_path):
    batching = {"maxDelay": "1m", "timeout": "50ms"}
    async with served(tmp_path, TWO_MODELS, batching=batching) as model:
        with pytest.raises(Busy, match="timeout expired"):
            await infer(model, rows(1))


@pytest.mark.parametrize(
    "parameters",
    [{"hang_timeout": "20ms", "model.hang_timeout": "1h"}, {"gate.hang_timeout": "20ms"}],
)
async def test_a_python_stage_that_outlasts_its_own_limit_is_named(tmp_path, parameters):
    async with served(tmp_path, GATED, {"parameters": parameters}) as model:
        assert not model.fault()
        submit(model, rows(0))
        await asyncio.to_thread(model.module.entered.acquire)
        await until(lambda: model.fault())
        assert model.fault().reason == "HandlerFailed"
        assert "the stage gate of" in model.fault().message
        assert "runtime.parameters.gate.hang_timeout, 0.02 s" in model.fault().message


async def test_a_stage_may_have_longer_than_the_rest_of_its_pipeline(tmp_path):
    parameters = {"hang_timeout": "1ms", "model.hang_timeout": "1h", "gate.hang_timeout": "1h"}
    async with served(tmp_path, GATED, {"parameters": parameters}) as model:
        submit(model, rows(0))
        await asyncio.to_thread(model.module.entered.acquire)
        await asyncio.sleep(0.01)
        assert not model.fault()


def hold(model, stage):
    """From now on the calls of a compiled stage stay on the card, until the event is set."""
    (running,) = (each for each in model.models if each.name == stage)
    entered, release = threading.Semaphore(0), threading.Event()

    def held(run, inputs):
        entered.release()
        assert release.wait(60)
        return run(inputs)

    for instance in running.instances:
        instance.backend.run = partial(held, instance.backend.run)
    return entered, release


EITHER = TWO_MODELS.replace(
    "self.second(x=self.first(x))", "self.first(x) if x[0, 0] else self.second(x)"
)


async def test_a_compiled_stage_has_its_own_limit_which_waiting_for_the_card_does_not_use(tmp_path):
    async with served(tmp_path, EITHER, {"parameters": {"second.hang_timeout": "20ms"}}) as model:
        (in_first, free_first), (_, free_second) = hold(model, "first"), hold(model, "second")
        on_card = submit(model, rows(1))
        await asyncio.to_thread(in_first.acquire)
        behind = submit(model, rows(0))
        await asyncio.sleep(0.05)
        assert not model.fault()
        freed = time.monotonic()
        free_first.set()
        await until(lambda: model.fault())
        fault = model.fault()
        free_second.set()
        await asyncio.gather(on_card.outputs, behind.outputs)
    assert fault.reason == "DeviceHung"
    assert "the stage second of" in fault.message
    assert stages(behind)[0].queued < freed < stages(behind)[0].started


@pytest.mark.parametrize("worker", ["false", "true"])
async def test_stages_that_share_a_card_never_run_at_once_and_count_it_once(tmp_path, worker):
    runtime = {"parameters": {"latency": "20ms", "worker": worker}}
    async with served(tmp_path, EITHER, runtime, batching={"maxBatchSize": 1}) as model:
        began = time.monotonic()
        requests = [submit(model, rows(n % 2)) for n in range(6)]
        await asyncio.gather(*(request.outputs for request in requests))
        assert model.info.instance_count == 1
        assert 6 * 0.02 <= model.busy_seconds <= time.monotonic() - began
    on_card = sum(stages(each)[0].finished - stages(each)[0].started for each in requests)
    assert on_card == pytest.approx(model.busy_seconds, rel=0.4)


def test_calls_that_overlap_on_a_card_count_once():
    card, began = Card(), time.monotonic()
    with card.busy(), card.busy():
        time.sleep(0.01)
        assert 0.01 <= card.busy_seconds <= time.monotonic() - began
    assert card.busy_seconds == card.busy_seconds


async def test_each_card_counts_and_a_stage_on_the_cpu_does_not(tmp_path):
    source = EITHER.replace("buckets=[1, 2]", "backend='onnx'")
    async with served(tmp_path, source, accelerator=SIMULATED | {"count": 2}) as model:
        await infer(model, rows(0))
        assert (model.info.instance_count, model.busy_seconds) == (2, 0)
        entered, release = hold(model, "first")
        requests = [submit(model, rows(*[1] * 5)) for _ in range(2)]
        for _ in requests:
            await asyncio.to_thread(entered.acquire)
        before = model.busy_seconds
        await asyncio.sleep(0.02)
        assert model.busy_seconds - before >= 2 * 0.019
        release.set()


async def test_without_a_card_the_stages_instances_count(tmp_path):
    async with served(tmp_path, TWO_MODELS, accelerator={}) as model:
        await infer(model, rows(1))
        assert model.info.instance_count == 2
        assert model.busy_seconds > 0


async def test_forward_and_a_stage_that_failed_have_their_spans(tmp_path):
    source = GATED.replace("assert release.wait(60)", "1 / 0")
    async with served(tmp_path, source) as model:
        request = submit(model, rows(1))
        with pytest.raises(InferenceError):
            await request.outputs
    spans = request.context.spans
    assert [span.stage for span in spans] == ["forward", "model", "forward", "gate", "forward"]
    moments = [moment for span in spans for moment in (span.queued, span.started, span.finished)]
    assert moments == sorted(moments)


async def test_large_tensors_made_of_small_requests_are_bounded(tmp_path):
    large = "np.broadcast_to(x[:1, :1], (1, 200 << 20))"
    source = GATED.replace("self.model(x)", large).replace("return x", "return x[:, :4]")
    async with served(tmp_path, source) as model:
        first = submit(model, rows(1))
        await asyncio.to_thread(model.module.entered.acquire)
        with pytest.raises(Busy, match=f"may hold {1 << 30} bytes"):
            await infer(model, rows(2))
        model.module.release.set()
        await first.outputs
        assert (await infer(model, rows(3)))["y"][0, 0] == 3


async def test_a_request_that_waits_for_a_thread_times_out_and_lets_go_of_its_tensors(tmp_path):
    source = GATED.replace("self.gate(self.model(x))", "self.gate(x)").replace("model = ", "# ")
    async with served(tmp_path, source) as model:
        holding = [submit(model, rows(0)) for _ in range(32)]
        inputs = rows(1)
        tensor = weakref.ref(inputs["x"])
        late = submit(model, inputs, timeout=0.01).outputs
        del inputs
        await asyncio.wait([late])
        assert type(late.exception()) is QueueTimeout
        await until(lambda: tensor() is None)
        assert not any(each.outputs.done() for each in holding)


async def test_a_forward_that_hangs_between_stages_fails_liveness(tmp_path):
    source = GATED.replace("self.gate(self.model(x))", "release.wait(60) and x")
    async with served(tmp_path, source, {"parameters": {"hang_timeout": "20ms"}}) as model:
        request = submit(model, rows(0))
        await until(lambda: model.fault())
        request.outputs.cancel()
        await asyncio.sleep(0)
        assert model.fault()
        model.module.release.set()
        await until(lambda: not model.fault())


async def test_a_stage_may_reuse_its_buffer(tmp_path):
    source = f"""
    barrier = threading.Barrier(2, timeout=60)

    class Fill(PythonStage):
        def load(self):
            self.buffer = np.zeros((1, 4), np.float32)

        def forward(self, x):
            self.buffer[:] = x
            return self.buffer, {{"views": [self.buffer[:]]}}

    class P(Pipeline):{TENSORS}
        fill = Fill()

        def forward(self, x):
            whole, more = self.fill(x)
            barrier.wait()
            return whole + more["views"][0]
    """
    async with served(tmp_path, source) as model:
        answers = await asyncio.gather(infer(model, rows(1)), infer(model, rows(5)))
        assert [each["y"][0, 0] for each in answers] == [2, 10]


async def test_input_that_is_too_long_for_a_stage_is_the_callers_fault(tmp_path):
    source = TWO_MODELS.replace("self.first(x)", "self.first(np.tile(x, 2))")
    async with served(tmp_path, source) as model:
        with pytest.raises(BadRequest, match=r"shape \[-1, 4\], not \[1, 8\]"):
            await infer(model, rows(1))


async def test_instances_work_at_once_and_share_no_state(tmp_path):
    source = f"""
    barrier = threading.Barrier(2, timeout=60)

    class Meet(PythonStage):
        def __init__(self):
            self.calls = []

        def forward(self, x):
            self.calls.append(x)
            barrier.wait()
            return x * len(self.calls)

    class P(Pipeline):{TENSORS}
        def __init__(self):
            self.meet = Meet()

        def forward(self, x):
            return self.meet(x)
    """
    async with served(tmp_path, source, {"parameters": {"meet.instances": "2"}}) as model:
        answers = await asyncio.gather(infer(model, rows(3)), infer(model, rows(4)))
        assert [each["y"][0, 0] for each in answers] == [3, 4]


async def test_a_pipeline_may_be_a_stage_and_use_a_model_with_several_tensors(tmp_path):
    tiny_models.add_sub(tmp_path / "add_sub.onnx", batch=2, width=4)
    source = """
    class Inner(Pipeline):
        model = CompiledStage("add_sub.onnx")

        def load(self):
            self.offset = int(self.parameters["offset"])

        def forward(self, x):
            return self.model(x, INPUT1=np.full_like(x, self.offset))

    class P(Pipeline):
        inputs = [Tensor("x", "FP32", [4]), Tensor("unit", "BYTES", [1])]
        outputs = [Tensor("sum", "INT32", [4]), Tensor("label", "BYTES", [1])]
        inner = Inner()

        def forward(self, x, unit):
            total, difference = self.inner(x)
            return total, [f"{row[0]} {text}" for row, text in zip(difference, decode_texts(unit))]
    """
    async with served(tmp_path, source, {"parameters": {"offset": "10"}}) as model:
        request = submit(model, rows(1) | {"unit": column("µs".encode())})
        outputs = await request.outputs
        assert outputs["sum"].tolist() == [[11] * 4]
        assert outputs["label"].tolist() == [["-9 µs".encode()]]
        assert batches(request) == [("inner.model", 1, 1)]


async def test_bad_input_and_bugs_fail_their_own_request(tmp_path, caplog):
    tiny_models.lookup(tmp_path / "lookup.onnx")
    source = """
    class Width(PythonStage):
        def forward(self, image):
            return [[each.width + 0 // (each.width - 3)] for each in decode_images(image)]

    class P(Pipeline):
        inputs = [Tensor("image", "BYTES", [1])]
        outputs = [Tensor("value", "FP32", [1])]
        width = Width()
        lookup = CompiledStage("lookup.onnx", buckets=[2], max_delay="1m")

        def forward(self, image):
            return self.lookup(self.width(image))
    """

    def png(width):
        Image.new("RGB", (width, 1)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    async with served(tmp_path, source) as model:
        calls = [infer(model, {"image": column(body)}) for body in (png(2), b"?", png(3), png(12))]
        good, undecodable, bug, refused = await asyncio.gather(*calls, return_exceptions=True)
    assert good["value"].tolist() == [[20]]
    assert type(undecodable) is BadRequest
    assert "not an image" in str(undecodable)
    assert type(refused) is BadRequest
    assert type(bug) is InferenceError
    assert str(bug).startswith("the stage width failed: ZeroDivisionError")
    assert "each.width - 3" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("self.first(x, x)", "the stage first takes x, but was given 2 inputs"),
        ("self.first(z=x)", "the stage first takes x"),
        ("self.first(x[:, :2])", r"takes 'x' with the shape \[-1, 4\], not \[1, 2\]"),
        ("self.first(x[:0])", "at least one"),
        ("self.first([['a'] * 4])", "the stage first cannot be run"),
        ("CompiledStage('any.onnx')(x)", "is not a stage of the running pipeline"),
        ("None", "returned nothing"),
        ("sys.exit(3)", "forward failed: SystemExit"),
    ],
)
async def test_a_mistake_in_forward_is_named(tmp_path, call, message):
    async with served(tmp_path, TWO_MODELS.replace("self.second(x=self.first(x))", call)) as model:
        with pytest.raises(InferenceError, match=message):
            await infer(model, rows(1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("five.onnx", "gone.onnx", "the stage first: the model 'gone.onnx' is missing"),
        ("five.onnx", "../five.onnx", "must lie inside"),
        ("five.onnx", "model.rbln", "cannot run model.rbln.*ONNX source"),
        ('"five.onnx"', '"five.onnx", buckets=[4]', r"first: .*compiled for \[5\]"),
        ("[1, 2]", "[0]", "second: buckets and max_batch_size must be whole numbers"),
        ("[1, 2]", "[1], max_delay=5", "max_delay: '5' is not a duration"),
        ("[1, 2]", "[1], parameters={'latncy': '1ms'}", "no backend has the parameter latncy"),
        ("forward(self, x)", "forward(self, pixels)", r"must take its inputs \['x'\]"),
        ("def forward", "async def forward", "must not be async"),
        ("def forward", "def other", "P has no forward"),
        ("def forward", "def predict", "predict would never run"),
        ('CompiledStage("five.onnx")', "PythonStage()", "the stage first has no forward"),
        ("outputs =", "other =", "does not describe its tensors"),
    ],
)
def test_a_pipeline_that_cannot_work_does_not_load(tmp_path, old, new, message):
    (tmp_path / "model.rbln").touch()
    with pytest.raises(Failure, match=message):
        load(tmp_path, TWO_MODELS.replace(old, new))


@pytest.mark.parametrize(("in_code", "in_resource"), [(None, None), ("qaic", "onnx")])
async def test_the_same_code_runs_on_the_onnx_source(tmp_path, in_code, in_resource):
    tiny_models.affine(tmp_path / "stage" / "source.onnx")
    (tmp_path / "stage" / "programqpc.bin").touch()
    stage = f'"stage", buckets=[5], backend={in_code!r}, parameters={{"num_activations": "2"}}'
    source = TWO_MODELS.replace('"five.onnx"', stage)
    async with served(tmp_path, source, {"backend": in_resource}, accelerator={}) as model:
        request = submit(model, rows(1))
        assert (await request.outputs)["y"][0, 0] == 7
        assert stages(request)[0].placement == "cpu (onnx)"


async def test_a_stage_may_stay_on_the_cpu_and_the_resource_caps_every_stage(tmp_path):
    source = TWO_MODELS.replace("buckets=[1, 2]", "backend='onnx'")
    async with served(tmp_path, source, batching={"maxBatchSize": 3}) as model:
        request = submit(model, rows(1, 2, 3))
        await request.outputs
        places = [span.placement for span in stages(request)]
        assert places == ["simulated-npu (simulated)", "cpu (onnx)"]
        assert batches(request) == [("first", 3, 2), ("second", 3, 0)]
        request = submit(model, rows(*range(100)))
        assert (await request.outputs)["y"][:, 0].tolist() == [4 * x + 3 for x in range(100)]
        assert max(size for _, size, _ in batches(request)) == 3
        with pytest.raises(BadRequest, match=r"1 to 1024 rows.*batching.maxBatchSize"):
            submit(model, rows(*range(1025)))
