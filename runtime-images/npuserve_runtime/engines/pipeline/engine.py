"""Serves a pipeline: admits its requests, and runs each one's `forward` in a thread."""

import asyncio
import contextvars
import inspect
import logging
import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.backends.user_code import defines
from npuserve_runtime.batching.batch import measure
from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    REQUEST_OVERHEAD_BYTES,
    Execution,
    PendingRequest,
    QueueFull,
    RequestContext,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.contract.config import DeclaredBatching, Lengths, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import ModelInfo, RawRoute, diagnose
from npuserve_runtime.engines.handler_route import HandlerRoute
from npuserve_runtime.engines.pipeline.context import CURRENT, Cancelled, PipelineContext
from npuserve_runtime.engines.pipeline.running import RunningPipeline
from npuserve_runtime.models.declared import read_declared, resolve_signature
from npuserve_runtime.models.handlers import Processing
from npuserve_runtime.models.instance import SignatureAdapter
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.sdk.pipeline import Pipeline

_log = logging.getLogger(__name__)

# `forward` gets a request whole, and its Python stages hold every row at once.
_MAX_REQUEST_ROWS = 1024
# For each device, one batch runs, the next is queued and a third is in the Python stages.
_BATCHES_UNDER_WAY = 3
_FEWEST_THREADS, _MOST_THREADS = 32, 1024


@dataclass(slots=True, eq=False)
class PipelineRequest(PendingRequest):
    context: PipelineContext = field(default_factory=PipelineContext)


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
        hang_timeout = InstanceSettings.from_parameters(config.parameters, None).hang_timeout
        self._hang_timeout = max([hang_timeout, *(each.hang_timeout or 0 for each in self._stages)])
        self._handler = None
        if defines(cls, "preprocess"):
            processing = Processing(running.pipeline, signature, hang_timeout)
            self._handler = HandlerRoute(processing, self)
        self.routes: Mapping[str, RawRoute] = {"/": self._handler} if self._handler else {}
        self._adapter = SignatureAdapter(signature)
        self._batchers = [stage.batcher for stage in running.compiled_stages]
        self._max_queue_bytes = max_queue_bytes(config)
        self._threads = ThreadPoolExecutor(_thread_count(running), "forward")
        self._whole_requests = Statistics()
        self._requests: set[PipelineRequest] = set()
        # Those that hold a thread, whether or not their callers still wait.
        self._under_way: set[PipelineContext] = set()
        self._held_bytes = 0
        self._closed = False

    def submit(self, inputs: Arrays, context: RequestContext) -> PipelineRequest:
        rows, layout, length = measure(inputs, self.policy)
        size = REQUEST_OVERHEAD_BYTES + size_in_bytes(inputs)
        self.require_room(size)

        now = time.monotonic()
        in_thread = PipelineContext(context.queue_deadline(self.policy, now) - now)
        outputs = asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.Context().run, self._forward, inputs, in_thread, now
        )
        request = PipelineRequest(
            inputs, rows, layout, length, size, now, math.inf, outputs, context=in_thread
        )
        self._requests.add(request)
        self._held_bytes += size
        outputs.add_done_callback(partial(self._finish, request))
        return request

    def require_room(self, size_in_bytes: int = 0, ahead: int = 0) -> None:
        """Raises QueueFull unless a request fits, behind `ahead` that are yet to be submitted."""
        if self._closed:
            raise QueueFull("the model is shutting down")
        waiting = self.queue_depth + ahead
        if waiting and (
            waiting >= (self.policy.max_queue_size or math.inf)
            or self._held_bytes + size_in_bytes > self._max_queue_bytes
        ):
            raise QueueFull(QUEUE_FULL)

    @property
    def queue_depth(self) -> int:
        """The requests that no stage is working on."""
        return max(0, len(self._requests) - sum([stage.requests_running for stage in self._stages]))

    @property
    def busy_seconds(self) -> float:
        return sum(batcher.busy_seconds for batcher in self._batchers)

    def fault(self) -> Failure | None:
        """A call may hang in a stage, or in `forward` between two."""
        now = time.monotonic()
        in_stages = [stage.longest_running_call for stage in self._stages if stage.hang_timeout]
        between = [now - (each.between_stages_since or now) for each in self._under_way.copy()]
        return diagnose(
            self.info.name,
            workers_healthy=all(stage.healthy for stage in self._stages),
            processing=self._handler.processing if self._handler else None,
            longest_call=max([0.0, *in_stages, *between]),
            hang_timeout=self._hang_timeout,
        )

    @property
    def statistics(self) -> Statistics:
        """Requests are counted whole. Rows and batches are summed over the compiled stages."""
        if not self._batchers:
            return self._whole_requests
        total = replace(self._whole_requests, rows=0, batches=Statistics().batches)
        for batcher in self._batchers:
            total.rows += batcher.statistics.rows
            total.padded_rows += batcher.statistics.padded_rows
            for size, timings in batcher.statistics.batches.copy().items():
                summed = total.batches[size]
                summed.count += timings.count
                summed.assembling += timings.assembling
                summed.computing += timings.computing
                summed.delivering += timings.delivering
        return total

    def drain(self) -> None:
        for batcher in self._batchers:
            batcher.drain()

    async def close(self) -> None:
        self._closed = True
        self.drain()
        await asyncio.to_thread(self._threads.shutdown)
        if self._handler:
            self._handler.close()
        self.running.close()

    def _forward(self, inputs: Arrays, context: PipelineContext, arrived: float) -> Arrays:
        CURRENT.set(context)
        started = context.between_stages_since = time.monotonic()
        context.queue_seconds += started - arrived
        self._under_way.add(context)
        try:
            context.check()
            result = self.running.forward(self._adapter.to_model(inputs))
            return self._adapter.to_client(result, inputs, copy=True)
        except Cancelled:
            return {}
        finally:
            self._under_way.remove(context)

    def _finish(self, request: PipelineRequest, outputs: asyncio.Future[Arrays]) -> None:
        self._requests.remove(request)
        self._held_bytes -= request.size_in_bytes
        if outputs.cancelled():
            request.context.cancel()
        elif outputs.exception():
            self._whole_requests.record_failure(request)
        else:
            began = request.arrived + request.context.queue_seconds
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
        instance_count=max(1, sum(len(stage.model.instances) for stage in stages)),
        placement=", ".join(f"{stage.name} on {stage.placement}" for stage in stages) or "cpu",
        notes=notes,
    )


def _thread_count(running: RunningPipeline) -> int:
    models = [stage.model for stage in running.compiled_stages]
    on_devices = sum(len(each.instances) * (each.policy.max_batch_size or 1) for each in models)
    in_python = sum(stage.instance_count for stage in running.python_stages)
    return min(max(_BATCHES_UNDER_WAY * on_devices + 2 * in_python, _FEWEST_THREADS), _MOST_THREADS)
