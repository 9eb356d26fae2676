"""Loads a model in this process as a pod would load it, and asks it."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from npuserve.cli.local.language import ADVICE, explaining_language_models
from npuserve.cli.manifests import load_only_model
from npuserve.render.pods.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout, RequestContext
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.engines.base import Engine, warm_up
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.sdk.handler import BadRequest


@dataclass(frozen=True)
class VerifyTarget:
    name: str
    # Where it runs, for the report.
    placement: str
    signature: Signature
    policy: BatchingPolicy
    # Raises `Failure` when the model gives no answer.
    infer: Callable[[Arrays], Awaitable[Arrays]]
    notes: Mapping[str, str] = field(default_factory=dict)


@contextlib.asynccontextmanager
async def local_model(path: Path, config: ServingConfig) -> AsyncIterator[VerifyTarget]:
    async def infer(inputs: Arrays) -> Arrays:
        with explaining_refusals(engine.info.name):
            return await engine.submit(inputs, RequestContext()).outputs

    async with local_engine(path, config) as engine:
        info = engine.info
        yield VerifyTarget(
            info.name, info.placement, info.signature, info.policy, infer, info.notes
        )


@contextlib.contextmanager
def explaining_refusals(name: str) -> Iterator[None]:
    try:
        yield
    except (BadRequest, InferenceError, QueueFull, QueueTimeout) as error:
        raise CommandError(f"{name} gave no answer: {error}") from error


def read_config(manifest: Path | None) -> ServingConfig:
    if manifest is None:
        return ServingConfig()
    model = load_only_model(manifest)
    if model.spec.runtime.is_engine:
        raise CommandError(f"spec.runtime.name is {model.spec.runtime.name}. {ADVICE}")
    return ServingConfig.from_dict(serving_config(preferred_variant(model, {})))


@contextlib.asynccontextmanager
async def local_engine(path: Path, config: ServingConfig) -> AsyncIterator[Engine]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with explaining_language_models(path, config):
        engines = load_artifact(path, config)
    try:
        chosen = _choose(engines, config.model_name)
        warm_up(chosen)
        for unused in [each for each in engines if each is not chosen]:
            engines.remove(unused)
            await unused.close()
        yield chosen
    finally:
        for engine in engines:
            await engine.close()


def _choose(engines: list[Engine], name: str | None) -> Engine:
    """Its highest version."""
    by_name = {each.info.name: each for each in engines}
    if len(by_name) == 1:
        return engines[-1]
    if name not in by_name:
        raise CommandError(f"the repository holds {', '.join(by_name)}; give the folder of one")
    return by_name[name]
