"""From verified files to the folder that a runtime reads."""

from pathlib import Path

from npuserve_runtime.artifacts.archive import Reserve, is_archive, unpack
from npuserve_runtime.contract.digest import files_in


def to_model_folder(
    downloaded: Path,
    file_name: str | None,
    max_unpacked_bytes: int,
    reserve: Reserve | None = None,
) -> Path:
    """Returns `downloaded`, or for an archive a new folder beside it."""
    folder = downloaded
    if file_name and is_archive(file_name):
        folder = downloaded.with_name(f"{downloaded.name}.unpacked")
        folder.mkdir()
        unpack(downloaded / file_name, folder, max_unpacked_bytes, reserve)
    for path in files_in(folder).values():
        _mark_if_program(path)
    return folder


def _mark_if_program(path: Path) -> None:
    """Neither S3 nor the digest has modes, so a file's own bytes decide."""
    with path.open("rb", buffering=0) as file:
        if file.read(4).startswith((b"\x7fELF", b"#!")):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)
