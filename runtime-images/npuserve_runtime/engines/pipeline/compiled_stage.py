"""Runs a compiled stage: the threads of many requests call it, and share its batches."""

import asyncio
import concurrent.futures
import sys
import time
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.batching.batcher import Batcher
from npuserve_runtime.batching.parts import SplitJob
from npuserve_runtime.batching.request import Job
from npuserve_runtime.engines.pipeline.context import Abandoned, Passage, Span
from npuserve_runtime.models.conversion import to_array
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.signature import TensorSpec, is_too_long, shape_fits
from npuserve_runtime.sdk.handler import BadRequest


class RunningCompiledStage:
    def __init__(self, model: LoadedModel, placement: str, loop: asyncio.AbstractEventLoop) -> None:
        self.name = model.name
        self.model = model
        self.placement = placement
        self.hang_timeout = model.hang_timeout
        runs = [instance.run for instance in model.instances]
        self.batcher = Batcher(runs, model.policy, sys.maxsize, model.allocate)
        self._loop = loop
        self._calls = 0

    def call(self, passage: Passage, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = self._bind(args, kwargs)
        self._check_rows(inputs)
        queued = time.monotonic()
        work = asyncio.run_coroutine_threadsafe(self._run(inputs, passage.time_limit), self._loop)
        passage.watch(work)
        try:
            job, arrays = work.result()
        except concurrent.futures.CancelledError:
            raise Abandoned from None
        except InferenceError as error:
            raise InferenceError(f"in the stage {self.name}, {error}") from None
        runs = job.executions if isinstance(job, SplitJob) else [*filter(None, [job.execution])]
        passage.waited(runs[0].started - queued)
        passage.spans += [
            Span(
                self.name, self.placement, queued, run.started, run.finished, run.rows, run.padding
            )
            for run in runs
        ]
        # Always arrays that the next stage may change in place.
        outputs = tuple(
            np.require(arrays[tensor.name], requirements="W")
            for tensor in self.model.signature.outputs
        )
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def requests_running(self) -> int:
        return max(0, self._calls - self.batcher.queue_depth)

    @property
    def longest_running_call(self) -> float:
        return self.batcher.longest_running_call

    @property
    def healthy(self) -> bool:
        return self.model.healthy

    async def _run(self, inputs: Arrays, timeout: float | None) -> tuple[Job, Arrays]:
        job = self.batcher.submit(inputs, timeout)
        self._calls += 1
        try:
            return job, await job.outputs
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
            refusal = BadRequest if is_too_long(array.shape, shape) else ValueError
            raise refusal(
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
