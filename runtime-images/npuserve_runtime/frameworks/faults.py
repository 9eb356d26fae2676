"""Turns a fault in a user's code, in any process of the pod, into the Failure that status shows."""

import contextlib
import json
import os
import re
import tempfile
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime import bundled
from npuserve_runtime.contract.failure import Failure, Reason

_FAILURE_FILE_VARIABLE = "_NPUSERVE_FAILURE_FILE"
_LINES_KEPT = 12
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNDERLINE = re.compile(r"\s*[~^]+")


def application_failure(what: str, log: str) -> Failure:
    lines = [
        line.rstrip()
        for line in _COLOUR.sub("", log).splitlines()
        if line.strip() and not _UNDERLINE.fullmatch(line)
    ]
    last_lines = "\n".join(lines[-_LINES_KEPT:])
    return Failure(
        Reason.APPLICATION_FAILED,
        f"{what}. Fix the artifact's code, or add what it needs to the image. "
        f"Last lines:\n{last_lines}",
    )


def check_bundle(model_dir: Path) -> None:
    if problem := bundled.mismatch(model_dir):
        raise Failure(Reason.APPLICATION_FAILED, problem)


@contextlib.contextmanager
def running_user_code(what: str) -> Iterator[None]:
    """`what` starts the message, as in `Cannot import shop:app`."""
    try:
        yield
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exception(error)
        raise application_failure(what, _describe(error)) from error


def _describe(error: BaseException) -> str:
    # A framework wraps what the user's code raised, and the user needs the line that raised it.
    while error.__context__ and type(error).__module__.startswith("bentoml."):
        error = error.__context__
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen")
    ]
    return "".join(traceback.format_list(frames) + traceback.format_exception_only(error))


class WorkerFailures:
    """Carries a Failure from the framework's worker processes, started later, to the adapter."""

    def __init__(self) -> None:
        self._path = Path(tempfile.mkdtemp(prefix="npuserve-"), "failure.json")
        os.environ[_FAILURE_FILE_VARIABLE] = str(self._path)

    def raise_if_any(self) -> None:
        if self._path.exists():
            reason, message = json.loads(self._path.read_text(encoding="utf-8"))
            raise Failure(Reason(reason), message)


@contextlib.contextmanager
def starting_worker(what: str) -> Iterator[None]:
    """Like `running_user_code`, in a worker process."""
    try:
        with running_user_code(what):
            yield
    except Failure as failure:
        path = Path(os.environ[_FAILURE_FILE_VARIABLE])
        draft = path.with_name(uuid.uuid4().hex)
        draft.write_text(json.dumps([failure.reason, failure.message]), encoding="utf-8")
        # The first fault is the cause, and later ones follow from it.
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft)
        raise
