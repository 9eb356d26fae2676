"""An artifact's digest. The rule is public and must never change."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from npuserve_runtime.contract.failure import Failure, Reason

DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"


def parse_digest(text: str) -> str:
    """Also takes the bare hex that sha256sum prints."""
    digest = f"sha256:{text.lower().removeprefix('sha256:')}"
    if not re.fullmatch(DIGEST_PATTERN, digest):
        raise Failure(
            Reason.INVALID_DIGEST, f"{text!r} is not a digest; write sha256: and 64 hex digits"
        )
    return digest


def name_bytes(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def artifact_digest(hashes: Mapping[str, str], *, is_folder: bool) -> str:
    """`hashes` has each file's SHA-256, in hex, by relative path."""
    if not is_folder:
        (only,) = hashes.values()
        return f"sha256:{only}"
    lines = (f"{hashes[path]}  {path}\n" for path in sorted(hashes, key=name_bytes))
    return f"sha256:{hashlib.sha256(name_bytes(''.join(lines))).hexdigest()}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> dict[str, Path]:
    """By relative path."""
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def folder_digest(folder: Path, ignoring: Path | None = None) -> str:
    hashes = {
        name: hash_file(path)
        for name, path in files_in(folder).items()
        if not (ignoring and path.is_relative_to(ignoring))
    }
    return artifact_digest(hashes, is_folder=True)
