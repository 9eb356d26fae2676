"""From an artifact and the resource's settings to models that are ready for a batcher."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.config import DeclaredBatching, ServingConfig
from npuserve_runtime.failure import Failure
from npuserve_runtime.models import features
from npuserve_runtime.models.declared import says_unbatched
from npuserve_runtime.models.handlers import find_handler
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.pbtxt import read_config, short_path
from npuserve_runtime.models.repository import (
    ModelFolder,
    artifact_root,
    find_models,
    served_versions,
)
from npuserve_runtime.models.version import load_version


def load_models(path: Path, config: ServingConfig) -> list[LoadedModel]:
    """One entry for each version served, ascending within a model. Raises `Failure`."""
    folders = find_models(path)
    root = artifact_root(path)
    models: list[LoadedModel] = []
    with ExitStack() as cleanup:
        for folder in folders:
            try:
                file_config = (
                    read_config(folder.config_path) if folder.config_path else ModelConfig()
                )
                settings = _settings_for(folder, folders, config, file_config)
                models += _load_folder(folder, root, settings, file_config, cleanup)
            except Failure as failure:
                if len(folders) == 1:
                    raise
                raise Failure(failure.reason, f"{folder.name}: {failure.message}") from failure
        cleanup.pop_all()
    return models


def _settings_for(
    folder: ModelFolder, folders: list[ModelFolder], config: ServingConfig, file_config: ModelConfig
) -> ServingConfig:
    """Among several models, the handler and the tensors belong to the one that is named."""
    if len(folders) == 1 or folder.name == config.model_name:
        return config
    names = [each.name for each in folders]
    if (config.handler or config.inputs or config.outputs) and config.model_name not in names:
        raise Failure(
            "InvalidConfig",
            f"the repository holds {', '.join(names)}. Set modelName to the one that the handler"
            " and the declared tensors belong to",
        )
    batching = config.batching
    if says_unbatched(file_config):
        # Joining its requests along their first dimension would mix callers' values.
        batching = DeclaredBatching(
            max_queue_size=batching.max_queue_size, timeout=batching.timeout
        )
    return replace(
        config, model_name=folder.name, handler=None, inputs=(), outputs=(), batching=batching
    )


def _load_folder(
    folder: ModelFolder,
    root: Path,
    config: ServingConfig,
    file_config: ModelConfig,
    cleanup: ExitStack,
) -> list[LoadedModel]:
    handler = find_handler(config, [root, folder.directory])
    if handler and not handler.around_model:
        config = replace(config, backend=config.backend or "python")
    if folder.config_path:
        where = short_path(folder.config_path)
        features.check_features(file_config, where, config.hardware.count, bool(config.backend))
        if folder.in_repository and file_config.name not in ("", folder.name):
            raise Failure(
                "InvalidConfig",
                f"{where} has the name {file_config.name!r}, which must be that of its folder",
            )
    config = replace(config, model_name=config.model_name or file_config.name or folder.name)
    try:
        return [
            load_version(folder, version, config, file_config, handler, cleanup)
            for version in served_versions(folder, file_config)
        ]
    except Failure as failure:
        if handler and handler.import_failure and failure.reason == "HandlerFailed":
            both = f"In the server, {handler.import_failure}\nUnder {config.python}, {failure}"
            raise Failure(failure.reason, both) from failure
        raise
