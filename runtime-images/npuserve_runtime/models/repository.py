"""Finds the models in an artifact: one file, a folder of files, or Triton's layout."""

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.top_folder import is_noise

CONFIG_NAME = "config.pbtxt"
_VERSION = re.compile(r"0|[1-9][0-9]*")
# Files that only Triton's own backends run, and those backends.
TRITON_FILES = {
    "*.plan": "tensorrt",
    "model.py": "python",
    "*.pt": "pytorch",
    "*.graphdef": "tensorflow",
    "saved_model.pb": "tensorflow",
    "model.dali": "dali",
}
_PATTERNS = {*TRITON_FILES, *(pattern for kind in BACKENDS.values() for pattern in kind.files)}
# One expression, since an artifact may hold many thousands of files.
_MODEL_NAME = re.compile("|".join(map(fnmatch.translate, _PATTERNS)))


@dataclass(frozen=True)
class ModelFolder:
    name: str
    directory: Path
    config_path: Path | None
    # Ascending. Each is a folder, or the model's file where the artifact is one file.
    versions: dict[int, Path]
    # False when the files lie in no numbered folder, and count as version 1.
    versioned: bool
    # True for the folders of a repository, whose names Triton takes for the models'.
    in_repository: bool = False


def artifact_root(path: Path) -> Path:
    """On the command line an artifact may be one file, whose code then lies beside it."""
    return (path if path.is_dir() else path.parent).resolve()


def find_models(path: Path) -> list[ModelFolder]:
    """Never empty: a folder with no model in it may still hold a handler."""
    path = path.resolve() if path.is_dir() else path.absolute()
    if path.is_file():
        return [ModelFolder(path.stem, path.parent, None, {1: path}, versioned=False)]
    if not path.is_dir():
        raise Failure(Reason.MODEL_LOAD_FAILED, f"{path} does not exist")
    if not _has_triton_layout(path) and (folders := _repository_folders(path)):
        return [_read_folder(folder, in_repository=True) for folder in folders]
    return [_read_folder(path, in_repository=False)]


def served_versions(folder: ModelFolder, config: ModelConfig) -> list[int]:
    """The versions that `version_policy` selects, ascending."""
    present = list(folder.versions)
    policy = config.version_policy
    if policy.HasField("all"):
        return present
    if not policy.HasField("specific"):
        return present[-(policy.latest.num_versions or 1) :]
    requested = sorted(set(policy.specific.versions))
    if not requested or not set(requested) <= set(present):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"the version_policy of {folder.name} asks for the versions {requested},"
            f" but its folder has {present}",
        )
    return requested


def model_files(path: Path) -> list[Path]:
    """Every file under `path` that some backend, ours or Triton's, might run."""
    return [path] if path.is_file() else list(filter(is_model_file, walk(path)))


def _repository_folders(root: Path) -> list[Path]:
    """The models of the nearest repository, which is often uploaded with folders around it."""
    folders = list(filter(_has_triton_layout, _subfolders(root)))
    if any(map(is_model_file, _visible(root))):
        # A model file here is the model, unless it lies beside a complete one of Triton's.
        complete = any((each / CONFIG_NAME).is_file() and model_files(each) for each in folders)
        return folders if complete else []
    return folders or next(filter(None, map(_repository_folders, _subfolders(root))), [])


def _read_folder(directory: Path, in_repository: bool) -> ModelFolder:
    config = directory / CONFIG_NAME
    versions = _version_folders(directory) if _has_triton_layout(directory) else {}
    return ModelFolder(
        name=directory.name,
        directory=directory,
        config_path=config if config.is_file() else None,
        versions=versions or {1: directory},
        versioned=bool(versions),
        in_repository=in_repository,
    )


def _has_triton_layout(directory: Path) -> bool:
    return directory / CONFIG_NAME in _visible(directory) or any(
        map(model_files, _version_folders(directory).values())
    )


def _version_folders(directory: Path) -> dict[int, Path]:
    numbered = (folder for folder in _subfolders(directory) if _VERSION.fullmatch(folder.name))
    return dict(sorted((int(folder.name), folder) for folder in numbered))


def is_model_file(file: Path) -> bool:
    if file.suffix == ".xml" and not file.with_suffix(".bin").exists():
        return False  # OpenVINO's graph has its weights beside it; other XML is just data.
    return bool(_MODEL_NAME.match(file.name)) and file.is_file()


def _visible(directory: Path) -> list[Path]:
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise Failure(
            Reason.MODEL_LOAD_FAILED, f"{directory} cannot be read: {error.strerror}"
        ) from None
    return [entry for entry in entries if not is_noise(entry)]


def _subfolders(directory: Path) -> list[Path]:
    """Without links that lead back up."""
    here = directory.resolve()
    folders = (entry for entry in _visible(directory) if entry.is_dir())
    return [folder for folder in folders if not here.is_relative_to(folder.resolve())]


def walk(directory: Path, strict: bool = True) -> Iterator[Path]:
    """Without `strict`, a folder that cannot be read counts as empty."""
    if strict or os.access(directory, os.R_OK | os.X_OK):
        yield from _visible(directory)
        for folder in _subfolders(directory):
            yield from walk(folder, strict)
