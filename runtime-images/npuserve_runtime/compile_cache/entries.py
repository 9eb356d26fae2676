"""The entries on a claim. Each is one archive, so it appears whole and has a checksum."""

import contextlib
import os
import shutil
import sys
import tarfile
import time
import uuid
from pathlib import Path

from npuserve_runtime.artifacts.archive import unpack
from npuserve_runtime.contract.sizes import format_size

_UNUSED_SECONDS = 30 * 86400
_ABANDONED_SECONDS = 3600


def every_file(folder: Path) -> dict[str, Path]:
    """By relative path. Raises OSError rather than leave out what it cannot read."""

    def fail(error: OSError) -> None:
        raise error

    walk = os.walk(folder, onerror=fail, followlinks=True)
    paths = (Path(parent, name) for parent, _, names in walk for name in names)
    return {str(path.relative_to(folder)): path for path in paths if path.is_file()}


class Entries:
    def __init__(self, claim: Path) -> None:
        # The claim may hold other things, and nothing outside this folder is ever deleted.
        self._folder = claim / "npuserve-compiled-v1"

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.tar.gz"

    def copy_out(self, key: str, folder: Path) -> bool:
        """False if there is no such entry. Raises Failure for a damaged one."""
        if not self._path(key).exists():
            return False
        unpack(self._path(key), folder, sys.maxsize)
        with contextlib.suppress(OSError):
            self._path(key).touch()
        return True

    def copy_in(self, key: str, folder: Path) -> None:
        files = every_file(folder)
        self._folder.mkdir(exist_ok=True)
        self._make_room(sum(path.stat().st_size for path in files.values()))
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        try:
            with draft.open("wb") as file:
                # Compiled code hardly shrinks, and the pod is not ready until this is done.
                with tarfile.open(
                    fileobj=file, mode="w:gz", compresslevel=0, dereference=True
                ) as archive:
                    for name, path in sorted(files.items()):
                        archive.add(path, name)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """The least recently used go first."""
        ages = {}
        for path in self._folder.iterdir():
            # Other pods do the same.
            with contextlib.suppress(FileNotFoundError):
                ages[path] = time.time() - path.stat().st_mtime
        if size > (total := shutil.disk_usage(self._folder).total):
            raise OSError(f"it takes {format_size(size)}, and the claim has {format_size(total)}")
        for path in sorted(ages, key=ages.__getitem__, reverse=True):
            if path.suffix == ".draft":
                is_due = ages[path] > _ABANDONED_SECONDS
            else:
                is_full = shutil.disk_usage(self._folder).free < size * 1.05
                is_due = is_full or ages[path] > _UNUSED_SECONDS
            if is_due:
                path.unlink(missing_ok=True)
