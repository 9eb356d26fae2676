"""The simulated NPU: ONNX Runtime's real answers, with a card's shapes, latency and memory."""

from __future__ import annotations

import threading
import time
import weakref
from dataclasses import replace
from typing import Any

from npuserve_runtime.backends.base import (
    Arrays,
    BackendOptions,
    Cards,
    Description,
    Footprint,
    InferenceError,
)
from npuserve_runtime.backends.onnx.backend import OnnxBackend
from npuserve_runtime.backends.onnx.providers import CPU
from npuserve_runtime.backends.shapes import length_axes
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import seconds, size
from npuserve_runtime.contract.sizes import format_size

# A card runs one batch at a time, whichever model or instance in this process it is from.
_CARDS: dict[int, threading.Lock] = {}
# The bytes of each loaded model, and its card.
_ALLOCATIONS: weakref.WeakKeyDictionary[SimulatedBackend, tuple[int, int]]
_ALLOCATIONS = weakref.WeakKeyDictionary()
_ALLOCATING = threading.Lock()


class SimulatedBackend(OnnxBackend):
    def __init__(self, options: BackendOptions) -> None:
        options = replace(options, parameters={**options.parameters, "provider": CPU})
        self._latency = seconds(options.parameters, "latency", 0.0)
        self._card_count = max(1, options.device_count)
        self._number = options.instance % self._card_count
        self._card = _CARDS.setdefault(self._number, threading.Lock())
        super().__init__(options)
        self._length_axes = length_axes(super().describe().inputs, options.declared)
        self._allocate(_bytes_on_card(options), size(options.parameters, "card_memory"))

    @classmethod
    def footprint(cls, options: BackendOptions) -> Footprint:
        return Footprint(_bytes_on_card(options), max(1, options.device_count))

    def describe(self) -> Description:
        return replace(super().describe(), copies=self._card_count)

    def cards(self) -> Cards:
        return Cards((self._number,), one_batch_at_a_time=True)

    def run(self, inputs: Arrays) -> Any:
        buckets = self.options.declared.buckets
        if buckets and (rows := len(next(iter(inputs.values())))) not in buckets:
            raise InferenceError(
                f"the simulated NPU was given {rows} rows, but its buckets are {list(buckets)}"
            )
        lengths = self.options.declared.lengths
        for name, axis in self._length_axes.items():
            if name in inputs and (length := inputs[name].shape[axis]) not in lengths:
                raise InferenceError(
                    f"the simulated NPU was given {name!r} with the length {length},"
                    f" but its lengths are {list(lengths)}"
                )
        with self._card:
            done_at = time.monotonic() + self._latency
            outputs = super().run(inputs)
            if (remaining := done_at - time.monotonic()) > 0:
                time.sleep(remaining)
        return outputs

    def close(self) -> None:
        super().close()
        with _ALLOCATING:
            _ALLOCATIONS.pop(self, None)

    def _allocate(self, needed: int, limit: int | None) -> None:
        with _ALLOCATING:
            used = sum(taken for taken, card in _ALLOCATIONS.values() if card == self._number)
            if limit is not None and used + needed > limit:
                raise Failure(
                    Reason.OUT_OF_MEMORY,
                    f"the model needs {format_size(needed)} of the simulated NPU's"
                    f" {format_size(limit)} (card_memory), and {format_size(used)} is taken",
                )
            _ALLOCATIONS[self] = needed, self._number


def _bytes_on_card(options: BackendOptions) -> int:
    """This card keeps a model's file as it is, unless `memory` says that it takes more."""
    declared = size(options.parameters, "memory")
    return options.file.stat().st_size if declared is None else declared
