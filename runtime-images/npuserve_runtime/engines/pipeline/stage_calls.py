"""What every call of a stage passes through, in the thread of its request."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL.Image import Image

from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    QUEUE_TIMEOUT,
    QueueFull,
    QueueTimeout,
    RequestContext,
)
from npuserve_runtime.engines.steps import CURRENT, StepCall

StageCall = Callable[[StepCall, tuple[Any, ...], dict[str, Any]], Any]


class StageCalls:
    """Bounds the tensors on their way into the stages, which may be made from a small request."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held_bytes = 0
        self._lock = threading.Lock()

    def call(self, stage: StageCall, /, *args: Any, **kwargs: Any) -> Any:
        # A thread that the user's code starts by itself belongs to no request.
        call = CURRENT.get(None) or StepCall(RequestContext())
        size = _size_in_bytes([args, kwargs])
        with call.aside():
            if call.time_left <= 0:
                raise QueueTimeout(QUEUE_TIMEOUT)
            with self._lock:
                if self._held_bytes and self._held_bytes + size > self._max_bytes:
                    raise QueueFull(
                        f"{QUEUE_FULL}: the stages may hold {self._max_bytes} bytes of tensors"
                    )
                self._held_bytes += size
            try:
                return stage(call, args, kwargs)
            finally:
                with self._lock:
                    self._held_bytes -= size


def _size_in_bytes(value: Any, depth: int = 4) -> int:
    """Of the arrays and images, also within lists, tuples and dicts."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Image):
        return 4 * value.width * value.height
    if isinstance(value, list) and value and isinstance(value[0], int | float | str):
        return 0  # It may be too long to look through.
    if depth and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return sum(_size_in_bytes(item, depth - 1) for item in items)
    return 0
