"""Serves a pipeline: admits its requests, and runs each one's `forward` in a thread."""

import asyncio
import contextvars
import inspect
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.backends.user_code import defines, holds_module, import_object
from npuserve_runtime.batching.batch import measure
from npuserve_runtime.batching.request import (
    JOB_OVERHEAD_BYTES,
    QUEUE_FULL,
    Execution,
    Job,
    QueueFull,
    size_in_bytes,
)
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.contract.config import DeclaredBatching, Lengths, ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.engines.pipeline.context import CURRENT, Abandoned, Passage
from npuserve_runtime.engines.pipeline.running import PipelineBackend, TimedOut
from npuserve_runtime.models.declared import read_declared
from npuserve_runtime.models.handlers.processing import Processing
from npuserve_runtime.models.hosting import Hosting
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.resolve_signature import resolve_signature
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.triton_config.effective import effective_config
from npuserve_runtime.sdk.pipeline import Pipeline

_log = logging.getLogger(__name__)

# `forward` gets a request whole, and its Python stages hold every row at once.
_MAX_REQUEST_ROWS = 1024


@dataclass(frozen=True, kw_only=True)
class LoadedPipeline(LoadedModel):
    backend: PipelineBackend

    def warm_up(self) -> None:
        """Only the compiled stages: made-up input would mean nothing to the others."""
        for stage in self.backend.compiled_stages:
            stage.model.warm_up()


def find_pipeline(directory: Path, config: ServingConfig) -> type[Pipeline] | None:
    if config.handler is None or config.backend == "python":
        return None
    if not holds_module(directory, config.handler):
        return None
    try:
        found = import_object(config.handler, directory)
    except Failure as failure:
        # A handler with `predict` may import an SDK that only `runtime.python` has.
        if config.python and isinstance(failure.__cause__, ImportError):
            return None
        raise
    return found if isinstance(found, type) and issubclass(found, Pipeline) else None


def load_pipeline(cls: type[Pipeline], directory: Path, config: ServingConfig) -> LoadedPipeline:
    if defines(cls, "predict"):
        raise Failure(
            Reason.HANDLER_FAILED, f"{cls.__name__} is a pipeline, whose predict would never run"
        )
    name = config.model_name or directory.name
    with ExitStack() as cleanup:
        backend = PipelineBackend(cls, directory, config)
        cleanup.callback(backend.close)
        declared = read_declared(config, ModelConfig(), directory)
        batched = config.batching.enabled is not False
        signature = resolve_signature(replace(declared, batched=batched), backend.describe())
        _check_lengths(config.batching.lengths, backend)
        _check_forward(backend.pipeline, signature)
        cleanup.pop_all()

    policy = _policy(config.batching, backend)
    # As many as batches can run at once, by which the metrics' busy time is divided.
    count = max(1, sum(len(stage.model.instances) for stage in backend.compiled_stages))
    patience = Hosting.from_parameters(config.parameters, None).hang_timeout
    processing = None
    if defines(cls, "preprocess"):
        processing = Processing(backend.pipeline, signature, patience)
    hang_timeouts = [stage.hang_timeout for stage in backend.stages if stage.hang_timeout]
    for stage in backend.stages:
        _log.info("the stage %s of %s runs on %s", stage.name, name, stage.placement)
    notes: dict[str, str] = {}
    for each in backend.compiled_stages:
        for topic, note in each.model.notes.items():
            notes[topic] = f"{notes.get(topic, '')} In the stage {each.name}: {note}.".strip()
    return LoadedPipeline(
        name=name,
        version="1",
        platform="pipeline",
        signature=signature,
        policy=policy,
        instances=(Instance(backend, signature),) * count,
        triton_config=effective_config(
            ModelConfig(), name, "python", signature, policy, count, notes
        ),
        processing=processing,
        hang_timeout=max([patience, *hang_timeouts]),
        notes=notes,
        backend=backend,
    )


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


def _check_lengths(declared: Lengths | None, backend: PipelineBackend) -> None:
    """Each stage takes the part that fits its tensors, so a wrong name would go unnoticed."""
    if declared is None:
        return
    taken = [lengths for s in backend.compiled_stages if (lengths := s.model.policy.lengths)]
    used = {each for lengths in taken for each in lengths.inputs + lengths.outputs}
    unused = [each.name for each in declared.inputs + declared.outputs if each not in used]
    if unused or not taken:
        wanted = ", ".join(map(repr, unused)) or "an input whose axis 1 varies"
        raise Failure(Reason.INVALID_CONFIG, f"batching.lengths: no batched stage has {wanted}")


def _policy(batching: DeclaredBatching, backend: PipelineBackend) -> BatchingPolicy:
    """What a whole request is held to. Requests meet only in the compiled stages."""
    stage_limits = [stage.model.policy.max_batch_size for stage in backend.compiled_stages]
    limit = batching.max_batch_size or max([DEFAULT_MAX_BATCH_SIZE, *stage_limits])
    return BatchingPolicy(
        max_batch_size=0 if batching.enabled is False else limit,
        max_request_rows=max(limit, _MAX_REQUEST_ROWS),
        max_queue_size=batching.max_queue_size,
        timeout=batching.timeout or None,
    )


# For each device, one batch runs, the next is queued and a third is in the Python stages.
_BATCHES_UNDER_WAY = 3
_FEWEST_THREADS, _MOST_THREADS = 32, 1024


@dataclass(slots=True, eq=False)
class PipelineJob(Job):
    passage: Passage = field(default_factory=Passage)


class PipelineScheduler:
    """It may be built anywhere. It then belongs to the event loop that calls `submit`."""

    def __init__(self, loaded: LoadedPipeline, max_queue_bytes: int) -> None:
        self.policy = loaded.policy
        self._run = loaded.instances[0].run
        self._stages = loaded.backend.stages
        self._batchers = [stage.batcher for stage in loaded.backend.compiled_stages]
        self._max_queue_bytes = max_queue_bytes
        self._threads = ThreadPoolExecutor(_thread_count(loaded), "forward")
        self._whole_requests = Statistics()
        self._jobs: set[PipelineJob] = set()
        # Those that hold a thread, whether or not their callers still wait.
        self._under_way: set[Passage] = set()
        self._held_bytes = 0
        self._closed = False

    def submit(
        self, inputs: Arrays, timeout: float | None = None, waited: float = 0.0
    ) -> PipelineJob:
        """Starts on checked inputs: `await job.outputs`. `timeout` may shorten the policy's."""
        rows, layout, length = measure(inputs, self.policy)
        size = JOB_OVERHEAD_BYTES + size_in_bytes(inputs)
        self.require_room(size)

        now = time.monotonic()
        passage = Passage(min(self.policy.timeout or math.inf, timeout or math.inf) - waited)
        outputs = asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.Context().run, self._forward, inputs, passage, now
        )
        job = PipelineJob(
            inputs, rows, layout, length, size, now, math.inf, outputs, passage=passage
        )
        self._jobs.add(job)
        self._held_bytes += size
        outputs.add_done_callback(partial(self._finish, job))
        return job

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
        return max(0, len(self._jobs) - sum([stage.requests_running for stage in self._stages]))

    @property
    def busy_seconds(self) -> float:
        return sum(batcher.busy_seconds for batcher in self._batchers)

    @property
    def longest_running_call(self) -> float:
        """Of a stage, or of `forward` between two. Worker processes recover by themselves."""
        now = time.monotonic()
        in_stages = [stage.longest_running_call for stage in self._stages if stage.hang_timeout]
        between = [now - (each.between_stages_since or now) for each in self._under_way.copy()]
        return max([0.0, *in_stages, *between])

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

    def stop_delaying(self) -> None:
        for batcher in self._batchers:
            batcher.stop_delaying()

    async def close(self) -> None:
        """Refuses new requests, and returns when the accepted ones are done."""
        self._closed = True
        self.stop_delaying()
        await asyncio.to_thread(self._threads.shutdown)

    def _forward(self, inputs: Arrays, passage: Passage, arrived: float) -> Arrays:
        CURRENT.set(passage)
        started = passage.between_stages_since = time.monotonic()
        passage.waited(started - arrived)
        self._under_way.add(passage)
        try:
            passage.require_wanted()
            return self._run(inputs)
        except TimedOut as carrier:
            raise carrier.args[0] from None
        except Abandoned:
            return {}
        finally:
            self._under_way.remove(passage)

    def _finish(self, job: PipelineJob, outputs: asyncio.Future[Arrays]) -> None:
        self._jobs.remove(job)
        self._held_bytes -= job.size_in_bytes
        if outputs.cancelled():
            job.passage.abandon()
        elif outputs.exception():
            self._whole_requests.record_failure(job)
        else:
            began = job.arrived + job.passage.queue_seconds
            job.execution = Execution(job.rows, 0, began, began, time.monotonic())
            self._whole_requests.record_success([job], job.execution)


def _thread_count(loaded: LoadedPipeline) -> int:
    models = [stage.model for stage in loaded.backend.compiled_stages]
    on_devices = sum(len(each.instances) * (each.policy.max_batch_size or 1) for each in models)
    in_python = sum(stage.instance_count for stage in loaded.backend.python_stages)
    return min(max(_BATCHES_UNDER_WAY * on_devices + 2 * in_python, _FEWEST_THREADS), _MOST_THREADS)
