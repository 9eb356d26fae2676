"""What runs in a model's pod. Only the names exported here are public."""

from npuserve_runtime.sdk.handler import BadRequest, Handler, Request, Response, Tensor
from npuserve_runtime.sdk.pipeline import (
    CompiledStage,
    Pipeline,
    PythonStage,
    decode_images,
    decode_texts,
)

__all__ = [
    "BadRequest",
    "CompiledStage",
    "Handler",
    "Pipeline",
    "PythonStage",
    "Request",
    "Response",
    "Tensor",
    "decode_images",
    "decode_texts",
]
