"""Makes a place in S3 hold exactly the given files."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from npuserve_runtime import bundled
from npuserve_runtime.artifacts.progress import Progress
from npuserve_runtime.artifacts.push.target import PushTarget
from npuserve_runtime.artifacts.sources.base import CONCURRENCY, Listing, RemoteFile
from npuserve_runtime.contract.artifact_request import Request
from npuserve_runtime.contract.digest import artifact_digest, hash_file
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason

T = TypeVar("T")


@dataclass(frozen=True)
class Pushed:
    digest: str
    uploaded: int
    unchanged: int
    deleted: int


def push(
    listing: Listing, request: Request, progress: Progress, *, delete: bool, from_file: bool
) -> Pushed:
    """Without `delete`, only a folder's push removes files, and only those of an earlier push."""
    local_files = listing.local_files()
    target = PushTarget(request, is_folder=listing.is_folder)
    files = {target.key_of(file): file for file in local_files}
    present = target.present_keys()
    stale = sorted(present - files.keys() - {target.marker})
    if not delete:
        if from_file:
            _refuse_to_empty(target, stale, files)
        _refuse_strangers(target, stale)

    hashes = _hash_files(files, progress)
    stored = _each(target.stored_hash, present & files.keys())
    changed = {key: file for key, file in files.items() if stored.get(key) != hashes[key]}
    if changed or stale or target.marker in present:
        target.mark_unfinished()
        _each(target.delete, stale)
        target.upload(changed, hashes, progress)
        _verify(target, hashes)
        target.mark_finished()

    by_path = {file.path: hashes[key] for key, file in files.items()}
    digest = artifact_digest(by_path, is_folder=listing.is_folder)
    return Pushed(digest, len(changed), len(files) - len(changed), len(stale))


def _refuse_to_empty(target: PushTarget, stale: list[str], wanted: Iterable[str]) -> None:
    """Whoever copies one file into a folder does not mean to lose the rest of it."""
    bundle = f"{target.prefix}{bundled.FOLDER}/"
    has_bundle = any(key.startswith(bundle) for key in wanted)
    if others := [key for key in stale if not (has_bundle and key.startswith(bundle))]:
        raise Failure(
            CommandReason.PUSH_REFUSED,
            f"it also holds {others[0]!r}, and one file would replace the whole folder; push "
            "the folder, end the URI with the file's name, or pass --delete",
        )


def _refuse_strangers(target: PushTarget, stale: list[str]) -> None:
    if others := [key for key, ours in _each(target.was_pushed_here, stale).items() if not ours]:
        raise Failure(
            CommandReason.PUSH_REFUSED,
            f"it holds {len(others)} object(s) that no push to it wrote, such as "
            f"{others[0]!r}, and they would become part of the artifact; choose an empty "
            "folder, or pass --delete to remove them",
        )


def _hash_files(files: dict[str, RemoteFile], progress: Progress) -> dict[str, str]:
    def hash_one(key: str) -> str:
        result = hash_file(Path(files[key].address))
        progress.advance(files[key].size or 0)
        return result

    progress.start("Hashing", sum(file.size or 0 for file in files.values()))
    return _each(hash_one, files)


def _verify(target: PushTarget, hashes: dict[str, str]) -> None:
    """Catches another writer, whose files would make the printed digest a lie."""
    if _each(target.stored_hash, target.present_keys() - {target.marker}) != hashes:
        raise Failure(
            CommandReason.PUSH_REFUSED, "someone else wrote to it during the push; push again"
        )


def _each(work: Callable[[str], T], keys: Iterable[str]) -> dict[str, T]:
    ordered = list(keys)
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return dict(zip(ordered, pool.map(work, ordered), strict=True))
