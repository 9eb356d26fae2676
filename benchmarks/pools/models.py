"""Small ONNX models, each with weights of its own, so that an answer from the wrong one shows."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import helper

from tests.support import tiny_models

WIDTH = 16
_HIDDEN = 1024


@dataclass(frozen=True)
class Model:
    name: str
    # It holds model.onnx.
    folder: Path
    request: bytes
    answer: list[float]


def write_models(folder: Path, count: int) -> list[Model]:
    return [_write_model(folder / f"m{number}", number) for number in range(count)]


def _write_model(folder: Path, seed: int) -> Model:
    """Whole numbers, so that every server's answer is exact."""
    random = np.random.default_rng(seed)
    first, second, row = (
        random.integers(-2, 3, shape).astype(np.float32)
        for shape in ((WIDTH, _HIDDEN), (_HIDDEN, WIDTH), (1, WIDTH))
    )
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "second"], ["y"]),
    ]
    x, y = (tiny_models.tensor(name, "FP32", [None, WIDTH]) for name in "xy")
    tiny_models.save(folder / "model.onnx", nodes, [x], [y], {"first": first, "second": second})
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "data": row[0].tolist()}
    answer = np.maximum(row @ first, 0) @ second
    return Model(folder.name, folder, json.dumps({"inputs": [tensor]}).encode(), answer[0].tolist())
