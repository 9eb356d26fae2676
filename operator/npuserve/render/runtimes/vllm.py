"""vLLM, in a vendor's image. Vendors pin older releases, so it gets only flags that all have."""

from npuserve.render.runtimes import base, engines
from npuserve.render.runtimes.base import RuntimeDefinition, Server, Sidecar
from npuserve.render.runtimes.compiled_limits import checked_limits
from npuserve.render.variants import Variant

_PARALLEL = "--tensor-parallel-size -tp --pipeline-parallel-size -pp --data-parallel-size -dp"
_OURS = {
    "--host --port --uds --ssl-keyfile --ssl-certfile --headless": engines.USE_THE_SIDECAR,
    "--served-model-name": engines.USE_MODEL_NAME,
    "--api-key": engines.USE_API_KEY,
    "--model": engines.USE_ARTIFACT,
    "--lora-modules": "LoRA adapters are not supported. Merge the adapter into the model.",
    "--max-model-len": "Set llm.maxModelLen.",
    "--max-num-seqs": "Set llm.maxSequences.",
}
_COMPILED_IN = f"{_PARALLEL} --block-size --dtype --max-num-batched-tokens"
_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    # A replica never spans pods, and an address that differs by pod would spoil a compile cache.
    "VLLM_HOST_IP": engines.HOST,
    "GLOO_SOCKET_IFNAME": "lo",
}


def _server(variant: Variant) -> Server:
    engines.refuse_flags(variant, _OURS)
    limits = checked_limits(variant)
    compiled = variant.contents.compiled if variant.contents else None
    if compiled:
        engines.refuse_flags(variant, {_COMPILED_IN: f"The artifact's {compiled.file} decides it."})
    is_parallel = (
        variant.cards > 1
        and engines.class_settings(variant).tensor_parallel is not False
        and not (compiled or engines.given_flags(variant) & set(_PARALLEL.split()))
    )
    flags = {
        "--host": engines.HOST,
        "--port": engines.OTHER_PORT,
        "--served-model-name": variant.model.served_name,
        "--max-model-len": limits.max_model_len,
        "--max-num-seqs": limits.max_sequences,
        "--tensor-parallel-size": variant.cards if is_parallel else None,
    }
    ours = (f"{flag}={value}" for flag, value in flags.items() if value)
    return engines.engine_server(
        variant,
        variant.runtime.command or ["vllm", "serve"],
        Sidecar(engines.OTHER_PORT, limits.max_sequences or engines.DEFAULT_SEQUENCES),
        first_args=(_model_folder(variant),),
        last_args=(*ours, "--enable-prompt-tokens-details"),
        env=_ENV,
        cache_env={"VLLM_CACHE_ROOT": "{cache}/vllm"},
        # Its processes pass their work through it.
        shared_memory="1Gi",
    )


def _model_folder(variant: Variant) -> str:
    contents = variant.contents
    if contents is None or contents.hub_folder:
        return engines.in_artifact((contents and contents.hub_folder) or "")
    advice = "Name the model's whole folder, and leave that file in artifact.include."
    if contents.gguf_models:
        advice = "For its GGUF file, set runtime.name to llama-cpp."
    raise engines.unfit_artifact(variant, f"it has no config.json. {advice}")


VLLM = RuntimeDefinition(
    _server,
    fields={*engines.FIELDS, "runtime.compileCache"},
    advice=engines.ADVICE | base.USE_CUSTOM,
    supports_api_key=True,
    has_default_image=False,
)
