"""Serves a pipeline: admits its requests, and runs each one's `forward` in a thread."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.backends.user_code import defines
from npuserve_runtime.batching.batch import measure
from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.batching.request import (
    REQUEST_OVERHEAD_BYTES,
    SHUTTING_DOWN,
    Execution,
    PendingRequest,
    QueueFull,
    RequestContext,
    Step,
    no_room,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.contract.config import DeclaredBatching, Lengths, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import ModelInfo, Route, hung_code
from npuserve_runtime.engines.handler_route import HandlerRoutes
from npuserve_runtime.engines.pipeline.running import RunningPipeline
from npuserve_runtime.engines.steps import (
    BATCHES_UNDER_WAY,
    StepCall,
    StepThreads,
    threads_to_wait,
)
from npuserve_runtime.models.declared import read_declared, resolve_signature
from npuserve_runtime.models.instance import SignatureAdapter
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.processing import Processing, StepsInServer
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.threads import close_in_thread

_log = logging.getLogger(__name__)

# `forward` gets a request whole, and its Python stages hold every row at once.
_MAX_REQUEST_ROWS = 1024


class PipelineEngine:
    def __init__(self, cls: type[Pipeline], directory: Path, config: ServingConfig) -> None:
        if defines(cls, "predict"):
            raise Failure(
                Reason.HANDLER_FAILED,
                f"{cls.__name__} is a pipeline, whose predict would never run",
            )
        with ExitStack() as cleanup:
            running = self.running = RunningPipeline(cls, directory, config)
            cleanup.callback(running.close)
            declared = read_declared(config, ModelConfig(), directory)
            batched = config.batching.enabled is not False
            signature = resolve_signature(replace(declared, batched=batched), running.describe())
            _check_lengths(config.batching.lengths, running)
            _check_forward(running.pipeline, signature)
            cleanup.pop_all()

        self.info = _describe(config.model_name or directory.name, running, signature, config)
        self.policy = self.info.policy
        self.models: Sequence[LoadedModel] = [stage.model for stage in running.compiled_stages]
        self._stages = running.stages
        for stage in self._stages:
            _log.info("the stage %s of %s runs on %s", stage.name, self.info.name, stage.placement)
        self._hang_timeout = InstanceSettings.from_parameters(config.parameters, None).hang_timeout
        self._adapter = SignatureAdapter(signature)
        self._batchers = [stage.batcher for stage in running.compiled_stages]
        max_bytes = self._max_queue_bytes = max_queue_bytes(config)
        count = _thread_count(running)
        self._threads = StepThreads(Step.PYTHON, "forward", turns=count, max_bytes=max_bytes)
        self._handler = HandlerRoutes(
            Processing(StepsInServer(running.pipeline), signature, self._hang_timeout),
            self,
            max_bytes,
            count,
        )
        self.routes: Sequence[Route] = self._handler.routes
        self._whole_requests = Statistics()
        self._requests = self._held_bytes = 0
        self._closed = False

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest:
        rows, layout, length = measure(inputs, self.policy)
        size = REQUEST_OVERHEAD_BYTES + size_in_bytes(inputs)
        self.require_room(size)

        now = time.monotonic()
        call = StepCall(context, context.queue_deadline(self.policy, now) - now)
        outputs = self._threads.start(call, partial(self._forward, inputs))
        request = PendingRequest(
            inputs, rows, layout, length, size, now, math.inf, outputs, context
        )
        self._requests += 1
        self._held_bytes += size
        outputs.add_done_callback(partial(self._finish, request, call))
        return request

    def require_room(self, size_in_bytes: int = 0, ahead: int = 0) -> None:
        """Raises QueueFull unless a request fits, behind `ahead` that are yet to be submitted."""
        if self._closed:
            raise QueueFull(SHUTTING_DOWN)
        waiting = self.queue_depth + ahead
        is_full = waiting >= (self.policy.max_queue_size or math.inf)
        if waiting and (is_full or self._held_bytes + size_in_bytes > self._max_queue_bytes):
            raise no_room(is_full, self._max_queue_bytes)

    @property
    def queue_depth(self) -> int:
        """The requests that no stage is working on."""
        return max(0, self._requests - sum([stage.requests_running for stage in self._stages]))

    @property
    def busy_seconds(self) -> float:
        """Stages on the CPU count only in a pipeline that uses no card."""
        if cards := self.running.cards.values():
            return sum(card.busy_seconds for card in cards)
        return sum(batcher.busy_seconds for batcher in self._batchers)

    def fault(self) -> Failure | None:
        name, limit = self.info.name, self._hang_timeout
        if in_stage := next(filter(None, (stage.fault(name) for stage in self._stages)), None):
            return in_stage
        if self._threads.longest_running_call > limit:
            return hung_code("the pipeline's forward", name, limit)
        return self._handler.fault(name)

    @property
    def statistics(self) -> Statistics:
        """Requests are counted whole. Rows and batches are summed over the compiled stages."""
        if not self._batchers:
            return self._whole_requests
        total = replace(self._whole_requests, rows=0, batches=Statistics().batches)
        for batcher in self._batchers:
            total.include_batches(batcher.statistics)
        return total

    def drain(self) -> None:
        for batcher in self._batchers:
            batcher.drain()

    async def close(self) -> None:
        self._closed = True
        self.drain()
        self._threads.close()
        while self._threads.unfinished:
            await asyncio.sleep(0.005)
        self._handler.close()
        await close_in_thread(self.running.close)

    def _forward(self, inputs: Arrays) -> Arrays:
        result = self.running.forward(self._adapter.to_model(inputs))
        return self._adapter.to_client(result, inputs, copy=True)

    def _finish(
        self, request: PendingRequest, call: StepCall, outputs: asyncio.Future[Arrays]
    ) -> None:
        self._requests -= 1
        self._held_bytes -= request.size_in_bytes
        if outputs.cancelled():
            return
        if outputs.exception():
            self._whole_requests.record_failure(request)
        else:
            began = request.arrived + call.queue_seconds
            request.execution = Execution(request.rows, 0, began, began, time.monotonic())
            self._whole_requests.record_success([request], request.execution)


def _check_forward(pipeline: Pipeline, signature: Signature) -> None:
    name, inputs = type(pipeline).__name__, [tensor.name for tensor in signature.inputs]
    if inspect.iscoroutinefunction(pipeline.forward):
        raise Failure(
            Reason.HANDLER_FAILED, f"{name}.forward must not be async: it runs in a thread"
        )
    try:
        inspect.signature(pipeline.forward).bind(**dict.fromkeys(inputs))
    except TypeError as error:
        raise Failure(
            Reason.HANDLER_FAILED, f"{name}.forward must take its inputs {inputs} by name: {error}"
        ) from None


def _check_lengths(declared: Lengths | None, running: RunningPipeline) -> None:
    """Each stage takes the part that fits its tensors, so a wrong name would go unnoticed."""
    if declared is None:
        return
    taken = [lengths for s in running.compiled_stages if (lengths := s.model.policy.lengths)]
    used = {each for lengths in taken for each in lengths.inputs + lengths.outputs}
    unused = [each.name for each in declared.inputs + declared.outputs if each not in used]
    if unused or not taken:
        missing = ", ".join(map(repr, unused)) or "an input whose axis 1 varies"
        raise Failure(Reason.INVALID_CONFIG, f"batching.lengths: no batched stage has {missing}")


def _policy(batching: DeclaredBatching, running: RunningPipeline) -> BatchingPolicy:
    """What a whole request is held to. Requests meet only in the compiled stages."""
    stage_limits = [stage.model.policy.max_batch_size for stage in running.compiled_stages]
    limit = batching.max_batch_size or max([DEFAULT_MAX_BATCH_SIZE, *stage_limits])
    return BatchingPolicy(
        max_batch_size=0 if batching.enabled is False else limit,
        max_request_rows=max(limit, _MAX_REQUEST_ROWS),
        max_queue_size=batching.max_queue_size,
        timeout=batching.timeout or None,
    )


def _describe(
    name: str, running: RunningPipeline, signature: Signature, config: ServingConfig
) -> ModelInfo:
    stages = running.compiled_stages
    notes: dict[str, str] = {}
    for stage in stages:
        for topic, note in stage.model.notes.items():
            notes[topic] = f"{notes.get(topic, '')} In the stage {stage.name}: {note}.".strip()
    return ModelInfo(
        name=name,
        platform="pipeline",
        backend="python",
        signature=signature,
        policy=_policy(config.batching, running),
        instance_count=len(running.cards) or sum(len(s.model.instances) for s in stages) or 1,
        placement=", ".join(f"{stage.name} on {stage.placement}" for stage in stages) or "cpu",
        notes=notes,
    )


def _thread_count(running: RunningPipeline) -> int:
    on_devices = sum(stage.model.rows_at_once for stage in running.compiled_stages)
    in_python = sum(stage.instance_count for stage in running.python_stages)
    return threads_to_wait(BATCHES_UNDER_WAY * on_devices + 2 * in_python)
