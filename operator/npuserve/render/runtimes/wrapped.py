"""What the Ray Serve and BentoML runtimes share: one of our wrappers runs the framework."""

from npuserve.render.child import literal
from npuserve.render.runtimes.base import Server, refuse_fields
from npuserve.render.variants import Variant
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


def wrapped_server(variant: Variant, *, memory: str, shared_memory: str | None = None) -> Server:
    refuse_fields(
        variant, "runtime.ports", "runtime.readinessPath", advice="It is for the custom runtime."
    )
    if variant.runtime.application:
        refuse_fields(
            variant,
            "runtime.backend",
            "runtime.python",
            "runtime.maxRequestBytes",
            advice="Your own application loads its model and reads its requests. Remove it.",
        )
        spec = variant.model.spec
        for field, tensors in (("inputs", spec.inputs), ("outputs", spec.outputs)):
            if tensors:
                raise Failure(
                    Reason.UNSUPPORTED_FIELD,
                    f"The {variant.runtime_name} runtime cannot honour spec.{field}. The code in "
                    f"{variant.path}.runtime.application decides what it takes and returns. "
                    "Remove the field.",
                )
    command = variant.runtime.command or ["npuserve-runtime", variant.runtime_name]
    return Server(
        command=[literal(word) for word in command],
        grpc_port=None,
        probe_port=layout.METRICS_PORT,
        readiness_path="/ready",
        liveness_path="/live",
        shared_memory=shared_memory,
        requests={"cpu": "250m", "memory": memory},
    )
