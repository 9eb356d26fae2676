"""The user's Python in an artifact: finds it, and imports and starts a handler."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuserve_runtime import bundled
from npuserve_runtime.backends.errors import HandlerFailure, starting_user_code
from npuserve_runtime.sdk.handler import Handler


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
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    if problem := bundled.mismatch(directory):
        raise HandlerFailure(problem) from ImportError(problem)
    with starting_user_code(f"importing the handler's module {module_name}"):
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


def start_handler(cls: type[Handler], directory: Path, parameters: Mapping[str, str]) -> Handler:
    with starting_user_code(f"loading the handler {cls.__name__}"):
        handler = cls()
        handler.directory = directory
        handler.parameters = dict(parameters)
        handler.load()
    return handler


def defines(cls: type[Handler], method: str) -> bool:
    return getattr(cls, method) is not getattr(Handler, method)
