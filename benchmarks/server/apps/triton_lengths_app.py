"""Pads each of Triton's batches to a compiled shape, and takes as long as the simulated card."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from benchmarks.server.apps.shared import SETTINGS, load_card


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.card = load_card()

    def execute(self, requests: list[Any]) -> list[Any]:
        rows = [triton.get_input_tensor_by_name(each, "x").as_numpy().ravel() for each in requests]
        bucket = min(size for size in SETTINGS["buckets"] if size >= len(rows))
        length = min(size for size in SETTINGS["lengths"] if size >= max(map(len, rows)))
        batch = np.zeros((bucket, length), np.float32)
        for index, row in enumerate(rows):
            batch[index, : len(row)] = row
        outputs = self.card(batch)
        return [
            triton.InferenceResponse([triton.Tensor("y", outputs[None, index, : len(row)])])
            for index, row in enumerate(rows)
        ]
