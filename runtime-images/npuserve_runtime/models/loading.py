"""From an artifact and the resource's settings to models that are ready for a batcher."""

import logging
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Backend, BackendOptions, Description
from npuserve_runtime.backends.errors import HandlerFailure, loading
from npuserve_runtime.backends.registry import BACKENDS, backend_class
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.declared import read_declared, resolve_signature, says_unbatched
from npuserve_runtime.models.findings import remembered
from npuserve_runtime.models.handlers import (
    HandlerSource,
    find_handler,
    prefers_worker,
    start_steps,
)
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.models.left_out import log_left_out, served_files
from npuserve_runtime.models.lengths import resolve_lengths, with_any_length
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.onnx.graph import read_model
from npuserve_runtime.models.onnx.rewrites import rewrite
from npuserve_runtime.models.policy import asks_for_rows, resolve_policy
from npuserve_runtime.models.processing import Processing, StepsInWorker
from npuserve_runtime.models.repository import ModelFolder, artifact_root, find_models
from npuserve_runtime.models.rows.decision import REFUSAL, ServingMode, resolve_batching
from npuserve_runtime.models.rows.hints import RowFlow, follow_rows, row_hints
from npuserve_runtime.models.selection import Selection, select_versions
from npuserve_runtime.models.synthetic_inputs import SyntheticInputs
from npuserve_runtime.models.triton_config import features
from npuserve_runtime.models.triton_config.effective import effective_config
from npuserve_runtime.models.triton_config.parameters import backend_parameters
from npuserve_runtime.models.triton_config.pbtxt import read_config, short_path
from npuserve_runtime.models.warmup import read_samples, run_first_batch
from npuserve_runtime.workers.channel import server_arena

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Plan:
    """How one model's folder is to be loaded."""

    folder: ModelFolder
    config: ServingConfig
    file_config: ModelConfig
    handler: HandlerSource | None

    @cached_property
    def versions(self) -> dict[int, Selection]:
        return select_versions(self.folder, self.config, self.file_config)


def load_models(path: Path, config: ServingConfig) -> list[LoadedModel]:
    """One entry for each version served, ascending within a model. Raises `Failure`."""
    folders = find_models(path)
    plans = _plans(path, folders, config)
    served: dict[Path, list[Path] | None] = {}
    for plan in plans:
        served |= served_files(plan.versions.values())
    log_left_out(path, folders, served, config)

    models: list[LoadedModel] = []
    with ExitStack() as cleanup:
        for plan in plans:
            with _named_in_failures(plan.folder, folders):
                models += _load_plan(plan, cleanup)
        cleanup.pop_all()
    return models


def card_memory(path: Path, config: ServingConfig) -> int | None:
    """The bytes that `load_models` would take of the cards. None unless the SDKs tell all of it."""
    total = 0
    for plan in _plans(path, find_models(path), config):
        for selection in plan.versions.values():
            backend = selection.backend
            parameters, _ = backend_parameters(backend, plan.config, plan.file_config)
            count = features.instance_count(plan.file_config)
            settings = InstanceSettings.from_parameters(parameters, config.python, count)
            # Only that other interpreter has the SDK.
            if config.python or not BACKENDS[backend].files:
                return None
            for file in selection.files:
                options = BackendOptions(str(file), parameters, config.hardware.count)
                with loading(f"the {backend} backend cannot tell the size of {file.name}"):
                    footprint = backend_class(backend).footprint(options)
                if footprint is None:
                    return None
                total += footprint.bytes_per_copy * (settings.instance_count or footprint.copies)
    return total


def _plans(path: Path, folders: list[ModelFolder], config: ServingConfig) -> list[_Plan]:
    plans = []
    for folder in folders:
        with _named_in_failures(folder, folders):
            file_config = read_config(folder.config_path)
            own_config = _config_for(folder, folders, config, file_config)
            plan = _plan(folder, own_config, file_config, [artifact_root(path), folder.directory])
            _check_file_config(plan, folders)
            if plan.versions:  # Chosen here, so that a failure names the model.
                plans.append(plan)
    return plans


def load_folder(
    folder: ModelFolder,
    config: ServingConfig,
    file_config: ModelConfig,
    code_folders: list[Path],
    cleanup: ExitStack,
) -> list[LoadedModel]:
    """One model's versions, for a server that finds the models and checks their configs itself.

    The handler's module is looked for in each of `code_folders`. `cleanup` closes the backends.
    """
    models = _load_plan(_plan(folder, config, file_config, code_folders), cleanup)
    for processing in filter(None, (model.processing for model in models)):
        if routes := ", ".join(f"{each.method} {each.path}" for each in processing.routes):
            raise Failure(
                Reason.UNSUPPORTED_FIELD,
                f"runtime.handler has routes ({routes}), which need builtin, ray-serve or bentoml",
            )
    return models


@contextmanager
def _named_in_failures(folder: ModelFolder, folders: list[ModelFolder]) -> Iterator[None]:
    """Among several models, a failure says whose it is."""
    try:
        yield
    except Failure as failure:
        if len(folders) == 1:
            raise
        raise Failure(failure.reason, f"{folder.name}: {failure.message}") from failure


def _config_for(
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
    folder: ModelFolder, config: ServingConfig, file_config: ModelConfig, code_folders: list[Path]
) -> _Plan:
    handler = find_handler(config, code_folders)
    if handler and not handler.around_model:
        config = replace(config, backend=config.backend or "python")
    config = replace(config, model_name=config.model_name or file_config.name or folder.name)
    return _Plan(folder, config, file_config, handler)


def _check_file_config(plan: _Plan, folders: list[ModelFolder]) -> None:
    folder, config, file_config = plan.folder, plan.config, plan.file_config
    if not folder.config_path:
        return
    card_count = config.hardware.count
    features.check_features(file_config, folder, folders, card_count, bool(config.backend))
    # A sole model's folder may be only the one that it was packed in.
    if len(folders) > 1 and file_config.name not in ("", folder.name):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"{short_path(folder.config_path)} has the name {file_config.name!r}, which must"
            " be that of its folder",
        )


def _load_plan(plan: _Plan, cleanup: ExitStack) -> list[LoadedModel]:
    try:
        return [_load_version(plan, version, cleanup) for version in plan.versions]
    except HandlerFailure as failure:
        if plan.handler and (in_server := plan.handler.import_failure):
            both = f"In the server, {in_server}\nUnder {plan.config.python}, {failure}"
            raise HandlerFailure(both) from failure
        raise


def _load_version(plan: _Plan, version: int, cleanup: ExitStack) -> LoadedModel:
    folder, config, file_config, handler = plan.folder, plan.config, plan.file_config, plan.handler
    name, selection = config.model_name or folder.name, plan.versions[version]
    backend = selection.backend
    runs_user_code = backend == "python"
    declared = read_declared(config, file_config, folder.directory, folder.config_path)
    parameters, parameter_notes = backend_parameters(backend, config, file_config)
    files = [handler.directory] if handler and not handler.around_model else selection.files
    path = files[0]
    options = BackendOptions(
        path=str(path),
        parameters=parameters,
        device_count=config.hardware.count,
        accelerator=config.hardware.type,
        declared=declared.for_backend(),
        handler=config.handler,
        shape_files=tuple(map(str, files)) if len(files) > 1 else (),
    )
    count = features.instance_count(file_config)
    settings = InstanceSettings.from_parameters(parameters, config.python, count)
    if settings.in_worker:
        config.require_workers("the parameter worker")
    elif runs_user_code and config.pool and config.pool.allows_workers:
        settings = replace(settings, in_worker=prefers_worker(config))
    may_batch = declared.batched is not False
    backends, description, flow = _open_backends(backend, options, settings, may_batch, cleanup)
    hang_timeout = None if settings.in_worker else settings.hang_timeout

    def serve_as(batched: bool | None) -> ServingMode:
        signature = resolve_signature(replace(declared, batched=batched), description)
        if lengths := resolve_lengths(declared.lengths, signature, description):
            signature = with_any_length(signature, lengths)
        # Triton merges only where the file says so, but fills that in for ONNX models.
        merges = folder.config_path is None or path.suffix == ".onnx"
        policy = resolve_policy(config.batching, file_config, signature, description, merges)
        policy = replace(policy, lengths=lengths)
        synthetic = SyntheticInputs(signature, description, lengths, runs_user_code)
        samples = read_samples(file_config, folder.directory, signature, policy)
        return ServingMode(signature, policy, synthetic, samples)

    mode = serve_as(declared.batched)
    # A model that is compiled for one row only ever sees one.
    if mode.signature.batched and mode.policy.buckets != (1,):
        instance = Instance(backends[0], mode.signature, mode.policy.lengths)
        # The onnx backend has this note whenever a provider other than the CPU's computes.
        on_cpu = backend in ("simulated", "onnx") and "provider" not in description.notes
        mode = resolve_batching(
            mode,
            None if declared.batched else partial(serve_as, False),
            partial(run_first_batch, name, instance, hang_timeout),
            row_hints(flow, description, on_cpu),
            # A pipeline may load one file twice, with other settings.
            model_key=(path, repr(config)),
        )
        if REFUSAL in mode.notes and not config.verifying:
            raise Failure(Reason.INVALID_CONFIG, mode.notes[REFUSAL])
    elif not may_batch and asks_for_rows(config.batching):
        mode = mode.with_note("served unbatched, since config.pbtxt has max_batch_size 0")
    signature, policy = mode.signature, mode.policy
    instances = tuple(
        Instance(each, signature, policy.lengths)
        for each in backends
        for _ in range(description.concurrency)
    )
    processing = None
    limit = settings.hang_timeout
    if handler and (steps := start_steps(handler, backends[0], config, parameters, limit)):
        cleanup.callback(steps.close)
        step_timeout = None if isinstance(steps, StepsInWorker) else limit
        processing = Processing(steps, signature, step_timeout)
    notes = {**parameter_notes, **description.notes, **mode.notes}
    triton_config = effective_config(
        file_config, name, backend, signature, policy, len(instances), notes
    )
    _log.info("loaded %s version %d from %s with the %s backend", name, version, path, backend)
    for note in notes.values():
        _log.warning("%s: %s", name, note)
    return LoadedModel(
        name=name,
        version=str(version),
        platform=triton_config.platform or triton_config.backend,
        signature=signature,
        policy=policy,
        instances=instances,
        triton_config=triton_config,
        processing=processing,
        synthetic_inputs=mode.synthetic_inputs,
        warmup_samples=mode.samples,
        hang_timeout=hang_timeout,
        allocate=server_arena().empty if settings.in_worker else np.empty,
        notes=notes,
    )


def _open_backends(
    name: str,
    options: BackendOptions,
    settings: InstanceSettings,
    may_batch: bool,
    cleanup: ExitStack,
) -> tuple[list[Backend], Description, RowFlow]:
    with ExitStack() as scratch:
        with loading(f"the {name} backend cannot load {options.file.name}"):
            graph = read_model(options.file) if may_batch else None
            flow = remembered(("flow", options.file, may_batch), partial(follow_rows, graph))
            rewritten = None if options.shape_files else rewrite(options.file, graph, scratch)
        del graph  # Or the weights would be in memory twice.
        if rewritten is None:
            return *settings.open_copies(name, options, cleanup), flow
        options = replace(options, path=str(rewritten.path))
        backends, description = settings.open_copies(name, options, cleanup)
        if settings.in_worker:
            # A worker that is replaced reads the file again.
            weakref.finalize(backends[0], scratch.pop_all().close)
    return backends, rewritten.explain(description), flow
