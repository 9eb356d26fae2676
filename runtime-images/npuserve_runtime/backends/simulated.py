"""The simulated NPU: real answers from ONNX Runtime, with a card's fixed shapes and latency."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any

from npuserve_runtime.backends.base import (
    Arrays,
    BackendOptions,
    Cards,
    Description,
    InferenceError,
)
from npuserve_runtime.backends.onnx.backend import OnnxBackend
from npuserve_runtime.backends.onnx.providers import CPU
from npuserve_runtime.backends.shapes import length_axes
from npuserve_runtime.contract.parameters import seconds

# A card runs one batch at a time, whichever model or instance in this process it is from.
_CARDS: dict[int, threading.Lock] = {}


class SimulatedBackend(OnnxBackend):
    def __init__(self, options: BackendOptions) -> None:
        options = replace(options, parameters={**options.parameters, "provider": CPU})
        self._latency = seconds(options.parameters, "latency", 0.0)
        self._card_count = max(1, options.device_count)
        self._number = options.instance % self._card_count
        self._card = _CARDS.setdefault(self._number, threading.Lock())
        super().__init__(options)
        self._length_axes = length_axes(super().describe().inputs, options.declared)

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
