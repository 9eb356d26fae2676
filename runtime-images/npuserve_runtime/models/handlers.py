"""A user's handler: where it is, and what part it plays."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from npuserve_runtime.backends.base import Backend, WorkerLost
from npuserve_runtime.backends.errors import HandlerFailure
from npuserve_runtime.backends.python import HandlerHost, PythonBackend
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.backends.user_code import (
    Role,
    as_handler,
    holds_module,
    import_object,
    role_of,
)
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import is_on
from npuserve_runtime.models.processing import Steps, StepsInServer, StepsInWorker
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.top_folder import code_folder, module_files
from npuserve_runtime.workers.worker import Worker, WorkerBackend

_HOST = "npuserve_runtime.backends.python:HandlerHost"
_ROLE_FINDER = "npuserve_runtime.backends.python:RoleFinder"
_IMPORT_SECONDS = 600


@dataclass(frozen=True)
class HandlerSource:
    directory: Path
    # False for a handler that stands in for the model, which its backend imports and starts.
    around_model: bool = False
    # Why the server's Python cannot import it, when it is left to `runtime.python` to try.
    import_failure: Failure | None = None


def prefers_worker(config: ServingConfig) -> bool:
    """In a pool, so that a handler has its own packages, and crashes and hangs alone."""
    return config.pool is not None and is_on(config.parameters.get("worker", "true"))


def find_handler(config: ServingConfig, folders: list[Path]) -> HandlerSource | None:
    """The module is looked for in each of `folders` in turn."""
    if config.handler is None:
        return None
    directory = _handlers_folder(config.handler, folders)
    if config.backend in BACKENDS and not BACKENDS[config.backend].files:
        return HandlerSource(directory)
    role = _role(config.handler, directory, config)
    if isinstance(role, Failure):
        if config.backend:
            raise role  # Beside a model's backend, the handler runs under the server's Python.
        return HandlerSource(directory, import_failure=role)
    if role is Role.PIPELINE:
        raise HandlerFailure(
            f"{config.handler} is a pipeline, whose module must lie in the artifact's top folder"
        )
    if role is Role.MODEL and config.backend is not None:
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            f"{config.handler} has a predict method, which stands in for the model, so"
            f" runtime.backend {config.backend} would never run. Remove one of the two",
        )
    if role is Role.NONE:
        raise HandlerFailure(
            f"{config.handler} has no preprocess or predict method and no route, so it would"
            " never run"
        )
    return HandlerSource(directory, around_model=role is Role.AROUND_MODEL)


def find_pipeline(directory: Path, config: ServingConfig) -> type[Pipeline] | None:
    """None for no handler, and for one that is no pipeline."""
    reference = config.handler
    if reference is None or config.backend == "python" or not holds_module(directory, reference):
        return None
    if _role(reference, directory, config) is not Role.PIPELINE:
        return None
    pipeline: type[Pipeline] = import_object(reference, directory)
    return pipeline


def _role(reference: str, directory: Path, config: ServingConfig) -> Role | Failure:
    """Returns the `Failure` if the module may need a vendor's SDK that only `python` has."""
    in_worker = prefers_worker(config)
    try:
        if in_worker:
            return _role_in_worker(reference, directory)
        return role_of(as_handler(import_object(reference, directory), reference))
    except HandlerFailure as failure:
        # A worker does not pass on the cause.
        if config.python and (in_worker or isinstance(failure.__cause__, ImportError)):
            return failure
        raise


# A member's folder is named for its bytes.
@functools.lru_cache(maxsize=2048)
def _role_in_worker(reference: str, directory: Path) -> Role:
    with contextlib.closing(Worker(_ROLE_FINDER, (), None, _IMPORT_SECONDS)) as worker:
        try:
            role: Role = worker.call("role", reference, directory)
        except WorkerLost as lost:
            raise HandlerFailure(f"importing {reference} failed: {lost}") from None
    return role


def _handlers_folder(reference: str, folders: list[Path]) -> Path:
    for folder in (code_folder(each, reference) for each in folders):
        if any((folder / name).is_file() for name in module_files(reference)):
            return folder
    # A package may make its modules in other ways, as compiled ones.
    return next((folder for folder in folders if holds_module(folder, reference)), folders[0])


def start_steps(
    source: HandlerSource,
    backend: Backend,
    config: ServingConfig,
    parameters: Mapping[str, str],
    hang_timeout: float,
) -> Steps | None:
    """None when the handler takes no raw requests."""
    steps: Steps
    reference, directory = config.handler or "", source.directory
    if source.around_model and prefers_worker(config):
        worker = Worker(_HOST, (reference, directory, dict(parameters)), None, hang_timeout)
        steps = StepsInWorker(worker, is_own=True)
    elif source.around_model:
        steps = StepsInServer(HandlerHost(reference, directory, parameters).handler)
    elif isinstance(backend, PythonBackend):
        steps = StepsInServer(backend.handler)
    elif isinstance(backend, WorkerBackend) and backend.name == "python":
        steps = StepsInWorker(backend.worker)
    else:
        return None
    return steps if steps.has_preprocess or steps.routes else None
