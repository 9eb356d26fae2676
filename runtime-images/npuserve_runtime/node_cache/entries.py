"""The cache's entries on disk.

ROOT/entries/NAMESPACE/KEY/entry.json   its modification time is the time of last use
ROOT/entries/NAMESPACE/KEY/model/       the files, as a model sees them
ROOT/transit/                           entries on their way in or out
"""

import hashlib
import json
import logging
import os
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from npuserve_runtime.contract.digest import name_bytes

_log = logging.getLogger(__name__)

_RECORD = "entry.json"
_FILES = "model"


class EntryId(NamedTuple):
    namespace: str
    key: str


def entry_id(namespace: str, digest: str, file_name: str | None) -> EntryId:
    """One file's digest leaves its name out, yet the name is part of what a model sees."""
    key = digest.removeprefix("sha256:")
    if file_name is not None:
        key += "-" + hashlib.sha256(name_bytes(file_name)).hexdigest()[:32]
    return EntryId(namespace, key)


@dataclass(frozen=True)
class Entry:
    # The digest of the model folder. For a file or an archive, the artifact's is another.
    contents: str
    artifact_bytes: int
    disk_bytes: int


def stage(folder: Path, files: Path, entry: Entry) -> None:
    """Makes `folder` an entry's, ready for `EntryFolders.add`.

    Nothing is synced: every use verifies the files, which also covers a power cut.
    """
    folder.mkdir()
    files.rename(folder / _FILES)
    record = {
        "contents": entry.contents,
        "artifactBytes": entry.artifact_bytes,
        "diskBytes": entry.disk_bytes,
    }
    (folder / _RECORD).write_text(json.dumps(record))


class EntryFolders:
    """An entry comes and goes by one rename, so a crash leaves debris only in transit."""

    def __init__(self, root: Path) -> None:
        self._entries = root / "entries"
        self._transit = root / "transit"
        shutil.rmtree(self._transit, ignore_errors=True)
        self._transit.mkdir(parents=True)

    def load(self) -> dict[EntryId, Entry]:
        """Least recently used first."""
        found = []
        for folder in self._entries.glob("*/*"):
            try:
                fields = json.loads((folder / _RECORD).read_bytes())
                entry = Entry(fields["contents"], fields["artifactBytes"], fields["diskBytes"])
                used_at = (folder / _RECORD).stat().st_mtime_ns
            except (OSError, ValueError, KeyError):
                _log.warning("Dropping %s, whose record is damaged", folder)
                shutil.rmtree(folder)
            else:
                found.append((used_at, EntryId(folder.parent.name, folder.name), entry))
        return {id_: entry for _, id_, entry in sorted(found)}

    def files(self, id_: EntryId) -> Path:
        return self._folder(id_) / _FILES

    def add(self, id_: EntryId, staged: Path) -> None:
        self._folder(id_).parent.mkdir(parents=True, exist_ok=True)
        staged.rename(self._folder(id_))

    def note_use(self, id_: EntryId) -> None:
        now = time.time_ns()
        os.utime(self._folder(id_) / _RECORD, ns=(now, now))

    def remove(self, id_: EntryId) -> None:
        shutil.rmtree(self._folder(id_).rename(self.transit_path()))

    def transit_path(self) -> Path:
        return self._transit / uuid.uuid4().hex

    def _folder(self, id_: EntryId) -> Path:
        return self._entries / id_.namespace / id_.key
