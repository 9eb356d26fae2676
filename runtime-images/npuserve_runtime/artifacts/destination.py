"""Puts an artifact into a user's folder: all of it or nothing, and nothing is overwritten."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npuserve_runtime.artifacts.archive import to_model_folder
from npuserve_runtime.artifacts.download import download
from npuserve_runtime.artifacts.progress import TransferProgress
from npuserve_runtime.artifacts.sources import open_source
from npuserve_runtime.contract.artifact_request import ArtifactRequest
from npuserve_runtime.contract.digest import folder_digest, hash_file
from npuserve_runtime.contract.failure import CommandError

_PARTIAL = ".npuserve-partial"
# Within it: verified files that are being moved into the target one by one.
_MOVING = "moving"


def fetch_into(request: ArtifactRequest, target: Path, progress: TransferProgress) -> str:
    """Returns the digest."""
    target = target.resolve()
    if target.exists() and not target.is_dir():
        raise CommandError(f"{target} is a file; name a folder")
    source = open_source(request)
    with _staging(target) as staging:
        result = download(source, request, staging / "files", progress)
        folder = to_model_folder(result.folder, result.file_name, request.max_unpacked_bytes)
        if result.file_name and folder == result.folder and target.exists():
            _place_file(folder / result.file_name, target / result.file_name)
        else:
            _place_folder(folder, target, staging)
    return result.digest


def _can_be_replaced(target: Path) -> bool:
    """A mount point cannot be, and a shell that stands in the folder would lose it."""
    return not target.exists() or (
        os.access(target.parent, os.W_OK) and not target.is_mount() and target != Path.cwd()
    )


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """Its name is fixed, so that the next run clears what a killed one left."""
    beside = target.with_name(f".{target.name[:60]}{_PARTIAL}") if target.name else target
    staging = beside if _can_be_replaced(target) else target / _PARTIAL
    staging.mkdir(parents=True, exist_ok=True)
    lock = os.open(staging, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise CommandError(f"another fetch is writing to {target}") from None
    try:
        if (staging / _MOVING).exists():
            _finish_moving(staging, target)
        for leftover in staging.iterdir():
            shutil.rmtree(leftover)
        yield staging
    finally:
        # It stays to mark a target that holds only some of the files.
        if not (staging / _MOVING).exists():
            shutil.rmtree(staging, ignore_errors=True)
        os.close(lock)


def _finish_moving(staging: Path, target: Path) -> None:
    for path in list((staging / _MOVING).iterdir()):
        if (target / path.name).exists():
            raise CommandError(f"{target / path.name} is in the way; remove it")
        path.rename(target / path.name)
    (staging / _MOVING).rmdir()


def _place_file(file: Path, target: Path) -> None:
    if not target.exists():
        file.rename(target)
    elif not target.is_file() or hash_file(target) != hash_file(file):
        raise CommandError(f"{target} exists with other bytes; remove it first")


def _place_folder(folder: Path, target: Path, staging: Path) -> None:
    if target.exists() and any(path != staging for path in target.iterdir()):
        if folder_digest(target, ignoring=staging) != folder_digest(folder):
            raise CommandError(f"{target} holds other files; name an empty folder")
    elif staging.parent == target:
        folder.rename(staging / _MOVING)
        _finish_moving(staging, target)
    else:
        folder.rename(target)
