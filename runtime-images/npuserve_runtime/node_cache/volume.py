"""One pod's volume: a folder that only the daemon writes, with a socket and the model in it.

The model's files are hard links to the store's. That takes no mount and so no privilege, and a
running model keeps its files whatever happens to the daemon or the store.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from npuserve_runtime.contract.artifact_request import MODEL_FOLDER
from npuserve_runtime.node_cache.hashes import KnownHashes
from npuserve_runtime.node_cache.store import CacheEntry, EntryId, Store

_log = logging.getLogger(__name__)


class CacheVolume:
    def __init__(self, store: Store, records: Path, target: Path, namespace: str) -> None:
        self.target = target
        # From the kubelet. Nothing that the pod says can change whose entries it reaches.
        self.namespace = namespace
        self._store = store
        self._record = records / f"{hashlib.sha256(bytes(target)).hexdigest()}.json"
        self._held: EntryId | None = None
        self._lock = threading.Lock()
        self._is_removed = False

    @classmethod
    def from_record(cls, store: Store, record: Path) -> Self:
        fields = json.loads(record.read_bytes())
        volume = cls(store, record.parent, Path(fields["target"]), fields["namespace"])
        if fields["key"]:
            volume._held = EntryId(volume.namespace, fields["key"])
            store.hold(volume._held)
        return volume

    def create(self) -> None:
        self.target.mkdir(exist_ok=True)
        self._save()

    def remove(self) -> None:
        with self._lock:
            self._is_removed = True
            self._remove_model()
            if self.target.exists():
                shutil.rmtree(self.target)
            self._record.unlink(missing_ok=True)
            self._replace_held(None)

    def attach(self, id_: EntryId, *, verify: bool) -> CacheEntry | None:
        """Makes the entry this volume's model. None if it is missing or was damaged."""
        entry = self._store.hold(id_)
        try:
            with self._lock:
                if self._is_removed or not entry or not self._link_model(id_, entry, verify):
                    return None
                self._replace_held(id_)
                self._save()
                return entry
        finally:
            self._store.release(id_)

    def _link_model(self, id_: EntryId, entry: CacheEntry, verify: bool) -> bool:
        model, staged = self.target / MODEL_FOLDER, self.target / "staged"
        with self._store.linking(id_) as hashes:
            if self._held == id_ and _is_intact(hashes, entry, model):
                return True
            shutil.rmtree(staged, ignore_errors=True)
            if verify and not _is_intact(hashes, entry):
                _log.warning("Dropping %s/%s, whose files are damaged", *id_)
                self._store.drop(id_)
                return False
            shutil.copytree(self._store.files(id_), staged, copy_function=_link)
        self._remove_model()
        staged.rename(model)
        return True

    def _remove_model(self) -> None:
        with self._store.linking(self._held) if self._held else nullcontext():
            shutil.rmtree(self.target / MODEL_FOLDER, ignore_errors=True)

    def _replace_held(self, id_: EntryId | None) -> None:
        if id_:
            self._store.hold(id_)
        if self._held:
            self._store.release(self._held)
        self._held = id_

    def _save(self) -> None:
        key = self._held and self._held.key
        draft = self._record.with_suffix(".draft")
        with draft.open("w") as file:
            json.dump({"target": str(self.target), "namespace": self.namespace, "key": key}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self._record)


def _is_intact(hashes: KnownHashes, entry: CacheEntry, links: Path | None = None) -> bool:
    try:
        return hashes.digest(links) == entry.contents
    except OSError:
        return False


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError as error:
        # The kubelet's pods folder may be a file system of its own.
        if error.errno != errno.EXDEV:
            raise
        shutil.copy(source, destination)
