"""The same work as a pipeline, and one step after the other. This file is the artifact."""

import time
from typing import Any

from npuserve_runtime import CompiledStage, Handler, Pipeline, PythonStage, Tensor

ROWS = 4
PREPARE_SECONDS, CARD_SECONDS = 0.005, 0.010


def prepare(x: Any) -> Any:
    """Pure Python, which never releases the GIL by itself: the hardest case."""
    done = time.thread_time() + PREPARE_SECONDS * len(x) / ROWS
    while time.thread_time() < done:
        pass
    return x


class Prepare(PythonStage):
    def forward(self, x: Any) -> Any:
        return prepare(x)


class Overlapped(Pipeline):
    inputs = (Tensor("x", "FP32", [4]),)
    outputs = (Tensor("y", "FP32", [4]),)

    prepare = Prepare()
    model = CompiledStage("model.onnx")

    def forward(self, x: Any) -> Any:
        return self.model(self.prepare(x))


class Sequential(Handler):
    inputs, outputs = Overlapped.inputs, Overlapped.outputs

    def predict(self, inputs: dict[str, Any]) -> Any:
        y = 2 * prepare(inputs["x"]) + 1
        time.sleep(CARD_SECONDS)
        return y
