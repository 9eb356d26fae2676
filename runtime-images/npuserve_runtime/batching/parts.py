"""Runs a request that is larger than a batch in parts, and puts their answers together."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import Execution, PendingRequest, size_in_bytes
from npuserve_runtime.sdk.handler import BadRequest


@dataclass(slots=True, eq=False)
class SplitRequest(PendingRequest):
    """It never waits in the queue itself."""

    # Set aside for its answer.
    answer_bytes: int = 0
    # Those of the parts that are done.
    executions: list[Execution] = field(default_factory=list)


class Parts:
    """Only a few parts wait at a time, so that other callers get their turns in between."""

    def __init__(
        self,
        whole: SplitRequest,
        size: int,
        queue: Callable[[PendingRequest], None],
        reserve: Callable[[int], None],
    ) -> None:
        """`reserve` is told how large the answer has grown, and may refuse that."""
        self._whole = whole
        self._size = size
        self._queue = queue
        self._reserve = reserve
        self._starts = iter(range(0, whole.rows, size))
        self._under_way: set[PendingRequest] = set()
        self._outputs: Arrays = {}
        self._answer_bytes = 0
        whole.outputs.add_done_callback(self._withdraw)

    def queue_next(self) -> None:
        start = next(self._starts, None)
        if start is None:
            return
        whole = self._whole
        part = PendingRequest(
            inputs={name: rows[start : start + self._size] for name, rows in whole.inputs.items()},
            rows=min(self._size, whole.rows - start),
            layout=whole.layout,
            length=whole.length,
            size_in_bytes=0,
            arrived=time.monotonic(),
            # A request that has begun to run is never cut short.
            deadline=float("inf") if start else whole.deadline,
            outputs=whole.outputs.get_loop().create_future(),
            context=whole.context,
            is_part=True,
            is_continuation=start > 0,
        )
        self._under_way.add(part)
        part.outputs.add_done_callback(partial(self._collect, part, start))
        self._queue(part)

    def _collect(self, part: PendingRequest, start: int, answer: asyncio.Future[Arrays]) -> None:
        self._under_way.remove(part)
        whole = self._whole
        error = None if answer.cancelled() else answer.exception()
        if whole.outputs.done():
            return
        try:
            if error:
                raise error
            self._store(answer.result(), start, part.rows)
        except Exception as failure:
            whole.outputs.set_exception(failure)
            return
        whole.executions += [part.execution] if part.execution else []
        self.queue_next()
        if not self._under_way:
            first, last = whole.executions[0], whole.executions[-1]
            whole.execution = Execution(whole.rows, 0, first.taken, first.started, last.finished)
            whole.outputs.set_result(self._outputs)

    def _store(self, outputs: Arrays, start: int, rows: int) -> None:
        total = self._whole.rows
        size = size_in_bytes(outputs)
        self._answer_bytes += size
        # Judged by the first part, so that the device does not work for a refusal.
        self._reserve(self._answer_bytes if self._outputs else size * total // rows)
        for name, array in outputs.items():
            if name not in self._outputs:
                self._outputs[name] = np.empty((total, *array.shape[1:]), array.dtype)
            joined = self._outputs[name]
            if joined.shape[1:] != array.shape[1:]:
                raise BadRequest(
                    f"the {total} rows run as several batches, whose {name!r} cannot be joined:"
                    f" rows of {list(joined.shape[1:])} and {list(array.shape[1:])}. Send at most"
                    f" {self._size} rows, or raise batching.maxBatchSize"
                )
            joined[start : start + rows] = array

    def _withdraw(self, _: object) -> None:
        for part in self._under_way:
            part.outputs.cancel()
