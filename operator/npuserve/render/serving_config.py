"""Writes what `npuserve_runtime.contract.config.ServingConfig` reads."""

from npuserve.api.base import Json
from npuserve.render.variants import Variant

_FOR_THE_RUNTIME = ("backend", "handler", "application", "python", "parameters", "maxRequestBytes")


def serving_config(variant: Variant) -> Json:
    spec, hardware = variant.model.spec, variant.accelerator_class
    declared = variant.runtime.to_json()
    runtime = {name: declared[name] for name in _FOR_THE_RUNTIME if name in declared}
    runs_our_backend = (
        variant.runtime_name not in ("triton", "custom") and not variant.runtime.application
    )
    if (
        hardware.parameters
        and runs_our_backend
        and variant.runtime.backend in (None, hardware.backend)
    ):
        own = runtime.get("parameters", {})
        runtime["parameters"] = hardware.parameters | own
        if variant.runtime_name == "bentoml":
            # Only the pod can tell whether the artifact is a built Bento, which has no backend.
            runtime["classParameters"] = sorted(hardware.parameters.keys() - own.keys())
    return {
        "modelName": variant.model.served_name,
        "accelerator": {
            "type": variant.accelerator.type,
            "count": variant.cards,
            "defaultBackend": hardware.backend,
            "rayResource": hardware.ray_resource,
        },
        "runtime": runtime,
        "inputs": [tensor.to_json() for tensor in spec.inputs],
        "outputs": [tensor.to_json() for tensor in spec.outputs],
        "batching": variant.batching.to_json(),
    }
