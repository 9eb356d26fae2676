"""Turns exceptions from SDKs and users' code into errors that a person can act on."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import logging
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from npuserve_runtime import module_scope
from npuserve_runtime.backends.base import ErrorCause, InferenceError
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.sdk.handler import BadRequest

_log = logging.getLogger(__name__)

_PACKAGE = str(Path(__file__).parent.parent)
_SHORT_MESSAGE_LENGTH = 300
_FRAMES_SHOWN = 4
_EXPECTED = contextvars.ContextVar("expected", default=False)
_CAUSES: dict[type, ErrorCause] = {
    **dict.fromkeys((NameError, ImportError, ModuleNotFoundError), ErrorCause.BROKEN_CODE),
    **dict.fromkeys(
        (AttributeError, FileNotFoundError, NotImplementedError, RuntimeError, TypeError),
        ErrorCause.LIKELY_BUG,
    ),
}


class HandlerFailure(Failure):
    """The user's code cannot be imported or started."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.HANDLER_FAILED, message)


def short_message(error: BaseException, length: int = _SHORT_MESSAGE_LENGTH) -> str:
    text = " ".join(str(error).split())
    if len(text) > length:
        text = f"{text[: length // 2]} ... {text[-length // 2 :]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def last_lines(error: BaseException) -> str:
    """The end of the traceback, without our own frames or the import system's."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE, "<frozen"))
        and Path(frame.filename).parent.name != "importlib"
        and Path(frame.filename).name != "contextlib.py"
    ]
    lines = traceback.format_list(frames[-_FRAMES_SHOWN:])
    return "".join(lines + traceback.format_exception_only(type(error), error)).rstrip()


def for_caller(error: BaseException, what: str) -> Exception:
    """What to raise in the place of an exception from running `what`."""
    if isinstance(error, (BadRequest, InferenceError)):
        return error
    if not _EXPECTED.get():
        _log.error("%s failed", what, exc_info=error)
    failed = InferenceError(f"{what} failed: {short_message(error)}")
    # A missing name is a bug, whereas a missing number may be an id that was never valid.
    lacks_name = type(error) is KeyError and error.args and type(error.args[0]) is str
    failed.cause = ErrorCause.LIKELY_BUG if lacks_name else _CAUSES.get(type(error), failed.cause)
    return failed


@contextlib.contextmanager
def expecting_errors() -> Iterator[None]:
    """For synthetic input, whose tracebacks would bury those that matter."""
    token = _EXPECTED.set(True)
    try:
        yield
    finally:
        _EXPECTED.reset(token)


@contextlib.contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        raise Failure(Reason.MODEL_LOAD_FAILED, f"{what}: {short_message(error, 1500)}") from error


@contextlib.contextmanager
def starting_user_code(what: str) -> Iterator[None]:
    try:
        with module_scope.entered():
            yield
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        _log.exception("%s failed", what)
        raise HandlerFailure(f"{what} failed:\n{last_lines(error)}") from error


def import_sdk(module: str, product: str, vendor: str) -> ModuleType:
    """`vendor` is the VENDOR of `make image`."""
    try:
        # Any folder of that name on the path would import, as an empty package.
        package = importlib.import_module(module.partition(".")[0])
        if getattr(package, "__file__", "") is None:
            del sys.modules[package.__name__]
            raise ImportError(f"No module named {package.__name__!r}")
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise Failure(
            Reason.SDK_MISSING,
            f"{product} (Python module {module}) cannot be imported by {sys.executable}: {error}."
            f" Build an image that has it with `make image RUNTIME=builtin VENDOR={vendor}"
            " BASE_IMAGE=...`, or set runtime.python to the interpreter that has it",
        ) from error
