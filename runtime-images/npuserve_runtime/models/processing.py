"""A handler's code for raw requests, here or in a worker process, with its results checked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.backends.errors import for_caller
from npuserve_runtime.backends.user_code import Infer, call_route, defines
from npuserve_runtime.models.conversion import by_name, to_array
from npuserve_runtime.models.replies import to_response
from npuserve_runtime.models.signature import Signature, TensorSpec, is_too_long, shape_fits
from npuserve_runtime.sdk.handler import BadRequest, Handler, Request, Response
from npuserve_runtime.sdk.routes import DeclaredRoute, declared_routes
from npuserve_runtime.workers.worker import Worker

_PREPROCESS = "the handler's preprocess"
_POSTPROCESS = "the handler's postprocess"


class Steps(Protocol):
    has_preprocess: bool
    routes: Sequence[DeclaredRoute]

    def preprocess(self, request: Request) -> Any: ...

    def postprocess(self, outputs: Arrays, request: Request) -> Any: ...

    def route(self, name: str, request: Request, infer: Infer) -> Any: ...

    def close(self) -> None: ...


class StepsInServer:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.has_preprocess = defines(type(handler), "preprocess")
        self.routes: Sequence[DeclaredRoute] = list(declared_routes(type(handler)))

    def preprocess(self, request: Request) -> Any:
        return self._handler.preprocess(request)

    def postprocess(self, outputs: Arrays, request: Request) -> Any:
        return self._handler.postprocess(outputs, request)

    def route(self, name: str, request: Request, infer: Infer) -> Any:
        return call_route(self._handler, name, request, infer)

    def close(self) -> None:
        pass


class StepsInWorker:
    def __init__(self, worker: Worker, *, is_own: bool = False) -> None:
        """A worker that is not its own is the backend's."""
        self._worker, self._is_own = worker, is_own
        self.has_preprocess: bool = worker.call("defines", "preprocess")
        self.routes: Sequence[DeclaredRoute] = worker.call("routes")

    def preprocess(self, request: Request) -> Any:
        inputs, request.state["pickled"] = self._worker.call("preprocess", _portable(request))
        return inputs

    def postprocess(self, outputs: Arrays, request: Request) -> Any:
        state = request.state["pickled"]
        return self._worker.call("postprocess", outputs, _portable(request), state)

    def route(self, name: str, request: Request, infer: Infer) -> Any:
        return self._worker.call("route", name, _portable(request), callback=infer)

    def close(self) -> None:
        if self._is_own:
            self._worker.close()


def _portable(request: Request) -> Request:
    return replace(request, headers=dict(request.headers), query=dict(request.query), state={})


class Processing:
    """Its methods block, and turn any error of the user's code into one for the caller."""

    def __init__(self, steps: Steps, signature: Signature, hang_timeout: float | None) -> None:
        """`hang_timeout` is None for steps in a worker process, which recovers by itself."""
        self.has_preprocess = steps.has_preprocess
        self.routes = steps.routes
        self.hang_timeout = hang_timeout
        self.close = steps.close
        self._steps = steps
        self._signature = signature

    def preprocess(self, request: Request) -> Arrays:
        try:
            return self._to_inputs(self._steps.preprocess(request), _PREPROCESS)
        except (Exception, SystemExit) as error:
            raise for_caller(error, _PREPROCESS) from None

    def postprocess(self, outputs: Arrays, request: Request) -> Response:
        try:
            return to_response(self._steps.postprocess(outputs, request))
        except (Exception, SystemExit) as error:
            raise for_caller(error, _POSTPROCESS) from None

    def route(self, name: str, request: Request, run_model: Infer) -> Response:
        def infer(inputs: Any) -> Arrays:
            return run_model(self._to_inputs(inputs, f"the code before infer in {name}"))

        try:
            return to_response(self._steps.route(name, request, infer))
        except (Exception, SystemExit) as error:
            raise for_caller(error, f"the handler's {name}") from None

    def _to_inputs(self, result: Any, source: str) -> Arrays:
        values = by_name(result, self._signature.inputs, source)
        # Keys that the model does not take are left out: tokenisers return several.
        inputs = {
            tensor.name: _compact(self._to_input(values, tensor, source))
            for tensor in self._signature.inputs
            if tensor.name in values or not tensor.optional
        }
        if self._signature.batched:
            counts = {name: len(array) for name, array in inputs.items()}
            if len(set(counts.values())) != 1:
                raise InferenceError(f"{source} returned different row counts: {counts}")
        return inputs

    def _to_input(self, values: Mapping[str, Any], tensor: TensorSpec, source: str) -> Array:
        if tensor.name not in values:
            raise InferenceError(
                f"{source} returned {list(values)}, without the input {tensor.name!r}"
            )
        array = to_array(values[tensor.name], tensor, source)
        shape = self._signature.shape(tensor)
        if shape_fits(array.shape, shape):
            return array
        # Also where the model is served unbatched, so that the handler need not know.
        takes_rows = shape[:1] in ((-1,), (1,))
        if takes_rows and array.shape == (0,):
            raise BadRequest("the request holds no rows")
        if takes_rows and shape_fits(array.shape, shape[1:]):
            return array[None]  # One row, on its own.
        error = BadRequest if is_too_long(array.shape, shape) else InferenceError
        raise error(
            f"{source} returned {tensor.name!r} with the shape {list(array.shape)},"
            f" but the model takes {list(shape)}"
        )


def _compact(array: Array) -> Array:
    """A crop would keep its whole photograph in the queue, which counts only the crop's bytes."""
    whole = array.base
    return array.copy() if isinstance(whole, np.ndarray) and whole.size > 2 * array.size else array
