"""An artifact loaded in this process, behind the same batcher as in a pod."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from npuserve.cli.commands.verify.target import Facts
from npuserve.cli.manifests import load_only_model
from npuserve.render.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason, Reason
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.engines.pipeline.loading import LoadedPipeline
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.sdk.handler import BadRequest
from npuserve_runtime.server.core.model import ServedModel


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
