"""Keeps what an SDK compiles as a model loads, in the folder of `runtime.compileCache`.

The pod sees to it that the folder is from a replica like this one. Within it, each program has an
entry: a folder with the SDK's files, and a record of their hashes that is written last.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.backends.errors import short_message
from npuserve_runtime.contract.failure import Failure

if TYPE_CHECKING:
    from typing import TypeAlias

_log = logging.getLogger(__name__)
# A worker process sets no level, and would drop the line that says where a program came from.
_log.setLevel(logging.INFO)

# As in contract/config.py, which a worker's Python may be too old to import.
_VARIABLE = "NPUSERVE_COMPILE_CACHE"
_RECORD = "npuserve-entry.json"
_CHUNK = 1 << 20

_T = TypeVar("_T")
# In quotes, since Python 3.8 cannot subscript this class.
Notes: TypeAlias = "Mapping[str, str]"


def is_on() -> bool:
    return bool(os.environ.get(_VARIABLE))


def log_unused(options: BackendOptions, why: str) -> None:
    if is_on():
        _log.info("compile cache: nothing is kept of %s, as %s", options.file.name, why)


class CompileCache:
    """The entries of one model's file. `sdk` names the compiler and its version."""

    def __init__(self, options: BackendOptions, sdk: str) -> None:
        self._options = options
        self._sdk = sdk

    def open(
        self,
        sizes: str,
        compile_into: Callable[[Path | None], tuple[_T, Notes]],
        load_from: Callable[[Path, Notes], tuple[_T, Notes]],
    ) -> tuple[_T, Notes]:
        """The program for `sizes`, and notes on it.

        `compile_into` gets an empty folder, or None if nothing is to be kept. `load_from` gets
        that folder and those notes back. No fault of the cache keeps a model from loading.
        """
        if not is_on():
            return compile_into(None)
        name = f"{self._options.file.name} ({sizes})" if sizes else self._options.file.name
        began = time.monotonic()

        def done(how: str, program: tuple[_T, Notes]) -> tuple[_T, Notes]:
            _log.info("compile cache: %s %s in %.1fs", name, how, time.monotonic() - began)
            return program

        program = None
        try:
            with _locked(self._entry(sizes)) as entry:
                try:
                    if any(entry.iterdir()):
                        return done("came from the cache", load_from(entry, _read_record(entry)))
                except Exception as error:
                    why = short_message(error)
                    _log.warning("compile cache: the entry for %s does not load: %s", name, why)
                _empty(entry)
                try:
                    program = compile_into(entry)
                    _write_record(entry, program[1])
                except Exception:
                    _empty(entry)
                    raise
        except Failure:
            raise
        except Exception as error:
            # If the model itself is at fault, this says so.
            program = program or compile_into(None)
            _log.warning("compile cache: %s cannot be kept: %s", name, short_message(error))
        return done("was compiled", program)

    def _entry(self, sizes: str) -> Path:
        key = json.dumps([*self._model_key, sizes], sort_keys=True)
        return Path(os.environ[_VARIABLE], hashlib.sha256(key.encode()).hexdigest()[:32])

    @functools.cached_property
    def _model_key(self) -> list[Any]:
        """Two files may be the same, and differ in the weights that lie beside them."""
        options = self._options
        return [self._sdk, options.path, _hash(options.file), dict(options.parameters)]


@contextlib.contextmanager
def _locked(entry: Path) -> Iterator[Path]:
    """A framework's processes load at once. One compiles, and the others wait for its files."""
    entry.mkdir(exist_ok=True)
    descriptor = os.open(entry, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield entry
    finally:
        os.close(descriptor)


def _empty(entry: Path) -> None:
    for path in entry.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _write_record(entry: Path, notes: Notes) -> None:
    if not (files := _hashes(entry)):
        raise ValueError("the SDK wrote no file")
    (entry / _RECORD).write_text(json.dumps({"files": files, "notes": dict(notes)}))
    # Another container copies them, and OpenVINO makes its files private.
    for path in (entry, *entry.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _read_record(entry: Path) -> Notes:
    """An SDK may load a damaged binary without a word, and compute wrong answers with it."""
    record = json.loads((entry / _RECORD).read_bytes())
    if record["files"] != _hashes(entry):
        raise ValueError("its files have changed since they were compiled")
    return dict(record["notes"])


def _hashes(entry: Path) -> dict[str, str]:
    files = (path for path in entry.rglob("*") if path.is_file() and path.name != _RECORD)
    return {str(path.relative_to(entry)): _hash(path) for path in files}


def _hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()
