"""What each runtime supports, and the checks that refuse everything else."""

from npuserve.api.runtime import RuntimeName
from npuserve.render.runtimes import builtin, custom, frameworks, llama_cpp, triton, vllm
from npuserve.render.runtimes.base import GENERAL_ADVICE, RuntimeDefinition, Server, unsupported
from npuserve.render.variants import Variant
from npuserve_runtime.contract.failure import Failure, Reason

_RUNTIMES: dict[RuntimeName, RuntimeDefinition] = {
    "builtin": builtin.BUILTIN,
    "triton": triton.TRITON,
    "ray-serve": frameworks.RAY_SERVE,
    "bentoml": frameworks.BENTOML,
    "custom": custom.CUSTOM,
    "vllm": vllm.VLLM,
    "llama-cpp": llama_cpp.LLAMA_CPP,
}


def runtime_of(variant: Variant) -> RuntimeDefinition:
    runtime = _RUNTIMES[variant.runtime_name]
    if variant.runtime.application and runtime.with_application:
        return runtime.with_application
    return (variant.runtime.api and runtime.with_api) or runtime


def render_server(variant: Variant) -> Server:
    """Raises Failure, naming the field, for what the runtime cannot honour."""
    runtime = runtime_of(variant)
    if variant.runtime.is_engine != variant.model.spec.runtime.is_engine:
        advice = "Callers cannot tell the replicas apart, so all or none run a language model."
        raise unsupported(variant, "runtime.name", advice)
    if runtime.check_application:
        runtime.check_application(variant)
    _check_fields(variant, runtime)
    return runtime.server(variant)


def _check_fields(variant: Variant, runtime: RuntimeDefinition) -> None:
    """Reads the fields off the manifest, so a new one is refused until a runtime lists it."""
    spec = variant.model.spec
    given = [
        *(f"runtime.{name}" for name in variant.runtime.to_json()),
        *(f"batching.{name}" for name in variant.batching.to_json()),
        *(f"spec.{name}" for name in ("inputs", "outputs", "llm") if getattr(spec, name)),
        *(["spec.llm"] if variant.llm.to_json() else []),
        *(
            ["spec.rollout.checks[].expectText"]
            if any(each.expect_text for each in spec.rollout.checks)
            else []
        ),
        *(["spec.rollout.drainTimeout"] if spec.rollout.drain_timeout else []),
    ]
    # A field that has advice is named first.
    for field in (*runtime.advice, *given):
        if field in given and field not in runtime.fields:
            advice = {**GENERAL_ADVICE, **runtime.advice}.get(field, "Remove it.")
            raise unsupported(variant, field, advice.replace("{path}", variant.path))


def check_traffic_fields(variant: Variant, server: Server) -> None:
    """Raises Failure for an API key, autoscaling or a canary that this server cannot give."""
    spec, subject = variant.model.spec, f"The {variant.runtime_name} runtime of {variant.path}"
    if spec.expose.api_key_secret_ref and not runtime_of(variant).supports_api_key:
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"{subject} cannot honour spec.expose.apiKeySecretRef. Use the builtin runtime, or"
            " check callers in your ingress controller.",
        )
    if spec.autoscaling and spec.autoscaling.metrics and server.sidecar:
        advice = "The sidecar tells the load. Remove it."
        raise unsupported(variant, "spec.autoscaling.metrics", advice)
    if spec.autoscaling and not server.metrics_port:
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"{subject} cannot honour spec.autoscaling without metrics. Set"
            f" {variant.path}.runtime.ports.metrics, and name them in spec.autoscaling.metrics.",
        )
    if spec.rollout.canary and not (server.metrics and server.metrics_port):
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"The {variant.runtime_name} runtime cannot honour spec.rollout.canary, since its"
            " request metrics are not known. Remove it, and use rollout.checks.",
        )
