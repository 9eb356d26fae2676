"""The queue in front of one batchable method, in place of BentoML's adaptive dispatcher.

That one has no delay to set, and sends each request alone until it has learned the load.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

from bentoml.exceptions import BadInput, InternalServerError, ServiceUnavailable

from npuserve_runtime.batching.dispatch import Lanes
from npuserve_runtime.batching.request import QUEUE_FULL, QUEUE_TIMEOUT
from npuserve_runtime.contract.config import DeclaredBatching
from npuserve_runtime.frameworks.bentoml.rows import count_rows, join_rows, row_form, split_rows
from npuserve_runtime.models.policy import BatchingPolicy

RunBatch = Callable[[Any, int], Awaitable[Any]]


class NotRun(ServiceUnavailable):  # type: ignore[misc]
    """The method has seen none of the call's rows."""


@dataclass(eq=False)
class _Call:
    value: Any
    rows: int
    layout: Hashable
    arrived: float
    answer: asyncio.Future[Any]


class MethodBatcher:
    def __init__(self, method: Any, declared: DeclaredBatching, run: RunBatch) -> None:
        """`method` is BentoML's APIMethod, whose own settings apply where none is declared."""
        self._name = method.name
        self._input_axis, self._output_axis = method.batch_dim
        self._max_rows = declared.max_batch_size or method.max_batch_size
        self._enabled = declared.enabled is not False
        self._max_queue_size = declared.max_queue_size
        self._timeout = (
            method.max_latency_ms / 1000 if declared.timeout is None else declared.timeout
        )
        self._run = run
        policy = BatchingPolicy(
            max_batch_size=self._max_rows,
            merge_requests=self._enabled,
            max_delay=declared.max_delay or 0.0,
            preferred_batch_sizes=tuple(sorted(declared.preferred_batch_sizes or ())),
        )
        self._lanes: Lanes[_Call] = Lanes(policy)
        self._changed = asyncio.Event()
        self._dispatcher = asyncio.create_task(self._dispatch())

    async def submit(self, value: Any) -> Any:
        try:
            rows = count_rows(value, self._input_axis)
        except ValueError as error:
            raise BadInput(f"Cannot batch the argument of {self._name}: {error}") from error
        if self._max_queue_size and len(self._lanes.waiting) >= self._max_queue_size:
            raise NotRun(QUEUE_FULL)
        if rows <= self._max_rows or not self._enabled:
            return await self._wait_for_answer(value, rows)
        # As in BentoML, a call above the limit runs as several batches.
        counts = [min(self._max_rows, rows - start) for start in range(0, rows, self._max_rows)]
        pieces = split_rows(value, counts, self._input_axis)
        try:
            answers = await asyncio.gather(*map(self._wait_for_answer, pieces, counts))
        except NotRun as refusal:
            # Other pieces may have run.
            raise ServiceUnavailable(str(refusal)) from None
        return join_rows(answers, self._output_axis)

    async def _wait_for_answer(self, value: Any, rows: int) -> Any:
        loop = asyncio.get_running_loop()
        form = row_form(value, self._input_axis)
        call = _Call(value, rows, form, loop.time(), loop.create_future())
        self._lanes.add(call)
        self._changed.set()
        expiry = loop.call_later(self._timeout, self._expire, call) if self._timeout else None
        try:
            return await call.answer
        except asyncio.CancelledError:
            self._withdraw(call)
            raise
        finally:
            if expiry:
                expiry.cancel()

    def _expire(self, call: _Call) -> None:
        if self._withdraw(call) and not call.answer.done():
            call.answer.set_exception(NotRun(QUEUE_TIMEOUT))

    def _withdraw(self, call: _Call) -> bool:
        """False if its batch has already started."""
        if call not in self._lanes.waiting:
            return False
        self._lanes.remove([call])
        self._changed.set()
        return True

    async def _dispatch(self) -> None:
        while True:
            candidate = self._lanes.next_batch(asyncio.get_running_loop().time())
            if candidate.due:
                self._lanes.take(candidate.requests)
                await self._answer(candidate.requests)
                continue
            self._changed.clear()
            delay = candidate.remaining_delay if candidate.requests else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._changed.wait()

    async def _answer(self, calls: list[_Call]) -> None:
        counts = [call.rows for call in calls]
        try:
            batch = join_rows([call.value for call in calls], self._input_axis)
            # In a task of its own, so that a method which is cancelled cannot end the dispatcher.
            running = asyncio.ensure_future(self._run(batch, sum(counts)))
            await asyncio.wait([running])
            if running.cancelled():
                raise InternalServerError(f"{self._name} was cancelled")
            answers = self._split(running.result(), counts) if self._enabled else [running.result()]
        except Exception as error:
            for call in calls:
                if not call.answer.done():
                    call.answer.set_exception(error)
        else:
            for call, answer in zip(calls, answers, strict=True):
                if not call.answer.done():
                    call.answer.set_result(answer)

    def _split(self, result: Any, counts: list[int]) -> list[Any]:
        try:
            rows = count_rows(result, self._output_axis)
        except ValueError as error:
            message = f"Cannot split the result of {self._name} between its callers: {error}"
            raise InternalServerError(message) from error
        if rows != sum(counts):
            raise InternalServerError(
                f"{self._name} returned {rows} rows for a batch of {sum(counts)}"
            )
        return split_rows(result, counts, self._output_axis)
