"""Makes a Triton model repository of links into the artifact, with configs of its own."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.triton import backends
from npuserve_runtime.frameworks.triton.model_config import complete_config
from npuserve_runtime.frameworks.triton.policy import apply_policy
from npuserve_runtime.models.declared import says_unbatched
from npuserve_runtime.models.left_out import log_left_out
from npuserve_runtime.models.repository import CONFIG_NAME, ModelFolder, find_models
from npuserve_runtime.models.triton_config.pbtxt import read_config
from npuserve_runtime.top_folder import top_folders

_POPEF = "executable.popef"


def prepare_repository(artifact: Path, repository: Path, settings: ServingConfig) -> None:
    found = [_without_top_folder(folder, settings) for folder in find_models(artifact)]
    # Triton chooses among the versions, and its backends among the files.
    versions = dict.fromkeys(path for folder in found for path in folder.versions.values())
    log_left_out(artifact, found, versions, settings)
    folders = {folder.name: folder for folder in found}
    if len(folders) == 1 and settings.model_name:
        folders = {settings.model_name: folders.popitem()[1]}
    _check_named_model(list(folders), settings)

    # An init container runs again when the pod's sandbox is remade.
    repository.mkdir(parents=True, exist_ok=True)
    for leftover in repository.iterdir():
        shutil.rmtree(leftover)

    configs = []
    for name, folder in folders.items():
        own = _settings_for(name, settings)
        _link_files(folder, repository / name)
        if _stands_as_it_is(name, folder, own):
            # Not parsed, so that it may use what only a newer Triton or a vendor's fork knows.
            (repository / name / CONFIG_NAME).symlink_to(folder.directory / CONFIG_NAME)
            continue
        config = read_config(folder.config_path)
        config.name = name
        complete_config(config, folder, own)
        configs.append(config)
    apply_policy(configs, settings.batching)
    for config in configs:
        _name_poplar_executable(config, folders[config.name], repository / config.name)
        text = text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True)
        said_so = says_unbatched(config, folders[config.name].config_path)
        if not config.max_batch_size and (said_so or settings.batching.enabled is False):
            text += "max_batch_size: 0\n"  # Protobuf writes no zero, and our backend looks for it.
        (repository / config.name / CONFIG_NAME).write_text(text, encoding="utf-8")


def _without_top_folder(folder: ModelFolder, settings: ServingConfig) -> ModelFolder:
    """Triton's own backends look for their file only at the top of a version."""
    backend = settings.backend and backends.triton_name(settings.backend)
    runs_in_our_backend = settings.handler or backend == backends.OUR_BACKEND
    if folder.versioned or folder.config_path or runs_in_our_backend:
        return folder
    # A parameter that names a top folder was written for the artifact as it is.
    named = {part for value in settings.parameters.values() for part in Path(value).parts}
    for place in top_folders(folder.directory):
        if place != folder.directory and place.name in named:
            break
        if backends.find_model_file(place, backend, only=None):
            return replace(folder, directory=place, versions={1: place})
    return folder


def _check_named_model(names: list[str], settings: ServingConfig) -> None:
    tensors = settings.inputs or settings.outputs or settings.batching.lengths
    about_one_model = settings.backend or settings.handler or tensors
    if about_one_model and len(names) > 1 and settings.model_name not in names:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"The repository holds {', '.join(names)}. Set spec.modelName to the one that "
            "runtime.backend, runtime.handler and the declared tensors belong to.",
        )


def _settings_for(name: str, settings: ServingConfig) -> ServingConfig:
    if settings.model_name in (name, None):
        return settings
    return replace(settings, backend=None, handler=None, inputs=(), outputs=())


def _stands_as_it_is(name: str, folder: ModelFolder, settings: ServingConfig) -> bool:
    changes = (
        settings.backend,
        settings.handler,
        settings.parameters,
        settings.inputs,
        settings.outputs,
        settings.batching != DeclaredBatching(),
    )
    complete = folder.in_repository and folder.versioned and folder.config_path is not None
    return complete and name == folder.name and not any(changes) and not _is_misnamed(folder)


def _is_misnamed(folder: ModelFolder) -> bool:
    """As when a model's folder was renamed or packed, which Triton would refuse."""
    with contextlib.suppress(Failure):
        return read_config(folder.directory / CONFIG_NAME).name not in ("", folder.name)
    return False


def _link_files(folder: ModelFolder, target: Path) -> None:
    target.mkdir()
    if not folder.versioned:
        # Triton would take a numbered folder for a version, and wants one even for an ensemble.
        (target / "1").symlink_to(folder.directory)
    for entry in folder.directory.iterdir():
        if entry.name != CONFIG_NAME and (folder.versioned or not entry.name.isdigit()):
            (target / entry.name).symlink_to(entry)


def _name_poplar_executable(config: ModelConfig, folder: ModelFolder, target: Path) -> None:
    """Graphcore documents one file name, and not that its backend reads default_model_filename."""
    name = config.default_model_filename
    if config.backend == "poplar" and name and not (folder.versioned or folder.config_path):
        config.ClearField("default_model_filename")
        (target / "1").unlink()
        (target / "1").mkdir()
        (target / "1" / _POPEF).symlink_to(folder.directory / name)
