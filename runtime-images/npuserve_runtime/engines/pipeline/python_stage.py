"""Runs a Python stage: a queue, and a thread or a worker process for each instance."""

import concurrent.futures
import math
import queue
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from npuserve_runtime.batching.request import QUEUE_TIMEOUT, QueueTimeout
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.pipeline.context import Cancelled, PipelineContext, Span
from npuserve_runtime.engines.pipeline.structure import StageInstance
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.sdk.pipeline import PythonStage
from npuserve_runtime.workers.worker import Worker

_Forward = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_WORKER_FACTORY = "npuserve_runtime.engines.pipeline.structure:start_in_worker"


class RunningPythonStage:
    def __init__(
        self,
        name: str,
        stage: PythonStage,
        directory: Path,
        config: ServingConfig,
        overrides: Mapping[str, str],
        cleanup: ExitStack,
    ) -> None:
        """`overrides` are the parameters that name this stage."""
        if type(stage).forward is PythonStage.forward:
            raise Failure(Reason.HANDLER_FAILED, f"the stage {name} has no forward method")
        settings = _instance_settings(stage, config, overrides)
        self.name = name
        self.placement = "cpu (worker process)" if settings.in_worker else "cpu (thread)"
        self.hang_timeout = None if settings.in_worker else settings.hang_timeout
        self.instance_count = settings.instance_count or 1
        self._workers: list[Worker] = []
        self._idle: queue.SimpleQueue[_Forward] = queue.SimpleQueue()
        self._busy_since: dict[_Forward, float] = {}
        parameters = {**config.parameters, **overrides}
        for _ in range(self.instance_count):
            if settings.in_worker:
                arguments = (config.handler, name, str(directory), parameters)
                worker = Worker(_WORKER_FACTORY, arguments, config.python, settings.hang_timeout)
                cleanup.callback(worker.close)
                self._workers.append(worker)
                self._idle.put(partial(worker.call, "forward"))
            else:
                self._idle.put(StageInstance(name, stage, directory, parameters).forward)
        # Unlike a lock, its queue serves requests in the order in which they came.
        self._threads = concurrent.futures.ThreadPoolExecutor(self.instance_count, name)
        cleanup.callback(self._threads.shutdown, wait=False)

    def call(self, context: PipelineContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        queued = time.monotonic()
        work = self._threads.submit(self._run, args, kwargs)
        context.watch(work)
        timeout = context.time_left if context.time_left < math.inf else None
        try:
            try:
                result, started, finished = work.result(timeout)
            except TimeoutError:
                if work.cancel():
                    raise QueueTimeout(QUEUE_TIMEOUT) from None
                result, started, finished = work.result()
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        context.queue_seconds += started - queued
        context.spans.append(Span(self.name, self.placement, queued, started, finished))
        return result

    @property
    def requests_running(self) -> int:
        return len(self._busy_since)

    @property
    def longest_running_call(self) -> float:
        now = time.monotonic()
        return now - min(self._busy_since.copy().values(), default=now)

    @property
    def healthy(self) -> bool:
        return all(worker.healthy for worker in self._workers)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, float, float]:
        forward = self._idle.get()
        started = self._busy_since[forward] = time.monotonic()
        try:
            result = forward(args, kwargs)
            # In a thread, a stage may return a buffer that it fills again for the next request.
            return result if self._workers else _with_own_arrays(result), started, time.monotonic()
        finally:
            del self._busy_since[forward]
            self._idle.put(forward)


def _with_own_arrays(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_with_own_arrays, value))
    if type(value) in (tuple, list):
        return type(value)(map(_with_own_arrays, value))
    if type(value) is dict:
        return {key: _with_own_arrays(item) for key, item in value.items()}
    return value


def _instance_settings(
    stage: PythonStage, config: ServingConfig, overrides: Mapping[str, str]
) -> InstanceSettings:
    in_code = {"worker": str(stage.worker), "instances": str(stage.instances)}
    # A bare `instances` counts copies on the cards, which says nothing of a stage on the CPU.
    shared = {k: v for k, v in config.parameters.items() if k in ("worker", "hang_timeout")}
    return InstanceSettings.from_parameters({**in_code, **shared, **overrides}, python=None)
