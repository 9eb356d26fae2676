"""tar and zip put what they pack under one top folder. Such an artifact works like one without.

Workers run this under a vendor's Python, so it keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

# What tools and systems leave behind. Only root may read the last, at the top of a volume.
_NOISE = (".", "__", "Thumbs.db", "desktop.ini", "lost+found")


def is_noise(entry: Path) -> bool:
    return entry.name.startswith(_NOISE)


def top_folders(root: Path) -> list[Path]:
    """`root`, and then each folder that is all that the one before it holds."""
    folders = [root]
    with contextlib.suppress(OSError):
        while True:
            entries = [entry for entry in folders[-1].iterdir() if not is_noise(entry)]
            if len(entries) != 1 or entries[0].is_symlink() or not entries[0].is_dir():
                break
            folders.append(entries[0])
    return folders


def folder_with(root: Path, *names: str) -> Path:
    """The first of the top folders that holds one of these paths, or else `root`."""
    holding = (each for each in top_folders(root) if any((each / name).exists() for name in names))
    return next(holding, root)


def code_folder(root: Path, reference: str | None) -> Path:
    """Where the module of `module:name` is imported from."""
    return folder_with(root, *module_files(reference)) if reference else root


def module_files(reference: str) -> tuple[str, str]:
    path = reference.partition(":")[0].replace(".", "/")
    return f"{path}.py", f"{path}/__init__.py"
