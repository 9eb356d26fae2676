"""llama.cpp's server. It is the entry point of our image, as of llama.cpp's own."""

import math

from npuserve.render.child import quantity
from npuserve.render.runtimes import base, engines
from npuserve.render.runtimes.base import RuntimeDefinition, Server, Sidecar
from npuserve.render.runtimes.compiled_limits import checked_limits
from npuserve.render.variants import Variant

# Its own defaults. Under a limit, its cache of past prompts gets at most an eighth of the memory.
_SEQUENCES = 4
_CACHE_MIB = 8192
_OURS = {
    "--host --port --api-prefix --ssl-key-file --ssl-cert-file": engines.USE_THE_SIDECAR,
    "--alias -a": engines.USE_MODEL_NAME,
    "--api-key --api-key-file": engines.USE_API_KEY,
    "--model -m --model-url -mu --hf-repo -hf -hfr --models-dir": engines.USE_ARTIFACT,
    "--ctx-size -c": "Set llm.maxModelLen.",
    "--parallel -np": "Set llm.maxSequences.",
}


def _server(variant: Variant) -> Server:
    engines.refuse_flags(variant, _OURS)
    limits = checked_limits(variant)
    sequences = limits.max_sequences or _SEQUENCES
    flags = {
        "--model": engines.in_artifact(_model_file(variant)),
        "--mmproj": _projector(variant),
        "--host": engines.HOST,
        "--port": engines.OTHER_PORT,
        "--alias": variant.model.served_name,
        "--parallel": sequences,
        # The sequences divide it among them.
        "--ctx-size": limits.max_model_len and limits.max_model_len * sequences,
    }
    ours = (word for flag, value in flags.items() if value for word in (flag, str(value)))
    return engines.engine_server(
        variant,
        variant.runtime.command,
        Sidecar(engines.OTHER_PORT, sequences, needs_streams=True),
        last_args=(*ours, "--metrics", "--no-webui", "--offline"),
        env=_within_limits(variant),
    )


def _within_limits(variant: Variant) -> dict[str, str | None]:
    """It sizes itself by the node, not the container. A flag in `args` overrides these."""
    limits = variant.pod.resources.limits if variant.pod.resources else {}
    cores, memory = (name in limits and quantity(limits[name]) for name in ("cpu", "memory"))
    return {
        "LLAMA_ARG_THREADS": str(math.ceil(cores)) if cores else None,
        "LLAMA_ARG_CACHE_RAM": str(min(_CACHE_MIB, int(memory) >> 23)) if memory else None,
    }


def _model_file(variant: Variant) -> str:
    if variant.contents is None:
        # Only the rest of the spec is being checked.
        return ""
    # The arguments may name others, such as a draft model.
    named = variant.runtime.args or []
    models = [m for m in variant.contents.gguf_models if engines.in_artifact(m) not in named]
    if len(models) == 1:
        return models[0]
    if models:
        why = f"it has several GGUF models, such as {' and '.join(models[:2])}."
        raise engines.unfit_artifact(variant, f"{why} Choose one with artifact.include.")
    advice = "Convert the model to GGUF, or set runtime.name to vllm."
    raise engines.unfit_artifact(variant, f"it has no .gguf model. {advice}")


def _projector(variant: Variant) -> str | None:
    found = variant.contents.gguf_projectors if variant.contents else ()
    if not found or engines.given_flags(variant) & {"--mmproj", "-mm", "--no-mmproj"}:
        return None
    if len(found) > 1:
        why = f"it has several projectors, such as {' and '.join(found[:2])}."
        raise engines.unfit_artifact(variant, f"{why} Choose one with artifact.include.")
    return engines.in_artifact(found[0])


LLAMA_CPP = RuntimeDefinition(
    _server,
    fields=engines.FIELDS,
    advice=engines.ADVICE
    | base.USE_CUSTOM
    | {"runtime.compileCache": "It compiles nothing as it starts. Remove the field."},
    supports_api_key=True,
)
