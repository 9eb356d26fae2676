"""A handler whose `predict` stands in for the model."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.base import Arrays, Backend, BackendOptions, Description, ModelTensor
from npuserve_runtime.backends.datatypes import DTYPES, plain_buffer
from npuserve_runtime.backends.errors import HandlerFailure, for_caller
from npuserve_runtime.backends.user_code import (
    Infer,
    Role,
    as_handler,
    call_route,
    defines,
    import_object,
    role_of,
    start_handler,
)
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.sdk.handler import Request, Tensor
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.sdk.routes import DeclaredRoute, declared_routes


class HandlerHost:
    """What the server calls of a handler in a worker process.

    `Request.state` makes the round trip as bytes, since the server may lack the classes in it.
    """

    def __init__(self, reference: str, directory: Path, parameters: Mapping[str, str]) -> None:
        cls = as_handler(import_object(reference, directory), reference)
        self.handler = start_handler(cls, directory, parameters)

    def defines(self, method: str) -> bool:
        return defines(type(self.handler), method)

    def preprocess(self, request: Request) -> tuple[Any, bytes]:
        return self.handler.preprocess(request), pickle.dumps(request.state)

    def postprocess(self, outputs: Arrays, request: Request, state: bytes) -> Any:
        request.state.update(pickle.loads(state))
        return self.handler.postprocess(outputs, request)

    def routes(self) -> list[DeclaredRoute]:
        return list(declared_routes(type(self.handler)))

    def route(self, name: str, request: Request, infer: Infer) -> Any:
        return call_route(self.handler, name, request, infer)


class RoleFinder:
    """Imports a handler in a worker process, so that the server need not."""

    def role(self, reference: str, directory: Path) -> Role:
        return role_of(as_handler(import_object(reference, directory), reference))


class PythonBackend(Backend, HandlerHost):
    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        if options.handler is None:
            raise Failure(Reason.UNSUPPORTED_CONFIG, "the python backend needs runtime.handler")
        cls = as_handler(import_object(options.handler, options.file), options.handler)
        if issubclass(cls, Pipeline):
            raise HandlerFailure(
                f"{options.handler} is a pipeline, whose module the server's own Python must be"
                " able to import. Import SDKs in a stage's load, and leave runtime.backend unset"
            )
        if not defines(cls, "predict"):
            raise HandlerFailure(f"{options.handler} has no predict method to stand in for a model")
        self.handler = start_handler(cls, options.file, options.parameters)

    def describe(self) -> Description:
        return Description(
            describe_tensors(self.handler.inputs), describe_tensors(self.handler.outputs)
        )

    def run(self, inputs: Arrays) -> Any:
        # Code that scales an input in place must not fail on just the batches of one request.
        writable = {name: plain_buffer(array) for name, array in inputs.items()}
        try:
            return self.handler.predict(writable)
        except (Exception, SystemExit) as error:
            raise for_caller(error, "the handler's predict") from None


def describe_tensors(tensors: Sequence[Tensor]) -> tuple[ModelTensor, ...]:
    if not isinstance(tensors, (list, tuple)) or not all(isinstance(t, Tensor) for t in tensors):
        raise HandlerFailure(
            "a handler's inputs and outputs must be lists of npuserve_runtime.Tensor"
        )
    for tensor in tensors:
        if tensor.datatype not in DTYPES:
            raise HandlerFailure(
                f"the handler's tensor {tensor.name!r} has the datatype {tensor.datatype!r}."
                f" Choose from {', '.join(DTYPES)}"
            )
    return tuple(ModelTensor(t.name, t.datatype, (-1, *t.dims), declared=True) for t in tensors)
