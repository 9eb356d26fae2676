"""A handler's `preprocess` and `postprocess`, with what they return checked."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import orjson

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.backends.errors import for_caller
from npuserve_runtime.models.conversion import by_name, to_array
from npuserve_runtime.models.signature import Signature, TensorSpec, is_too_long, shape_fits
from npuserve_runtime.sdk.handler import BadRequest, Request, Response

_log = logging.getLogger(__name__)

_PREPROCESS = "the handler's preprocess"
_POSTPROCESS = "the handler's postprocess"


class Steps(Protocol):
    """A handler, here or in a worker process."""

    def preprocess(self, request: Request) -> Any: ...

    def postprocess(self, outputs: Arrays, request: Request) -> Any: ...


class Processing:
    """Both methods block, and raise only `BadRequest` and `InferenceError`."""

    def __init__(self, steps: Steps, signature: Signature, hang_timeout: float | None) -> None:
        """`hang_timeout` is None for steps in a worker process, which recovers by itself."""
        self._steps = steps
        self._signature = signature
        self._hang_timeout = hang_timeout
        # By thread: the step that it is in, and since when.
        self._running: dict[int, tuple[str, float]] = {}

    @property
    def hung(self) -> bool:
        for step, since in self._running.copy().values():
            if self._hang_timeout and time.monotonic() - since > self._hang_timeout:
                _log.error("%s has outlasted the hang_timeout of %gs", step, self._hang_timeout)
                return True
        return False

    def preprocess(self, request: Request) -> Arrays:
        try:
            with self._watching(_PREPROCESS):
                result = self._steps.preprocess(request)
            values = by_name(result, self._signature.inputs, _PREPROCESS)
            # Keys that the model does not take are left out: tokenisers return several.
            inputs = {
                tensor.name: self._to_input(values, tensor)
                for tensor in self._signature.inputs
                if tensor.name in values or not tensor.optional
            }
        except (Exception, SystemExit) as error:
            raise for_caller(error, _PREPROCESS) from None
        if self._signature.batched:
            counts = {name: len(array) for name, array in inputs.items()}
            if len(set(counts.values())) != 1:
                raise InferenceError(f"{_PREPROCESS} returned different row counts: {counts}")
        return inputs

    def postprocess(self, outputs: Arrays, request: Request) -> Response:
        try:
            with self._watching(_POSTPROCESS):
                return _to_response(self._steps.postprocess(outputs, request))
        except (Exception, SystemExit) as error:
            raise for_caller(error, _POSTPROCESS) from None

    @contextlib.contextmanager
    def _watching(self, step: str) -> Iterator[None]:
        self._running[threading.get_ident()] = step, time.monotonic()
        try:
            yield
        finally:
            del self._running[threading.get_ident()]

    def _to_input(self, values: Mapping[str, Any], tensor: TensorSpec) -> Array:
        if tensor.name not in values:
            raise InferenceError(
                f"{_PREPROCESS} returned {list(values)}, without the input {tensor.name!r}"
            )
        array = to_array(values[tensor.name], tensor, _PREPROCESS)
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
            f"{_PREPROCESS} returned {tensor.name!r} with the shape {list(array.shape)},"
            f" but the model takes {list(shape)}"
        )


def _to_response(reply: Any) -> Response:
    if isinstance(reply, Response):
        return _checked_response(reply.body, reply.content_type)
    if isinstance(reply, bytes | bytearray | memoryview):
        return Response(bytes(reply))
    if isinstance(reply, str):
        return Response(reply.encode(), "text/plain; charset=utf-8")
    body = orjson.dumps(
        reply, default=_to_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    )
    return Response(body, "application/json")


def _checked_response(body: object, content_type: object) -> Response:
    """A fault found while sending would break the connection after a 200."""
    if isinstance(body, str):
        body = body.encode()
    if not isinstance(body, bytes | bytearray | memoryview):
        raise TypeError(f"a Response's body must be bytes or text, not {type(body).__name__}")
    if not (
        isinstance(content_type, str) and content_type.isascii() and content_type.isprintable()
    ):
        raise TypeError(f"a Response's content_type cannot be {content_type!r}")
    return Response(bytes(body), content_type)


def _to_plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist()
