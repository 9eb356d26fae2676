"""From an artifact and the resource's settings to models that are ready for a batcher."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.config import DeclaredBatching, ServingConfig
from npuserve_runtime.failure import Failure
from npuserve_runtime.models import features
from npuserve_runtime.models.declared import read_declared, says_unbatched
from npuserve_runtime.models.effective_config import effective_config
from npuserve_runtime.models.handlers import HandlerSource, find_handler, start_steps
from npuserve_runtime.models.hosting import Hosting, known_parameters, unknown_parameters
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.pbtxt import read_config, short_path
from npuserve_runtime.models.processing import Processing
from npuserve_runtime.models.repository import (
    ModelFolder,
    artifact_root,
    find_models,
    served_versions,
)
from npuserve_runtime.models.resolve_policy import resolve_policy
from npuserve_runtime.models.resolve_signature import resolve_signature
from npuserve_runtime.models.selection import choose_backend, choose_file
from npuserve_runtime.models.warmup_samples import read_samples
from npuserve_runtime.workers.arena import server_arena

_log = logging.getLogger(__name__)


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


def load_version(
    folder: ModelFolder,
    version: int,
    config: ServingConfig,
    file_config: ModelConfig,
    handler: HandlerSource | None,
    cleanup: ExitStack,
) -> LoadedModel:
    """`cleanup` closes its backends."""
    name, location = config.model_name or folder.name, folder.versions[version]
    backend = choose_backend(location, config, file_config)
    declared = read_declared(config, file_config, folder.directory)
    parameters = _parameters(backend, config, file_config)
    if handler and not handler.around_model:
        path = handler.directory
    else:
        path = choose_file(location, backend, config, file_config)
    options = BackendOptions(
        path=str(path),
        parameters=parameters,
        device_count=config.hardware.count,
        accelerator=config.hardware.type,
        declared=declared.for_backend(),
        handler=config.handler,
    )
    hosting = Hosting.from_parameters(
        parameters, config.python, features.instance_count(file_config)
    )
    backends, description = hosting.open_copies(backend, options, cleanup)

    signature = resolve_signature(declared, description)
    # Triton merges only where the file says so, but fills that in for ONNX models.
    merges_by_default = folder.config_path is None or path.suffix == ".onnx"
    policy = resolve_policy(config.batching, file_config, signature, description, merges_by_default)
    instances = tuple(
        Instance(each, signature) for each in backends for _ in range(description.concurrency)
    )
    processing = None
    if handler and (steps := start_steps(handler, backends[0], parameters)):
        steps_in_worker = hosting.in_worker and not handler.around_model
        patience = None if steps_in_worker else hosting.hang_timeout
        processing = Processing(steps, signature, policy.max_batch_size, patience)
    triton_config = effective_config(file_config, name, backend, signature, policy, len(instances))
    _log.info("loaded %s version %d from %s with the %s backend", name, version, path, backend)
    return LoadedModel(
        name=name,
        version=str(version),
        platform=triton_config.platform or triton_config.backend,
        signature=signature,
        policy=policy,
        instances=instances,
        triton_config=triton_config,
        processing=processing,
        warmup_samples=read_samples(file_config, folder.directory, signature, policy),
        hang_timeout=None if hosting.in_worker else hosting.hang_timeout,
        allocate=server_arena().empty if hosting.in_worker else np.empty,
    )


def _parameters(backend: str, config: ServingConfig, file_config: ModelConfig) -> dict[str, str]:
    """The file's parameters under the resource's. One that nothing would read is refused."""
    in_file = {key: value.string_value for key, value in file_config.parameters.items()}
    if config.handler is None:
        if unknown := unknown_parameters(backend, config.parameters):
            raise Failure(
                "UnsupportedConfig",
                f"the {backend} backend has no parameter {', '.join(unknown)}."
                f" It has {', '.join(known_parameters(backend))}",
            )
        # The file's parameters were written for its own backend, which the resource may replace.
        meant_for = features.backend_named(file_config.backend or file_config.platform)
        if unknown := unknown_parameters(meant_for or backend, in_file):
            raise features.needs_triton(f"config.pbtxt sets parameters {', '.join(unknown)}")
    return in_file | dict(config.parameters)
