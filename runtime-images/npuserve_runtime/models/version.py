"""Loads one version of one model: its backends, its signature and its batching policy."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.declared import read_declared
from npuserve_runtime.models.handlers.loading import HandlerSource, start_steps
from npuserve_runtime.models.handlers.processing import Processing
from npuserve_runtime.models.hosting import Hosting
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.lengths import resolve_lengths, with_any_length
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import asks_for_rows, resolve_policy
from npuserve_runtime.models.probes import Probes
from npuserve_runtime.models.repository.layout import ModelFolder
from npuserve_runtime.models.repository.selection import choose_backend, choose_files
from npuserve_runtime.models.resolve_signature import resolve_signature
from npuserve_runtime.models.rows.decision import (
    REFUSAL,
    Serving,
    has_rows_to_prove,
    resolve_batching,
)
from npuserve_runtime.models.rows.hints import RowFlow, follow_rows, row_hints
from npuserve_runtime.models.triton_config import features
from npuserve_runtime.models.triton_config.effective import effective_config
from npuserve_runtime.models.triton_config.parameters import backend_parameters
from npuserve_runtime.models.triton_config.warmup_samples import read_samples
from npuserve_runtime.models.warmup import run_first_batch
from npuserve_runtime.workers.channel import server_arena

_log = logging.getLogger(__name__)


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
    declared = read_declared(config, file_config, folder.directory, folder.config_path)
    parameters, parameter_notes = backend_parameters(backend, config, file_config)
    if handler and not handler.around_model:
        files = [handler.directory]
    else:
        files = choose_files(location, backend, config, file_config)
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
    hosting = Hosting.from_parameters(
        parameters, config.python, features.instance_count(file_config)
    )
    # Before the backend loads the model, so that the weights are not in memory twice.
    flow = RowFlow() if declared.batched is False else follow_rows(path)
    backends, description = hosting.open_copies(backend, options, cleanup)

    hang_timeout = None if hosting.in_worker else hosting.hang_timeout

    def serve_as(batched: bool | None) -> Serving:
        signature = resolve_signature(replace(declared, batched=batched), description)
        if lengths := resolve_lengths(declared.lengths, signature, description):
            signature = with_any_length(signature, lengths)
        # Triton merges only where the file says so, but fills that in for ONNX models.
        merges = folder.config_path is None or path.suffix == ".onnx"
        policy = resolve_policy(config.batching, file_config, signature, description, merges)
        policy = replace(policy, lengths=lengths)
        probes = Probes(signature, description, lengths, runs_user_code=backend == "python")
        samples = read_samples(file_config, folder.directory, signature, policy)
        return Serving(signature, policy, probes, samples)

    serving = serve_as(declared.batched)
    if has_rows_to_prove(serving):
        instance = Instance(backends[0], serving.signature, serving.policy.lengths)
        # The onnx backend has this note whenever a provider other than the CPU's computes.
        on_cpu = backend in ("simulated", "onnx") and "provider" not in description.notes
        serving = resolve_batching(
            serving,
            None if declared.batched else partial(serve_as, False),
            partial(run_first_batch, name, instance, hang_timeout),
            row_hints(flow, description, on_cpu),
        )
        if REFUSAL in serving.notes and not config.verifying:
            raise Failure(Reason.INVALID_CONFIG, serving.notes[REFUSAL])
    elif declared.batched is False and asks_for_rows(config.batching):
        serving = serving.noting("served unbatched, since config.pbtxt has max_batch_size 0")
    signature, policy = serving.signature, serving.policy
    instances = tuple(
        Instance(each, signature, policy.lengths)
        for each in backends
        for _ in range(description.concurrency)
    )
    processing = None
    if handler and (steps := start_steps(handler, backends[0], parameters)):
        steps_in_worker = hosting.in_worker and not handler.around_model
        patience = None if steps_in_worker else hosting.hang_timeout
        processing = Processing(steps, signature, patience)
    notes = {**parameter_notes, **description.notes, **serving.notes}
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
        probes=serving.probes,
        warmup_samples=serving.samples,
        hang_timeout=hang_timeout,
        allocate=server_arena().empty if hosting.in_worker else np.empty,
        notes=notes,
    )
