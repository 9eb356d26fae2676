"""The user's Python in an artifact: finds it, and imports and starts a handler."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from npuserve_runtime import bundled
from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.backends.errors import HandlerFailure, for_caller, starting_user_code
from npuserve_runtime.sdk.handler import Handler, Request
from npuserve_runtime.sdk.pipeline import Pipeline
from npuserve_runtime.sdk.routes import DeclaredRoute, declared_routes, path_pattern

# Has `infer` while this thread runs a route.
_in_route = threading.local()


class Role(Enum):
    PIPELINE = auto()
    # Its predict stands in for the model.
    MODEL = auto()
    AROUND_MODEL = auto()
    NONE = auto()


class Infer(Protocol):
    def __call__(self, inputs: Any, /) -> Arrays: ...


def holds_module(directory: Path, reference: str) -> bool:
    """Looks at the files alone, since importing runs the user's code."""
    top = reference.partition(":")[0].partition(".")[0]
    return (directory / f"{top}.py").is_file() or (directory / top).is_dir()


def holds_bento(directory: Path) -> bool:
    return (directory / "bento.yaml").is_file() or any(directory.glob("*.bento"))


def import_object(reference: str, directory: Path) -> Any:
    """`reference` is `module:name`, with the module in `directory` or installed."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise HandlerFailure(f"runtime.handler is {reference!r}; write module:Class")
    # A __pycache__ folder would change the digest of a local artifact.
    sys.dont_write_bytecode = True
    if problem := bundled.mismatch(directory):
        raise HandlerFailure(problem) from ImportError(problem)
    with starting_user_code(f"importing the handler's module {module_name}"):
        if str(directory) not in sys.path:
            sys.path.insert(0, str(directory))
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            files = [*sorted(directory.glob("*.py")), *sorted(directory.glob("[!._]*/*.py"))]
            present = ", ".join(str(file.relative_to(directory)) for file in files[:20]) or "none"
            raise HandlerFailure(
                f"runtime.handler is {reference}, but the artifact has no"
                f" {module_name.replace('.', '/')}.py. Its Python files: {present}"
            ) from None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise HandlerFailure(
            f"runtime.handler is {reference}, but {module_name} has no {name}"
        ) from None


def as_handler(found: object, reference: str) -> type[Handler]:
    if not (isinstance(found, type) and issubclass(found, Handler)):
        raise HandlerFailure(f"{reference} must be a subclass of npuserve_runtime.Handler")
    for method in ("load", "preprocess", "predict", "postprocess"):
        if inspect.iscoroutinefunction(getattr(found, method)):
            raise HandlerFailure(f"{reference}.{method} runs in a thread, so it must not be async")
    return found


def role_of(cls: type[Handler]) -> Role:
    if issubclass(cls, Pipeline):
        return Role.PIPELINE
    if defines(cls, "predict"):
        return Role.MODEL
    has_steps = defines(cls, "preprocess") or any(declared_routes(cls))
    return Role.AROUND_MODEL if has_steps else Role.NONE


def start_handler(cls: type[Handler], directory: Path, parameters: Mapping[str, str]) -> Handler:
    with starting_user_code(f"loading the handler {cls.__name__}"):
        handler = cls()
        load_handler(handler, directory, parameters)
    return handler


def load_handler(handler: Handler, directory: Path, parameters: Mapping[str, str]) -> None:
    handler.directory = directory
    handler.parameters = dict(parameters)
    routes = list(declared_routes(type(handler)))
    _check_routes(handler, routes)
    if routes and inspect.getattr_static(handler, "infer", None) is None:
        handler.infer = _infer
    handler.load()


def call_route(handler: Handler, name: str, request: Request, infer: Infer) -> Any:
    _in_route.infer = infer
    try:
        return getattr(handler, name)(request)
    except (Exception, SystemExit) as error:
        raise for_caller(error, f"the handler's {name}") from None
    finally:
        del _in_route.infer


def _infer(inputs: Any) -> Arrays:
    infer: Infer | None = getattr(_in_route, "infer", None)
    if infer is None:
        raise RuntimeError("infer can be called only by a route, in the thread of its request")
    return infer(inputs)


def _check_routes(handler: Handler, routes: list[DeclaredRoute]) -> None:
    cls = type(handler)
    earlier = [DeclaredRoute("POST", "/", "preprocess")] if defines(cls, "preprocess") else []
    for route in routes:
        what = f"the route {route.method} {route.path} of {cls.__name__}.{route.name}"
        if f"{route.path}/".startswith("/v2/"):
            raise HandlerFailure(f"{what} lies under /v2, which belongs to the inference protocol")
        for other in earlier:
            takes_rest = route.path.endswith(":path}") and not other.path.endswith(":path}")
            covers = path_pattern(other.path).fullmatch(route.path) and not takes_rest
            if covers and other.method == route.method:
                raise HandlerFailure(f"{what} would never run, since {other.name} answers first")
        method = getattr(handler, route.name)
        if inspect.iscoroutinefunction(method):
            raise HandlerFailure(f"{what} runs in a thread, so it must not be async")
        try:
            inspect.signature(method, follow_wrapped=False).bind("request")
        except TypeError as error:
            raise HandlerFailure(
                f"{what} must take only the request, which has path_params: {error}"
            ) from None
        earlier.append(route)


def defines(cls: type[Handler], method: str) -> bool:
    return getattr(cls, method) is not getattr(Handler, method)
