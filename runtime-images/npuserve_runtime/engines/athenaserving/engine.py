"""From an artifact that holds a `wrapper.py` to a model that can be served."""

import logging
import re
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.engines.athenaserving import envelope
from npuserve_runtime.engines.athenaserving.wrapper import WrapperBackend, WrapperInstance
from npuserve_runtime.models.declared import Declared
from npuserve_runtime.models.hosting import Hosting
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.repository.layout import artifact_root
from npuserve_runtime.models.resolve_signature import resolve_signature
from npuserve_runtime.models.triton_config.effective import effective_config

_log = logging.getLogger(__name__)

_BACKEND = "aiges"
WRAPPER_PLACES = ("wrapper.py", "wrapper/wrapper.py")
_IMPORTS_AIGES = re.compile(rb"^\s*(from|import)\s+aiges", re.MULTILINE)


@dataclass(frozen=True)
class WrapperSource:
    root: Path
    # The folder that holds wrapper.py.
    folder: Path


def find_wrapper(path: Path, config: ServingConfig) -> WrapperSource | None:
    """Where `runtime.backend` is left out, a wrapper.py counts if it imports aiges."""
    if config.backend != _BACKEND and (config.backend or config.handler):
        return None
    root = artifact_root(path)
    places = (
        WRAPPER_PLACES if path.is_dir() else WRAPPER_PLACES[:1] if path.name == "wrapper.py" else ()
    )
    for file in (root / place for place in places):
        if file.is_file() and (config.backend or _IMPORTS_AIGES.search(file.read_bytes())):
            return WrapperSource(root, file.parent)
    if config.backend:
        raise Failure(
            Reason.MODEL_LOAD_FAILED,
            f"the aiges backend runs {' or '.join(WRAPPER_PLACES)}, and the artifact has neither",
        )
    return None


def load_wrapper(source: WrapperSource, name: str, config: ServingConfig) -> LoadedModel:
    _refuse_what_cannot_apply(config)
    hosting = Hosting.from_parameters(config.parameters, config.python)
    options = BackendOptions(str(source.folder), config.parameters)
    backends = []
    with ExitStack() as cleanup:
        for _ in range(hosting.instance_count or 1):
            backends.append(WrapperBackend(source.root, options, hosting))
            cleanup.callback(backends[-1].close)
        cleanup.pop_all()

    service = backends[0].service
    signature = resolve_signature(Declared((), (), batched=True, buckets=()), service.describe())
    policy = BatchingPolicy(
        max_batch_size=config.batching.max_batch_size or DEFAULT_MAX_BATCH_SIZE,
        max_queue_size=config.batching.max_queue_size,
        timeout=config.batching.timeout or None,
    )
    triton_config = effective_config(
        ModelConfig(), name, "python", signature, policy, len(backends)
    )
    triton_config.backend = _BACKEND
    _log.info(
        "loaded %s from %s; its athenaServing route is %s", name, source.folder, service.route
    )
    # It has no probes: a wrapper may do anything in a call, so it gets none that no caller made.
    return LoadedModel(
        name=name,
        version="1",
        platform=_BACKEND,
        signature=signature,
        policy=policy,
        instances=tuple(WrapperInstance(backend, signature) for backend in backends),
        triton_config=triton_config,
        routes=dict.fromkeys(("/", service.route), partial(envelope.answer, service)),
    )


def _refuse_what_cannot_apply(config: ServingConfig) -> None:
    batching = config.batching
    settings = {
        "runtime.handler": config.handler,
        "inputs": config.inputs,
        "outputs": config.outputs,
        "batching.buckets": batching.buckets,
        "batching.lengths": batching.lengths,
        "batching.maxDelay": batching.max_delay,
        "batching.preferredBatchSizes": batching.preferred_batch_sizes,
    }
    if fields := [name for name, value in settings.items() if value]:
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            "an athenaServing wrapper declares its own inputs and outputs and takes one request"
            f" at a time. Remove {', '.join(fields)}",
        )
