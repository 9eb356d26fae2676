"""Puts the packages and Hub files that `npuserve push` bundled ahead of the image's own.

Workers run this under a vendor's Python, so it keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import os
import site
import sys
from pathlib import Path

from npuserve_runtime.top_folder import folder_with

# Reserved in every artifact. The layout below it is version 1; another would get another name.
FOLDER = ".npuserve"
PACKAGES = "packages"
HUB_CACHE = "huggingface"

_ROOT_VARIABLE = "NPUSERVE_BUNDLE_ROOT"
_THIS_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"


def packages_folder(root: str | Path, python_version: str) -> Path:
    return Path(root, FOLDER, PACKAGES, f"python{python_version}")


def package_paths(root: Path) -> list[str]:
    packages = packages_folder(folder_with(root.resolve(), FOLDER), _THIS_PYTHON)
    return [str(packages)] if packages.is_dir() else []


def hub_variables(root: Path) -> dict[str, str]:
    cache = folder_with(root, FOLDER) / FOLDER / HUB_CACHE
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"} if cache.is_dir() else {}


def environment_for(root: Path) -> dict[str, str]:
    """Of a worker whose artifact is not the process's own. Its `activate()` does the rest."""
    return {**os.environ, _ROOT_VARIABLE: str(root)}


def activate(root: str | Path | None = None) -> None:
    """Call before NumPy or any other package is imported. Does nothing without a bundle.

    Child processes inherit the effect. One under another Python calls `activate()` again, with
    no argument, to swap these packages for those of its own version.
    """
    root = root or os.environ.get(_ROOT_VARIABLE)
    if not root:
        return
    root = folder_with(Path(root).resolve(), FOLDER)
    if not (root / FOLDER).is_dir():
        return
    os.environ[_ROOT_VARIABLE] = str(root)
    os.environ.update(hub_variables(root))

    every_version = str(root / FOLDER / PACKAGES)
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    others = [path for path in sys.path if not path.startswith(every_version)]
    sys.path[:] = others
    packages = packages_folder(root, _THIS_PYTHON)
    if packages.is_dir():
        site.addsitedir(str(packages))  # Unlike a plain entry, this honours .pth files.
    added = [path for path in sys.path if path not in others]
    sys.path[:] = added + others
    inherited = [path for path in inherited if not path.startswith(every_version)]
    if added or "PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.pathsep.join(added + inherited)


def mismatch(root: str | Path) -> str | None:
    """Says so if the artifact bundles packages, but none that this interpreter can use."""
    active = Path(os.environ.get(_ROOT_VARIABLE, root))
    # The code may lie under a top folder, and the bundle beside that.
    root = active if active in Path(root).parents else folder_with(Path(root), FOLDER)
    versions = sorted(path.name for path in Path(root, FOLDER, PACKAGES).glob("python*"))
    if not versions or packages_folder(root, _THIS_PYTHON).is_dir():
        return None
    return (
        f"the artifact's packages are for {', '.join(versions)}, and the model runs under "
        f"python{_THIS_PYTHON}; push again with --python-version {_THIS_PYTHON}"
    )
