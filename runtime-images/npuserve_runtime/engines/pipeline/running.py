"""A pipeline with its stages running."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.base import Arrays, Description
from npuserve_runtime.backends.datatypes import plain_buffer
from npuserve_runtime.backends.errors import for_caller, starting_user_code
from npuserve_runtime.backends.python import describe_tensors
from npuserve_runtime.backends.user_code import load_handler
from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import with_prefix
from npuserve_runtime.engines.pipeline.cards import Card
from npuserve_runtime.engines.pipeline.compiled_stage import RunningCompiledStage, load_stage_model
from npuserve_runtime.engines.pipeline.python_stage import RunningPythonStage
from npuserve_runtime.engines.pipeline.stage_calls import StageCalls
from npuserve_runtime.engines.pipeline.structure import Member, take_members
from npuserve_runtime.sdk.pipeline import CompiledStage, Pipeline, PythonStage
from npuserve_runtime.sdk.routes import declared_routes

RunningStage = RunningCompiledStage | RunningPythonStage
# Decoded images for three full batches may be several times what a queue of requests holds.
_QUEUES_OF_TENSORS = 4


class RunningPipeline:
    """`forward` may be called from many threads at once."""

    def __init__(self, cls: type[Pipeline], directory: Path, config: ServingConfig) -> None:
        self._directory, self._config = directory, config
        self.compiled_stages: list[RunningCompiledStage] = []
        self.python_stages: list[RunningPythonStage] = []
        # By number, those that the stages use.
        self.cards: defaultdict[int, Card] = defaultdict(Card)
        self._calls = StageCalls(_QUEUES_OF_TENSORS * max_queue_bytes(config))
        with starting_user_code(f"creating the pipeline {cls.__name__}"):
            self.pipeline = cls()
            members = list(take_members(self.pipeline))
        with ExitStack() as cleanup:
            self._loop = cleanup.enter_context(_loop_in_thread())
            for member in members:
                self._start_stage(member, cleanup)
            nested = [each.part for each in members if isinstance(each.part, Pipeline)]
            for pipeline in *reversed(nested), self.pipeline:
                self._load(pipeline)
            self.close = cleanup.pop_all().close
        self.stages: list[RunningStage] = [*self.python_stages, *self.compiled_stages]

    def describe(self) -> Description:
        inputs, outputs = self.pipeline.inputs, self.pipeline.outputs
        return Description(describe_tensors(inputs), describe_tensors(outputs))

    def forward(self, inputs: Arrays) -> Any:
        writable = {name: plain_buffer(array) for name, array in inputs.items()}
        try:
            return self.pipeline.forward(**writable)
        except (Exception, SystemExit) as error:
            raise for_caller(error, "the pipeline's forward") from None

    def _start_stage(self, member: Member, cleanup: ExitStack) -> None:
        name, stage, directory, config = member.name, member.part, self._directory, self._config
        if route := next(declared_routes(type(stage)), None):
            raise Failure(
                Reason.HANDLER_FAILED,
                f"the stage {name} has the route {route.method} {route.path}, which would never"
                " run. Move it to the pipeline that runtime.handler names",
            )
        overrides = with_prefix(config.parameters, f"{name}.")
        if isinstance(stage, PythonStage):
            running = RunningPythonStage(name, stage, directory, config, overrides, cleanup)
            self.python_stages.append(running)
            stage._dispatch = partial(self._calls.call, running.call)
        elif isinstance(stage, CompiledStage):
            try:
                model, placement = load_stage_model(name, stage, directory, config, overrides)
            except Failure as failure:
                raise Failure(failure.reason, f"the stage {name}: {failure.message}") from failure
            cleanup.callback(model.close)
            compiled = RunningCompiledStage(model, placement, self.cards, self._loop)
            cleanup.callback(compiled.close)
            self.compiled_stages.append(compiled)
            stage._dispatch = partial(self._calls.call, compiled.call)

    def _load(self, pipeline: Pipeline) -> None:
        name = type(pipeline).__name__
        if type(pipeline).forward is Pipeline.forward:
            raise Failure(Reason.HANDLER_FAILED, f"the pipeline {name} has no forward method")
        with starting_user_code(f"loading the pipeline {name}"):
            load_handler(pipeline, self._directory, self._config.parameters)


@contextmanager
def _loop_in_thread() -> Iterator[asyncio.AbstractEventLoop]:
    """The batchers' own, so that no stage waits while the server's loop decodes a request."""
    loop = _new_loop()
    thread = threading.Thread(target=loop.run_forever, name="stage-batchers", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _new_loop() -> asyncio.AbstractEventLoop:
    """To wake asyncio's own loop, a device's thread would give up the interpreter, and idle."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
