"""From a `runtime.handler` that names a pipeline to a model that can be served."""

import inspect
import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.user_code import defines, holds_module, import_object
from npuserve_runtime.contract.config import DeclaredBatching, Lengths, ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.engines.pipeline.running import PipelineBackend
from npuserve_runtime.models.declared import read_declared
from npuserve_runtime.models.handlers.processing import Processing
from npuserve_runtime.models.hosting import Hosting
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.resolve_signature import resolve_signature
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.triton_config.effective import effective_config
from npuserve_runtime.sdk.pipeline import Pipeline

_log = logging.getLogger(__name__)

# `forward` gets a request whole, and its Python stages hold every row at once.
_MAX_REQUEST_ROWS = 1024


@dataclass(frozen=True, kw_only=True)
class LoadedPipeline(LoadedModel):
    backend: PipelineBackend

    def warm_up(self) -> None:
        """Only the compiled stages: made-up input would mean nothing to the others."""
        for stage in self.backend.compiled_stages:
            stage.model.warm_up()


def find_pipeline(directory: Path, config: ServingConfig) -> type[Pipeline] | None:
    if config.handler is None or config.backend == "python":
        return None
    if not holds_module(directory, config.handler):
        return None
    try:
        found = import_object(config.handler, directory)
    except Failure as failure:
        # A handler with `predict` may import an SDK that only `runtime.python` has.
        if config.python and isinstance(failure.__cause__, ImportError):
            return None
        raise
    return found if isinstance(found, type) and issubclass(found, Pipeline) else None


def load_pipeline(cls: type[Pipeline], directory: Path, config: ServingConfig) -> LoadedPipeline:
    if defines(cls, "predict"):
        raise Failure(
            Reason.HANDLER_FAILED, f"{cls.__name__} is a pipeline, whose predict would never run"
        )
    name = config.model_name or directory.name
    with ExitStack() as cleanup:
        backend = PipelineBackend(cls, directory, config)
        cleanup.callback(backend.close)
        declared = read_declared(config, ModelConfig(), directory)
        batched = config.batching.enabled is not False
        signature = resolve_signature(replace(declared, batched=batched), backend.describe())
        _check_lengths(config.batching.lengths, backend)
        _check_forward(backend.pipeline, signature)
        cleanup.pop_all()

    policy = _policy(config.batching, backend)
    # As many as batches can run at once, by which the metrics' busy time is divided.
    count = max(1, sum(len(stage.model.instances) for stage in backend.compiled_stages))
    patience = Hosting.from_parameters(config.parameters, None).hang_timeout
    processing = None
    if defines(cls, "preprocess"):
        processing = Processing(backend.pipeline, signature, patience)
    hang_timeouts = [stage.hang_timeout for stage in backend.stages if stage.hang_timeout]
    for stage in backend.stages:
        _log.info("the stage %s of %s runs on %s", stage.name, name, stage.placement)
    notes: dict[str, str] = {}
    for each in backend.compiled_stages:
        for topic, note in each.model.notes.items():
            notes[topic] = f"{notes.get(topic, '')} In the stage {each.name}: {note}.".strip()
    return LoadedPipeline(
        name=name,
        version="1",
        platform="pipeline",
        signature=signature,
        policy=policy,
        instances=(Instance(backend, signature),) * count,
        triton_config=effective_config(
            ModelConfig(), name, "python", signature, policy, count, notes
        ),
        processing=processing,
        hang_timeout=max([patience, *hang_timeouts]),
        notes=notes,
        backend=backend,
    )


def _check_forward(pipeline: Pipeline, signature: Signature) -> None:
    name, inputs = type(pipeline).__name__, [tensor.name for tensor in signature.inputs]
    if inspect.iscoroutinefunction(pipeline.forward):
        raise Failure(
            Reason.HANDLER_FAILED, f"{name}.forward must not be async: it runs in a thread"
        )
    try:
        inspect.signature(pipeline.forward).bind(**dict.fromkeys(inputs))
    except TypeError as error:
        raise Failure(
            Reason.HANDLER_FAILED, f"{name}.forward must take its inputs {inputs} by name: {error}"
        ) from None


def _check_lengths(declared: Lengths | None, backend: PipelineBackend) -> None:
    """Each stage takes the part that fits its tensors, so a wrong name would go unnoticed."""
    if declared is None:
        return
    taken = [lengths for s in backend.compiled_stages if (lengths := s.model.policy.lengths)]
    used = {each for lengths in taken for each in lengths.inputs + lengths.outputs}
    unused = [each.name for each in declared.inputs + declared.outputs if each not in used]
    if unused or not taken:
        wanted = ", ".join(map(repr, unused)) or "an input whose axis 1 varies"
        raise Failure(Reason.INVALID_CONFIG, f"batching.lengths: no batched stage has {wanted}")


def _policy(batching: DeclaredBatching, backend: PipelineBackend) -> BatchingPolicy:
    """What a whole request is held to. Requests meet only in the compiled stages."""
    stage_limits = [stage.model.policy.max_batch_size for stage in backend.compiled_stages]
    limit = batching.max_batch_size or max([DEFAULT_MAX_BATCH_SIZE, *stage_limits])
    return BatchingPolicy(
        max_batch_size=0 if batching.enabled is False else limit,
        max_request_rows=max(limit, _MAX_REQUEST_ROWS),
        max_queue_size=batching.max_queue_size,
        timeout=batching.timeout or None,
    )
