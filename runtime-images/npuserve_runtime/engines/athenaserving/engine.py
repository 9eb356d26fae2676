"""Finds and serves an artifact's `wrapper.py`."""

import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npuserve_runtime.batching.batcher import Batcher, max_queue_bytes
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.athenaserving import envelope
from npuserve_runtime.engines.athenaserving.wrapper import WrapperProcess
from npuserve_runtime.engines.base import ModelInfo, Route, diagnose
from npuserve_runtime.models.declared import Declared, resolve_signature
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE, BatchingPolicy
from npuserve_runtime.models.repository import artifact_root
from npuserve_runtime.threads import close_in_thread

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
    files = [root / place for place in WRAPPER_PLACES]
    if not path.is_dir():
        files = files[:1] if path.name == "wrapper.py" else []
    for file in files:
        if file.is_file() and (config.backend or _IMPORTS_AIGES.search(file.read_bytes())):
            return WrapperSource(root, file.parent)
    if config.backend:
        raise Failure(
            Reason.MODEL_LOAD_FAILED,
            f"the aiges backend runs {' or '.join(WRAPPER_PLACES)}, and the artifact has neither",
        )
    return None


class WrapperEngine(Batcher):
    """Its queue never merges requests, since a wrapper takes one at a time."""

    def __init__(self, source: WrapperSource, name: str, config: ServingConfig) -> None:
        _refuse_what_cannot_apply(config)
        config.require_workers("an athenaServing wrapper")
        settings = InstanceSettings.from_parameters(config.parameters, config.python)
        self._processes: list[WrapperProcess] = []
        with ExitStack() as cleanup:
            for _ in range(settings.instance_count or 1):
                process = WrapperProcess(source.root, source.folder, config.parameters, settings)
                cleanup.callback(process.close)
                self._processes.append(process)
            self._cleanup = cleanup.pop_all()

        policy = BatchingPolicy(
            max_batch_size=config.batching.max_batch_size or DEFAULT_MAX_BATCH_SIZE,
            max_queue_size=config.batching.max_queue_size,
            timeout=config.batching.timeout or None,
        )
        super().__init__([each.run for each in self._processes], policy, max_queue_bytes(config))
        service = self._processes[0].service
        self.models: Sequence[LoadedModel] = ()
        self.routes: Sequence[Route] = [
            Route.at("POST", path, partial(envelope.answer, service, self))
            for path in ("/", service.route)
        ]
        undeclared = Declared((), (), batched=True, buckets=())
        self.info = ModelInfo(
            name=name,
            platform=_BACKEND,
            backend=_BACKEND,
            signature=resolve_signature(undeclared, service.describe()),
            policy=policy,
            instance_count=len(self._processes),
            placement=f"{config.hardware.type} ({_BACKEND})",
        )
        _log.info(
            "loaded %s from %s; its athenaServing route is %s", name, source.folder, service.route
        )

    def fault(self) -> Failure | None:
        healthy = all(process.healthy for process in self._processes)
        return diagnose(self.info.name, workers_healthy=healthy)

    async def close(self) -> None:
        await super().close()
        await close_in_thread(self._cleanup.close)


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
