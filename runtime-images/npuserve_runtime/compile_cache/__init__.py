"""Keeps what a server compiles at its start on a claim, for the next pod that is just like it.

The server never sees the claim. It gets a copy of one entry before it starts, and its folder
becomes that entry only once it has passed its checks. A fault of the cache never stops a pod.
"""

import argparse
import hashlib
import json
import os
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from npuserve_runtime.artifacts.progress import log
from npuserve_runtime.compile_cache.entries import Entries, every_file
from npuserve_runtime.contract import compile_cache as contract
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import Failure

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class CompileCache:
    folder: Path
    entries: Entries
    # Tells `keep` the key, and what was restored.
    receipt: Path

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--compile-dir", type=Path, default=contract.FOLDER)
        parser.add_argument("--claim-dir", type=Path, default=contract.CLAIM_DIR)
        parser.add_argument("--work", type=Path, default=layout.WORK_DIR)

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        receipt = options.work / "compile-cache.json"
        return cls(options.compile_dir, Entries(options.claim_dir), receipt)

    def restore(self, key: str | None) -> None:
        if self.receipt.exists():
            # Init containers run again after a node's reboot, which may have brought a driver.
            log("The pod has run before, so it compiles afresh and keeps nothing")
            key = None
        self.receipt.write_text("{}")
        self._empty()
        if key is None:
            return
        try:
            is_found = self.entries.copy_out(key, self.folder)
            log(f"Restored the entry {key}" if is_found else f"There is no entry {key} yet")
        except (OSError, Failure) as error:
            log(f"Cannot restore the entry {key}, so the server compiles afresh: {error}")
            self._empty()
        for path in self.folder.rglob("*"):
            # The server may run as another user, and may have compiled programs.
            path.chmod(0o777)
        self.receipt.write_text(json.dumps({"key": key, "files": self._fingerprint()}))

    def keep(self) -> None:
        """Call it before the pod takes traffic, which could make the server write again."""
        try:
            restored = json.loads(self.receipt.read_bytes())
            if "key" not in restored:
                return
            if not every_file(self.folder):
                log(f"The server compiled nothing into {self.folder}")
            elif restored["files"] != self._fingerprint():
                self.entries.copy_in(restored["key"], self.folder)
                log(f"Kept what the server compiled as the entry {restored['key']}")
            # Should this container run again, the server has had traffic by then.
            self.receipt.write_text("{}")
        except (OSError, ValueError) as error:
            log(f"Cannot keep what the server compiled: {error}")

    def _fingerprint(self) -> str:
        sizes = sorted(
            (name, path.stat().st_size) for name, path in every_file(self.folder).items()
        )
        return _hash(sizes)

    def _empty(self) -> None:
        for path in list(self.folder.iterdir()):
            if path.is_dir() and not path.is_symlink():
                # What a server left as another user can still be moved out of its sight.
                stale = path.rename(path.with_name(f".stale-{uuid.uuid4().hex}"))
                shutil.rmtree(stale, ignore_errors=True)
            else:
                path.unlink()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("npuserve-runtime restore-compiled")
    parser.add_argument("--declared", required=True, help="a hash of what the manifest decides")
    parser.add_argument("--variable", action="append", default=[], help="its value counts too")
    parser.add_argument(
        "--host-file", type=Path, default=Path(contract.HOST_DIR, contract.HOST_FILE)
    )
    parser.add_argument("--wait-seconds", type=float, default=30)
    CompileCache.add_options(parser)
    options = parser.parse_args(arguments)

    key = None
    if host := _wait_for_text(options.host_file, options.wait_seconds):
        log(f"The pod compiles for {host}")
        variables = [os.environ.get(name) for name in options.variable]
        key = _hash([options.declared, variables, host, os.uname().machine, os.uname().release])
    else:
        log("The operator has not said what this node has, so the server compiles afresh")
    CompileCache.from_options(options).restore(key)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _wait_for_text(path: Path, seconds: float) -> str:
    deadline = time.monotonic() + seconds
    while not (text := path.read_text()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return text
