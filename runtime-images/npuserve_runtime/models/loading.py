"""From an artifact and the resource's settings to models that are ready for a batcher."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.declared import says_unbatched
from npuserve_runtime.models.handlers.loading import HandlerSource, find_handler
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.repository.layout import (
    ModelFolder,
    artifact_root,
    find_models,
    served_versions,
)
from npuserve_runtime.models.repository.left_out import log_left_out, served_files
from npuserve_runtime.models.triton_config import features
from npuserve_runtime.models.triton_config.pbtxt import read_config, short_path
from npuserve_runtime.models.version import load_version


@dataclass(frozen=True)
class _Plan:
    """How one model's folder is to be loaded."""

    folder: ModelFolder
    config: ServingConfig
    file_config: ModelConfig
    handler: HandlerSource | None


def load_models(path: Path, config: ServingConfig) -> list[LoadedModel]:
    """One entry for each version served, ascending within a model. Raises `Failure`."""
    folders = find_models(path)
    plans = []
    served: dict[Path, list[Path] | None] = {}
    for folder in folders:
        with _naming(folder, folders):
            file_config = read_config(folder.config_path)
            settings = _settings_for(folder, folders, config, file_config)
            plans.append(_plan(folder, folders, artifact_root(path), settings, file_config))
            served |= served_files(folder, plans[-1].config, file_config)
    log_left_out(path, folders, served, config)

    models: list[LoadedModel] = []
    with ExitStack() as cleanup:
        for plan in plans:
            with _naming(plan.folder, folders):
                models += _load_folder(plan, cleanup)
        cleanup.pop_all()
    return models


@contextmanager
def _naming(folder: ModelFolder, folders: list[ModelFolder]) -> Iterator[None]:
    """Among several models, a failure says whose it is."""
    try:
        yield
    except Failure as failure:
        if len(folders) == 1:
            raise
        raise Failure(failure.reason, f"{folder.name}: {failure.message}") from failure


def _settings_for(
    folder: ModelFolder, folders: list[ModelFolder], config: ServingConfig, file_config: ModelConfig
) -> ServingConfig:
    """Among several models, the handler and the tensors belong to the one that is named."""
    if len(folders) == 1 or folder.name == config.model_name:
        return config
    names = [each.name for each in folders]
    about_tensors = config.inputs or config.outputs or config.batching.lengths
    if (config.handler or about_tensors) and config.model_name not in names:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"the repository holds {', '.join(names)}. Set modelName to the one that the handler"
            " and the declared tensors belong to",
        )
    batching = replace(config.batching, lengths=None)
    if says_unbatched(file_config, folder.config_path):
        # Joining its requests along their first dimension would mix callers' values.
        batching = DeclaredBatching(
            max_queue_size=batching.max_queue_size, timeout=batching.timeout
        )
    return replace(
        config, model_name=folder.name, handler=None, inputs=(), outputs=(), batching=batching
    )


def _plan(
    folder: ModelFolder,
    folders: list[ModelFolder],
    root: Path,
    config: ServingConfig,
    file_config: ModelConfig,
) -> _Plan:
    handler = find_handler(config, [root, folder.directory])
    if handler and not handler.around_model:
        config = replace(config, backend=config.backend or "python")
    if folder.config_path:
        card_count = config.hardware.count
        features.check_features(file_config, folder, folders, card_count, bool(config.backend))
        # A sole model's folder may be only the one that it was packed in.
        if len(folders) > 1 and file_config.name not in ("", folder.name):
            raise Failure(
                Reason.INVALID_CONFIG,
                f"{short_path(folder.config_path)} has the name {file_config.name!r}, which must"
                " be that of its folder",
            )
    config = replace(config, model_name=config.model_name or file_config.name or folder.name)
    return _Plan(folder, config, file_config, handler)


def _load_folder(plan: _Plan, cleanup: ExitStack) -> list[LoadedModel]:
    folder, config, handler = plan.folder, plan.config, plan.handler
    try:
        return [
            load_version(folder, version, config, plan.file_config, handler, cleanup)
            for version in served_versions(folder, plan.file_config)
        ]
    except Failure as failure:
        if handler and handler.import_failure and failure.reason == Reason.HANDLER_FAILED:
            both = f"In the server, {handler.import_failure}\nUnder {config.python}, {failure}"
            raise Failure(failure.reason, both) from failure
        raise
