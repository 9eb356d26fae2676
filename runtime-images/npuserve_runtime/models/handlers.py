"""A user's handler: where it is, and what part it plays."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from npuserve_runtime.backends.base import Backend
from npuserve_runtime.backends.errors import HandlerFailure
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
from npuserve_runtime.models.processing import Steps, StepsInServer, StepsInWorker
from npuserve_runtime.sdk.handler import Handler
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.sdk.routes import declared_routes
from npuserve_runtime.top_folder import code_folder, module_files
from npuserve_runtime.workers.worker import WorkerBackend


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
    if not (defines(cls, "preprocess") or any(declared_routes(cls))):
        raise HandlerFailure(
            f"{config.handler} has no preprocess or predict method and no route, so it would"
            " never run"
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


def start_steps(
    source: HandlerSource, backend: Backend, parameters: Mapping[str, str]
) -> Steps | None:
    """None when the handler takes no raw requests."""
    steps: Steps
    if source.around_model is not None:
        steps = StepsInServer(start_handler(source.around_model, source.directory, parameters))
    elif isinstance(backend, PythonBackend):
        steps = StepsInServer(backend.handler)
    elif isinstance(backend, WorkerBackend) and backend.name == "python":
        steps = StepsInWorker(backend.worker)
    else:
        return None
    return steps if steps.has_preprocess or steps.routes else None
