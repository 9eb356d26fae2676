"""Language models' own servers. Each runs unpatched on loopback, behind our sidecar."""

import posixpath
from collections.abc import Mapping

from npuserve.api.accelerator_class import EngineSettings
from npuserve.api.base import Json
from npuserve.render.child import literal, literal_env
from npuserve.render.runtimes import base
from npuserve.render.runtimes.base import OUR_METRICS, Series, Server, Sidecar, unsupported
from npuserve.render.variants import Variant
from npuserve_runtime.contract import compile_cache, layout, metrics, sidecar
from npuserve_runtime.contract.failure import Failure, Reason

HOST = "127.0.0.1"
# The engine's, unless it needs the usual one. The sidecar has this one then.
OTHER_PORT = 8003
# vLLM's own default.
DEFAULT_SEQUENCES = 256

FIELDS = (
    *("runtime.name", "runtime.image", "runtime.command", "runtime.args"),
    *("runtime.maxRequestBytes", "batching.maxQueueSize", "batching.timeout"),
    *("spec.llm", "spec.rollout.drainTimeout", "spec.rollout.checks[].expectText"),
)
ADVICE = {
    **dict.fromkeys(
        (field for field in base.BATCHING_FIELDS if field not in FIELDS),
        "It is for tensors, and the engine batches tokens by itself. Use llm.maxSequences.",
    ),
    **dict.fromkeys(base.TENSOR_FIELDS, "A language model takes text, not tensors. Remove it."),
    **dict.fromkeys(
        ("runtime.backend", "runtime.handler", "runtime.python", "runtime.parameters"),
        "The engine runs the model: tell it through runtime.args or pod.env.",
    ),
}
# What to do in place of a flag that npuserve sets itself.
USE_THE_SIDECAR = "The engine listens on loopback, behind the sidecar. Remove it."
USE_MODEL_NAME = "Set spec.modelName."
USE_API_KEY = "Set spec.expose.apiKeySecretRef."
USE_ARTIFACT = "The engine serves the artifact. Choose its files with artifact.include."

_METRICS = OUR_METRICS.model_copy(
    update={
        "first_token_seconds": [Series(name=f"{metrics.TIME_TO_FIRST_TOKEN}_sum")],
        "first_token_count": [Series(name=f"{metrics.TIME_TO_FIRST_TOKEN}_count")],
    }
)


def class_settings(variant: Variant) -> EngineSettings:
    return variant.accelerator_class.engines.get(variant.runtime_name, EngineSettings())


def given_flags(variant: Variant) -> set[str]:
    """Both engines take `_` for `-`, and vLLM also `--flag=value` and `--flag.key value`."""
    words = (*class_settings(variant).args, *(variant.runtime.args or ()))
    flags = (word.split(maxsplit=1)[0] for word in words if word.startswith("-"))
    return {flag.partition("=")[0].partition(".")[0].replace("_", "-") for flag in flags}


def refuse_flags(variant: Variant, advice_by_flags: Mapping[str, str]) -> None:
    """A key may list several flags, with spaces between them."""
    given = given_flags(variant)
    for flags, advice in advice_by_flags.items():
        if flag := next((each for each in flags.split() if each in given), None):
            raise unsupported(variant, f"runtime.args {flag}", advice)


def unfit_artifact(variant: Variant, why: str) -> Failure:
    return Failure(
        Reason.ARTIFACT_MISMATCH,
        f"The {variant.runtime_name} runtime of {variant.path} cannot serve"
        f" {variant.artifact.uri.partition('?')[0]}: {why}",
    )


def in_artifact(path: str) -> str:
    return posixpath.normpath(f"{layout.MODEL_DIR}/{path}")


def engine_server(
    variant: Variant,
    command: list[str] | None,
    engine: Sidecar,
    *,
    first_args: tuple[str, ...] = (),
    last_args: tuple[str, ...] = (),
    env: Mapping[str, str | None],
    cache_env: Mapping[str, str] | None = None,
    shared_memory: str | None = None,
) -> Server:
    """Ours are the last arguments, which count if a flag comes twice."""
    settings = class_settings(variant)
    variables: Json = {**env, **settings.env}
    if variant.runtime.compile_cache:
        folders = {**(cache_env or {}), **settings.cache_env}
        variables |= {k: v.replace("{cache}", compile_cache.FOLDER) for k, v in folders.items()}
    args = (*first_args, *settings.args, *(variant.runtime.args or ()), *last_args)
    http_port, metrics_port = (
        OTHER_PORT if port == engine.port else port
        for port in (layout.HTTP_PORT, layout.METRICS_PORT)
    )
    return Server(
        command=command,
        args=[literal(word) for word in args],
        env=literal_env(variables),
        http_port=http_port,
        grpc_port=None,
        metrics_port=metrics_port,
        probe_port=metrics_port,
        readiness_path=sidecar.READY_PATH,
        liveness_path=sidecar.LIVE_PATH,
        metrics=_METRICS,
        shared_memory=str(settings.shared_memory or shared_memory or "") or None,
        requests={"cpu": "250m", "memory": "512Mi"},
        sidecar=engine,
    )
