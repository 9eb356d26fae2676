"""The work that every server is given. The models cost almost nothing, so serving is what shows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from tests.support import tiny_models

Floats = NDArray[np.float32]

MAX_BATCH_SIZE = 32
MAX_DELAY_MS = 1


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    encoding: Literal["json", "binary", "grpc"]
    # Requests in flight.
    concurrency: int
    batching: bool
    # One row in, whose last `output_width` values come back doubled.
    row_shape: tuple[int, ...] = (16,)
    output_width: int = 16
    # Whether a request has the headers that `requests` or grpcio adds by default.
    client_headers: bool = True

    def sample(self, seed: int) -> Floats:
        """Eighths, which every JSON encoder writes exactly."""
        eighths = np.random.default_rng(seed).integers(-800, 800, (1, *self.row_shape))
        return (eighths / 8).astype(np.float32)

    def expected(self, sample: Floats) -> Floats:
        return (sample.reshape(1, -1)[:, -self.output_width :] * 2).astype(np.float32)

    def write_model(self, path: Path) -> None:
        nodes = [
            helper.make_node("Flatten", ["x"], ["flat"]),
            helper.make_node("Slice", ["flat", "start", "end", "axis"], ["tail"]),
            helper.make_node("Add", ["tail", "tail"], ["y"]),
        ]
        constants = {"start": -self.output_width, "end": 2**31, "axis": 1}
        x = tiny_models.tensor("x", "FP32", [None, *self.row_shape])
        y = tiny_models.tensor("y", "FP32", [None, self.output_width])
        arrays = {name: np.array([value]) for name, value in constants.items()}
        tiny_models.save(path, nodes, [x], [y], arrays)


def _with_and_without_headers(workload: Workload) -> tuple[Workload, Workload]:
    name, title = f"{workload.name}-bare", f"{workload.title}, bare"
    return workload, replace(workload, name=name, title=title, client_headers=False)


WORKLOADS = {
    workload.name: workload
    for workload in (
        *_with_and_without_headers(
            Workload("json", "Small JSON, 64 connections, batching", "json", 64, True)
        ),
        *_with_and_without_headers(
            Workload("single", "Small JSON, 1 connection, no batching", "json", 1, False)
        ),
        Workload("tensor", "602 kB tensor, 8 connections", "binary", 8, False, (3, 224, 224), 1000),
        Workload("grpc", "Small gRPC, 64 in flight, batching", "grpc", 64, True),
    )
}
