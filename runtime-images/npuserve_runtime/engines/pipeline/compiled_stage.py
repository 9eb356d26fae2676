"""A compiled stage: its model, and the batches that the threads of many requests share."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.batching.request import RequestContext, Span
from npuserve_runtime.contract.config import (
    DeclaredBatching,
    DeclaredTensor,
    Hardware,
    ServingConfig,
)
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import diagnose
from npuserve_runtime.engines.pipeline.cards import Card, StageBatcher
from npuserve_runtime.engines.steps import StepCall
from npuserve_runtime.models.conversion import to_array
from npuserve_runtime.models.instance_settings import unknown_parameters
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.policy import MAX_REQUEST_ROWS, BatchingPolicy
from npuserve_runtime.models.selection import choose_backend, file_inside
from npuserve_runtime.models.signature import TensorSpec, is_too_long, shape_fits
from npuserve_runtime.sdk.handler import BadRequest
from npuserve_runtime.sdk.pipeline import CompiledStage

_MODEL_BACKENDS = [name for name, kind in BACKENDS.items() if kind.files]


def load_stage_model(
    name: str,
    stage: CompiledStage,
    directory: Path,
    config: ServingConfig,
    overrides: Mapping[str, str],
) -> tuple[LoadedModel, str]:
    """The model and its placement. `overrides` are the parameters that name this stage."""
    location = file_inside(directory, stage.path, "the model")
    settings = replace(
        config,
        model_name=name,
        handler=None,
        # `runtime.backend: onnx` swaps every stage for its source.
        backend="onnx" if config.backend == "onnx" else stage.backend or config.backend,
        parameters={},
        inputs=tuple(DeclaredTensor(t.name, t.datatype, tuple(t.dims)) for t in stage.inputs),
        outputs=tuple(DeclaredTensor(t.name, t.datatype, tuple(t.dims)) for t in stage.outputs),
        batching=_declared_batching(stage, config.batching),
    )
    if stage.backend == "onnx" and config.hardware.default_backend != "onnx":
        # The stage stays on the CPU, beside others that use the card and its interpreter.
        settings = replace(settings, hardware=Hardware(), python=None)
    backend = choose_backend(location, settings, ModelConfig())
    if location.is_file() and not BACKENDS[backend].accepts(location):
        raise Failure(
            Reason.MODEL_LOAD_FAILED,
            f"the {backend} backend cannot run {stage.path}. Put it in a folder together with its"
            " ONNX source, and give the CompiledStage that folder",
        )
    parameters = _parameters(backend, stage, config, overrides)
    *others, model = load_models(
        location, replace(settings, backend=backend, parameters=parameters)
    )
    if others:
        for each in *others, model:
            each.close()
        raise Failure(
            Reason.INVALID_CONFIG, f"{stage.path} holds several models or versions; name one"
        )
    policy = _capped(model.policy, stage, config.batching)
    return replace(model, policy=policy), f"{settings.hardware.type} ({backend})"


def _declared_batching(stage: CompiledStage, resource: DeclaredBatching) -> DeclaredBatching:
    sizes = [*stage.buckets, *filter(lambda size: size is not None, [stage.max_batch_size])]
    if not all(type(size) is int and size > 0 for size in sizes):
        raise Failure(
            Reason.INVALID_CONFIG, "buckets and max_batch_size must be whole numbers above 0"
        )
    if not stage.batching or resource.enabled is False:
        if sizes and not stage.batching:
            raise Failure(Reason.INVALID_CONFIG, "batching=False leaves no use for batch sizes")
        return DeclaredBatching(enabled=False)
    max_delay = resource.max_delay
    if max_delay is None and stage.max_delay is not None:
        try:
            max_delay = parse_duration(str(stage.max_delay))
        except ValueError as error:
            raise Failure(Reason.INVALID_CONFIG, f"max_delay: {error}") from None
    return DeclaredBatching(
        max_batch_size=stage.max_batch_size,
        max_delay=max_delay,
        buckets=tuple(stage.buckets) or resource.buckets,
        enabled=resource.enabled,
        lengths=resource.lengths and replace(resource.lengths, shared=True),
    )


def _capped(
    policy: BatchingPolicy, stage: CompiledStage, resource: DeclaredBatching
) -> BatchingPolicy:
    """The resource's sizes are for every stage, so each takes as much of them as it can hold."""
    limit = policy.max_batch_size
    if limit and resource.max_batch_size:
        fixed = policy.buckets or stage.max_batch_size
        limit = min(limit, resource.max_batch_size) if fixed else resource.max_batch_size
    preferred = resource.preferred_batch_sizes or policy.preferred_batch_sizes
    return replace(
        policy,
        max_batch_size=limit,
        preferred_batch_sizes=tuple(sorted(size for size in preferred if size <= limit)),
        # The pipeline admits or refuses a whole request, before any stage has worked on it.
        max_queue_size=None,
        timeout=None,
        allow_timeout_override=True,
        max_request_rows=MAX_REQUEST_ROWS,
    )


def _parameters(
    backend: str, stage: CompiledStage, config: ServingConfig, overrides: Mapping[str, str]
) -> dict[str, str]:
    """Leaves out those of other backends, so that the same settings serve on any hardware."""
    if "emulate" in stage.parameters:
        where = "runtime.parameters, where the model's status can show it"
        raise Failure(Reason.UNSUPPORTED_CONFIG, f"its code sets emulate, which belongs in {where}")
    for_stage = {**stage.parameters, **overrides}
    known_to_none = set.intersection(
        *(set(unknown_parameters(each, for_stage)) for each in _MODEL_BACKENDS)
    )
    if known_to_none:
        names = ", ".join(sorted(known_to_none))
        raise Failure(Reason.UNSUPPORTED_CONFIG, f"no backend has the parameter {names}")
    merged = {**stage.parameters, **config.parameters, **overrides}
    unknown = unknown_parameters(backend, merged)
    return {key: str(value) for key, value in merged.items() if key not in unknown}


class RunningCompiledStage:
    def __init__(
        self,
        model: LoadedModel,
        placement: str,
        cards: Mapping[int, Card],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.name = model.name
        self.model = model
        self.placement = placement
        self.batcher = StageBatcher(model, cards)
        self._loop = loop
        self._calls = 0

    def call(self, call: StepCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = self._bind(args, kwargs)
        self._check_rows(inputs)
        queued = time.monotonic()
        in_stage = RequestContext(id=call.context.id, deadline=queued + call.time_left)
        work = asyncio.run_coroutine_threadsafe(self._run(inputs, in_stage), self._loop)
        call.watch(work)
        try:
            arrays = work.result()
        except InferenceError as error:
            raise InferenceError(f"in the stage {self.name}, {error}") from None
        finally:
            self._take_spans(call, in_stage.spans, queued)
        # Always arrays that the next stage may change in place.
        outputs = tuple(
            np.require(arrays[tensor.name], requirements="W")
            for tensor in self.model.signature.outputs
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self.batcher.close(), self._loop).result()

    @property
    def requests_running(self) -> int:
        return max(0, self._calls - self.batcher.queue_depth)

    def fault(self, pipeline: str) -> Failure | None:
        return diagnose(
            pipeline,
            stage=self.name,
            workers_healthy=self.model.healthy,
            longest_call=self.batcher.longest_running_call,
            hang_timeout=self.model.hang_timeout,
        )

    def _take_spans(self, call: StepCall, spans: list[Span], queued: float) -> None:
        """As they are now, since a batch may run on after its request has failed."""
        now = time.monotonic()
        own = [
            replace(
                span,
                started=min(span.started, now),
                finished=min(span.finished, now),
                stage=self.name,
                placement=self.placement,
            )
            for span in spans
        ]
        if own:
            own[0].queued = queued
            call.waited(own[0].started - queued)
            call.context.spans.extend(own)

    async def _run(self, inputs: Arrays, context: RequestContext) -> Arrays:
        request = self.batcher.submit(inputs, context)
        self._calls += 1
        try:
            return await request.outputs
        finally:
            self._calls -= 1

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arrays:
        tensors = self.model.signature.inputs
        names = [tensor.name for tensor in tensors]
        given = dict(zip(names, args, strict=False)) | kwargs
        required = {tensor.name for tensor in tensors if not tensor.optional}
        if len(given) != len(args) + len(kwargs) or not required <= set(given) <= set(names):
            raise TypeError(
                f"the stage {self.name} takes {', '.join(names)}, but was given"
                f" {len(args)} inputs in order and {', '.join(kwargs) or 'none'} by name"
            )
        return {t.name: self._convert(given[t.name], t) for t in tensors if t.name in given}

    def _convert(self, value: Any, tensor: TensorSpec) -> Array:
        try:
            array = to_array(value, tensor, "the stage before it")
        except InferenceError as error:
            raise TypeError(f"the stage {self.name} cannot be run: {error}") from None
        shape = self.model.signature.shape(tensor)
        if not shape_fits(array.shape, shape):
            kind = BadRequest if is_too_long(array.shape, shape) else ValueError
            raise kind(
                f"the stage {self.name} takes {tensor.name!r} with the shape {list(shape)},"
                f" not {list(array.shape)}"
            )
        return array

    def _check_rows(self, inputs: Arrays) -> None:
        if not self.model.signature.batched:
            return
        counts = {name: len(array) for name, array in inputs.items()}
        if not 0 < min(counts.values()) == max(counts.values()):
            raise ValueError(
                f"the stage {self.name} needs the same number of rows, at least one, in each"
                f" input, but was given {counts}"
            )
