"""The hashes of an entry's large files, which stand while the file system shows no change."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from npuserve_runtime.contract.digest import artifact_digest, files_in, hash_file

# A smaller file is hashed about as quickly as it is synced, and would swell the record.
_LARGE_BYTES = 1 << 20
_RECORD = "hashes.json"
_BACKDATE_NS = 2 * 10**9


class _Stamp(NamedTuple):
    inode: int
    size: int
    mode: int
    modified_ns: int
    # No program can set this one back. Making or removing a hard link moves it too.
    changed_ns: int

    @classmethod
    def of(cls, file: Path) -> Self:
        found = file.stat()
        return cls(found.st_ino, found.st_size, found.st_mode, found.st_mtime_ns, found.st_ctime_ns)


class KnownHashes:
    """Of the files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, tuple[str, _Stamp]] = {}

    @classmethod
    @contextmanager
    def while_linking(cls, folder: Path) -> Iterator[Self]:
        """Forgets what has changed so far. Change times that move meanwhile are our own doing."""
        hashes, record = cls(folder), folder.with_name(_RECORD)
        with suppress(OSError, ValueError, TypeError, AttributeError):
            for path, (sha256, stamp) in json.loads(record.read_bytes()).items():
                if _Stamp.of(folder / path) == _Stamp(*stamp):
                    hashes._known[path] = sha256, _Stamp(*stamp)
        try:
            yield hashes
        finally:
            # A record that is lost or behind only costs a hash.
            with suppress(OSError):
                for path, (sha256, before) in hashes._known.items():
                    changed_ns = (folder / path).stat().st_ctime_ns
                    hashes._known[path] = sha256, before._replace(changed_ns=changed_ns)
                hashes.save(record.parent)

    def add(self, path: str, sha256: str) -> None:
        """For a file that has just been written."""
        if (file := self._folder / path).stat().st_size >= _LARGE_BYTES:
            self._known[path] = sha256, _settle(file)

    def digest(self, links: Path | None = None) -> str:
        """Of the folder, or of one that should hold links to its files."""
        hashes = {}
        for path, file in files_in(links or self._folder).items():
            sha256, stamp = self._known.get(path, ("", None))
            if (found := _Stamp.of(file)) == stamp:
                hashes[path] = sha256
            elif links or found.size < _LARGE_BYTES:
                hashes[path] = hash_file(file)
            else:
                stamp = _settle(file)
                hashes[path] = hash_file(file)
                self._known[path] = hashes[path], stamp
        return artifact_digest(hashes, is_folder=True)

    def save(self, entry: Path) -> None:
        if self._known:
            (entry / _RECORD).write_text(json.dumps(self._known))


def _settle(file: Path) -> _Stamp:
    """Makes sure that neither a power cut nor a write in this tick of the clock goes unseen."""
    with file.open("rb") as content:
        found = os.fstat(content.fileno())
        if found.st_mtime_ns > (earlier := time.time_ns() - _BACKDATE_NS):
            os.utime(content.fileno(), ns=(found.st_atime_ns, earlier))
        os.fsync(content.fileno())
    return _Stamp.of(file)
