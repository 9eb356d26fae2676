"""The files through which a pool's fetcher and its server work together, and their table."""

import argparse
import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from npuserve_runtime.contract import layout
from npuserve_runtime.contract.artifact_request import FileChoice
from npuserve_runtime.contract.pool import TABLE_DIR, TABLE_FILE, Outcome, Pool, Table
from npuserve_runtime.contract.uri import parse_uri

_log = logging.getLogger(__name__)

POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Store:
    # Only the fetcher writes here, in a folder for each member.
    artifacts: Path
    # Only the server writes here.
    work: Path

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--table", type=Path, default=Path(TABLE_DIR, TABLE_FILE))
        parser.add_argument("--artifacts", type=Path, default=layout.MEMBERS_DIR)
        parser.add_argument("--work", type=Path, default=layout.WORK_DIR)

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        return cls(options.artifacts.resolve(), options.work)

    def folder(self, uid: str, artifact: Mapping[str, Any]) -> Path:
        """It appears whole, once verified. One object lies in it under the name in its URI."""
        parts = [artifact["digest"], parse_uri(artifact["uri"]).name]
        # Only the source can tell whether another choice of files has the same digest.
        if choice := FileChoice.from_dict(artifact):
            parts.append(choice.label)
        identity = json.dumps(parts)
        return self.artifacts / uid / hashlib.sha256(identity.encode()).hexdigest()[:16]

    def outcome_file(self, uid: str, name: str) -> Path:
        """Of a lookup, or of the fetch into the folder of that name."""
        return self.artifacts / uid / f"{name}.json"

    def outcome(self, uid: str, name: str) -> Outcome | None:
        try:
            return Outcome.model_validate_json(self.outcome_file(uid, name).read_bytes())
        except FileNotFoundError:
            return None

    def folders_in_use(self) -> set[Path]:
        """A revision that has left the table may serve on until its successor is loaded."""
        try:
            listed = json.loads((self.work / "in-use.json").read_bytes())
        except FileNotFoundError:
            return set()
        return {self.artifacts / path for path in listed}

    def declare_in_use(self, folders: Iterable[Path]) -> None:
        listed = sorted(str(folder.relative_to(self.artifacts)) for folder in folders)
        write_whole(self.work / "in-use.json", json.dumps(listed))


def write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(text)
    draft.rename(path)


class TableFile:
    def __init__(self, path: Path, pool_name: str) -> None:
        self._path, self._pool_name = path, pool_name
        self._seen: object = None
        # None until the table has named the pool. A table that cannot be read changes nothing.
        self.pool: Pool | None = None

    def refresh(self) -> bool:
        """Returns whether the pool has changed."""
        try:
            status = self._path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if stamp == self._seen:
                return False
            self._seen = stamp
            table = Table.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return False
        except (OSError, ValueError) as error:
            _log.warning("ignoring the table in %s: %s", self._path, error)
            return False
        before, self.pool = self.pool, table.pools.get(self._pool_name, self.pool)
        return self.pool != before
