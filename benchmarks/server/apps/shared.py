"""The model and the workload's settings, from the folder that the benchmark made."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_FOLDER = Path(os.environ["BENCHMARK_FOLDER"])
SETTINGS = json.loads((_FOLDER / "settings.json").read_text())


def load_model() -> Callable[[Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(_FOLDER / "model.onnx", options)
    return lambda rows: session.run(None, {"x": rows})[0]


def load_card() -> Callable[[Any], Any]:
    """The model, taking as long for a batch as npuserve's simulated card."""
    model = load_model()

    def run(batch: Any) -> Any:
        done_at = time.monotonic() + SETTINGS["latency"]
        outputs = model(batch)
        time.sleep(max(0, done_at - time.monotonic()))
        return outputs

    return run


def decode(body: bytes) -> Any:
    if SETTINGS["binary"]:
        return np.frombuffer(body, np.float32).reshape(1, *SETTINGS["row_shape"])
    return np.array(json.loads(body)["x"], np.float32)


def encode(rows: Any) -> bytes:
    return bytes(rows.tobytes()) if SETTINGS["binary"] else json.dumps(rows.tolist()).encode()


def run_together(model: Callable[[Any], Any], requests: list[Any]) -> list[Any]:
    """Each request has one row."""
    if len(requests) == 1:
        return [model(requests[0])]
    outputs = model(np.concatenate(requests))
    return [outputs[index : index + 1] for index in range(len(requests))]
