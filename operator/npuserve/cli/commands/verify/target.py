"""A model that can be asked, and one that is loaded in this process as a pod would load it."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from npuserve.cli.manifests import load_only_model
from npuserve.render.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason, Reason
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.engines.pipeline.engine import LoadedPipeline
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.sdk.handler import BadRequest
from npuserve_runtime.server.core.model import ServedModel


@dataclass(frozen=True)
class Facts:
    name: str
    # Where it runs, for the report.
    place: str
    signature: Signature
    policy: BatchingPolicy
    notes: Mapping[str, str] = field(default_factory=dict)


class Target(Protocol):
    @property
    def facts(self) -> Facts: ...

    async def infer(self, inputs: Arrays) -> Arrays:
        """Raises `Failure` when the model gives no answer."""


class LocalModel:
    def __init__(self, loaded: LoadedModel, config: ServingConfig) -> None:
        self.served = ServedModel(loaded)
        if isinstance(loaded, LoadedPipeline):
            stages = loaded.backend.compiled_stages
            self.models = [stage.model for stage in stages]
            place = ", ".join(f"{stage.name} on {stage.placement}" for stage in stages) or "cpu"
        else:
            self.models = [loaded]
            place = f"{config.hardware.type} ({loaded.triton_config.backend})"
        self.facts = Facts(loaded.name, place, loaded.signature, loaded.policy, loaded.notes)

    async def infer(self, inputs: Arrays) -> Arrays:
        with explaining_refusals(self.facts.name):
            return await self.served.infer(inputs)


@contextlib.contextmanager
def explaining_refusals(name: str) -> Iterator[None]:
    try:
        yield
    except (BadRequest, InferenceError, QueueFull, QueueTimeout) as error:
        raise Failure(CommandReason.REQUEST_FAILED, f"{name} gave no answer: {error}") from error


def read_config(manifest: Path | None) -> ServingConfig:
    if manifest is None:
        return ServingConfig()
    model = load_only_model(manifest)
    return ServingConfig.from_dict(serving_config(preferred_variant(model, {})))


@contextlib.asynccontextmanager
async def local_model(path: Path, config: ServingConfig) -> AsyncIterator[LocalModel]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    loaded = load_artifact(path, config)
    async with contextlib.AsyncExitStack() as cleanup:
        unused = cleanup.enter_context(contextlib.ExitStack())
        for each in loaded:
            unused.callback(each.close)
        chosen = _choose(loaded, config.model_name)
        chosen.warm_up()
        unused.pop_all()
        for each in loaded:
            if each is not chosen:
                each.close()
        model = LocalModel(chosen, config)
        cleanup.push_async_callback(model.served.close)
        yield model


def _choose(loaded: list[LoadedModel], name: str | None) -> LoadedModel:
    """Its highest version."""
    by_name = {each.name: each for each in loaded}
    if len(by_name) == 1:
        return loaded[-1]
    if name not in by_name:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"the repository holds {', '.join(by_name)}; give the folder of one",
        )
    return by_name[name]
