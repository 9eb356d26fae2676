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

from npuserve_runtime.backends.base import WorkerLost
from npuserve_runtime.batching.request import QUEUE_TIMEOUT, QueueTimeout, Span, Step
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import diagnose, hung_code
from npuserve_runtime.engines.pipeline.structure import StageInstance
from npuserve_runtime.engines.steps import StepCall
from npuserve_runtime.logs import REQUEST_IDS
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
        # A worker process recovers by itself.
        self._hang_timeout = math.inf if settings.in_worker else settings.hang_timeout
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

    def call(self, call: StepCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        span = Span(Step.PYTHON, time.monotonic(), math.inf, math.inf)
        span.stage, span.placement = self.name, self.placement
        call.context.spans.append(span)
        # Cancelled work stays in the executor's queue, so its arguments are taken out of it.
        arguments = [args, kwargs]
        work = self._threads.submit(self._run, arguments, span, call.context.id)
        call.watch(work)
        try:
            try:
                return work.result(call.time_left if call.time_left < math.inf else None)
            except TimeoutError:
                if work.cancel():
                    raise QueueTimeout(QUEUE_TIMEOUT) from None
                return work.result()
        finally:
            if work.cancelled():
                arguments.clear()
                span.started = span.finished = time.monotonic()
            call.waited(span.started - span.queued)

    @property
    def requests_running(self) -> int:
        return len(self._busy_since)

    def fault(self, pipeline: str) -> Failure | None:
        now, limit = time.monotonic(), self._hang_timeout
        if now - min(self._busy_since.copy().values(), default=now) > limit:
            return hung_code(f"the stage {self.name}", pipeline, limit, self.name)
        healthy = all(worker.healthy for worker in self._workers)
        return diagnose(pipeline, stage=self.name, workers_healthy=healthy)

    def _run(self, arguments: list[Any], span: Span, request_id: str) -> Any:
        REQUEST_IDS.set((request_id,))
        forward = self._idle.get()
        span.started = self._busy_since[forward] = time.monotonic()
        try:
            result = forward(*arguments)
            # In a thread, a stage may return a buffer that it fills again for the next request.
            return result if self._workers else _with_own_arrays(result)
        except WorkerLost as lost:
            raise WorkerLost(f"in the stage {self.name}, {lost}") from None
        finally:
            span.finished = time.monotonic()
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
