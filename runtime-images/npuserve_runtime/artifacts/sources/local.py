"""Walks a local folder, following links, for `push` and for pvc://."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime.artifacts.sources.base import RemoteFile
from npuserve_runtime.artifacts.sources.choice import keeps, may_keep_below
from npuserve_runtime.contract.artifact_request import FileChoice
from npuserve_runtime.contract.failure import Failure, Reason


def describe(path: Path, name: str) -> RemoteFile:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Failure(Reason.INVALID_ARTIFACT, f"{name} is neither a file nor a folder; remove it")
    # The change time also catches a tool that restores the modification time.
    return RemoteFile(name, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}", str(path))


def walk(
    folder: Path, within: Path | None = None, choice: FileChoice | None = None
) -> list[RemoteFile]:
    """With `within`, a link that leads out of that folder is refused.

    What `choice` leaves out is listed too, but need not be usable.
    """
    return list(_walk(folder, "", (folder.resolve(),), within, choice))


def check_inside(path: Path, within: Path, name: str) -> None:
    if not path.resolve().is_relative_to(within.resolve()):
        raise Failure(Reason.UNSAFE_ARTIFACT, f"{name} leads out of the volume; copy the file in")


def _walk(
    folder: Path,
    prefix: str,
    above: tuple[Path, ...],
    within: Path | None,
    choice: FileChoice | None,
) -> Iterator[RemoteFile]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.name == "lost+found" and folder.is_mount():
            continue
        try:
            if path.is_symlink():
                _check_link(path, name, within)
            if not path.is_dir():
                yield describe(path, name)
            elif (real := path.resolve()) in above:
                raise Failure(Reason.INVALID_ARTIFACT, f"the link {name} makes a loop; remove it")
            else:
                yield from _walk(path, f"{name}/", (*above, real), within, choice)
        except (Failure, OSError):
            # Unlike Path's method, this one never raises.
            counts = may_keep_below if os.path.isdir(path) else keeps  # noqa: PTH112
            if not choice or counts(name, choice):
                raise


def _check_link(path: Path, name: str, within: Path | None) -> None:
    if not path.exists():
        raise Failure(Reason.INVALID_ARTIFACT, f"the link {name} leads nowhere; remove it")
    if within:
        check_inside(path, within, name)
