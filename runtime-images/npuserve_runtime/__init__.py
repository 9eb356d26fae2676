"""What runs in a model's pod. Only the names exported here are public."""

from npuserve_runtime.sdk.forms import File
from npuserve_runtime.sdk.handler import BadRequest, Handler, Request, Response, Tensor
from npuserve_runtime.sdk.pipeline import (
    CompiledStage,
    Pipeline,
    PythonStage,
    decode_images,
    decode_texts,
)
from npuserve_runtime.sdk.routes import route

__all__ = [
    "BadRequest",
    "CompiledStage",
    "File",
    "Handler",
    "Pipeline",
    "PythonStage",
    "Request",
    "Response",
    "Tensor",
    "decode_images",
    "decode_texts",
    "route",
]
