"""A user's handler: what part it plays, and its `preprocess` and `postprocess`."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import orjson

from npuserve_runtime.backends.base import Array, Arrays, Backend, InferenceError
from npuserve_runtime.backends.errors import HandlerFailure, for_caller
from npuserve_runtime.backends.python import PythonBackend
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.backends.user_code import (
    as_handler,
    defines,
    holds_module,
    import_object,
    start_handler,
)
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.conversion import by_name, to_array
from npuserve_runtime.models.signature import Signature, TensorSpec, is_too_long, shape_fits
from npuserve_runtime.sdk.handler import BadRequest, Handler, Request, Response
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.top_folder import code_folder, module_files
from npuserve_runtime.workers.worker import WorkerBackend

_log = logging.getLogger(__name__)

_PREPROCESS = "the handler's preprocess"
_POSTPROCESS = "the handler's postprocess"


@dataclass(frozen=True)
class HandlerSource:
    directory: Path
    # None for a handler that stands in for the model, which its backend imports and starts.
    around_model: type[Handler] | None
    # Why the server's Python cannot import it, when it is left to `runtime.python` to try.
    import_failure: Failure | None = None


def find_handler(config: ServingConfig, folders: list[Path]) -> HandlerSource | None:
    """The module is looked for in each of `folders` in turn."""
    if config.handler is None:
        return None
    directory = _handlers_folder(config.handler, folders)
    if config.backend in BACKENDS and not BACKENDS[config.backend].files:
        return HandlerSource(directory, None)
    found = _import_in_server(config.handler, directory, config.python)
    if isinstance(found, Failure):
        if config.backend:
            raise found  # Beside a model's backend, the handler runs in the server.
        return HandlerSource(directory, None, found)
    cls = as_handler(found, config.handler)
    if issubclass(cls, Pipeline):
        raise HandlerFailure(
            f"{config.handler} is a pipeline, whose module must lie in the artifact's top folder"
        )
    if defines(cls, "predict"):
        if config.backend is not None:
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"{config.handler} has a predict method, which stands in for the model, so"
                f" runtime.backend {config.backend} would never run. Remove one of the two",
            )
        return HandlerSource(directory, None)
    if not defines(cls, "preprocess"):
        raise HandlerFailure(
            f"{config.handler} has no preprocess or predict method, so it would never run"
        )
    return HandlerSource(directory, cls)


def find_pipeline(directory: Path, config: ServingConfig) -> type[Pipeline] | None:
    """None for no handler, and for one that is no pipeline."""
    reference = config.handler
    if reference is None or config.backend == "python" or not holds_module(directory, reference):
        return None
    found = _import_in_server(reference, directory, config.python)
    return found if isinstance(found, type) and issubclass(found, Pipeline) else None


def _import_in_server(reference: str, directory: Path, python: str | None) -> object:
    """Returns the `Failure` if the module may need a vendor's SDK that only `python` has."""
    try:
        return import_object(reference, directory)
    except HandlerFailure as failure:
        if python and isinstance(failure.__cause__, ImportError):
            return failure
        raise


def _handlers_folder(reference: str, folders: list[Path]) -> Path:
    for folder in (code_folder(each, reference) for each in folders):
        if any((folder / name).is_file() for name in module_files(reference)):
            return folder
    # A package may make its modules in other ways, as compiled ones.
    return next((folder for folder in folders if holds_module(folder, reference)), folders[0])


class Steps(Protocol):
    """A handler, here or in a worker process."""

    def preprocess(self, request: Request) -> Any: ...

    def postprocess(self, outputs: Arrays, request: Request) -> Any: ...


def start_steps(
    source: HandlerSource, backend: Backend, parameters: Mapping[str, str]
) -> Steps | None:
    """None when the handler takes no raw requests."""
    if source.around_model is not None:
        return start_handler(source.around_model, source.directory, parameters)
    if isinstance(backend, PythonBackend):
        return backend.handler if backend.defines("preprocess") else None
    if isinstance(backend, WorkerBackend) and backend.name == "python":
        return _StepsInWorker(backend) if backend.worker.call("defines", "preprocess") else None
    return None


class _StepsInWorker:
    def __init__(self, backend: WorkerBackend) -> None:
        self._worker = backend.worker

    def preprocess(self, request: Request) -> Any:
        inputs, request.state["pickled"] = self._worker.call("preprocess", _portable(request))
        return inputs

    def postprocess(self, outputs: Arrays, request: Request) -> Any:
        state = request.state["pickled"]
        return self._worker.call("postprocess", outputs, _portable(request), state)


def _portable(request: Request) -> Request:
    return replace(request, headers=dict(request.headers), query=dict(request.query), state={})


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
