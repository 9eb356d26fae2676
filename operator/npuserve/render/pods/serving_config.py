"""Writes what `npuserve_runtime.contract.config.ServingConfig` reads."""

from npuserve.api.base import Json
from npuserve.render.pods.pool import pool_settings
from npuserve.render.runtimes import runtime_of
from npuserve.render.variants import Variant

_FOR_THE_RUNTIME = (
    "backend",
    "handler",
    "application",
    "python",
    "parameters",
    "maxRequestBytes",
    "task",
)


def serving_config(variant: Variant) -> Json:
    spec, hardware = variant.model.spec, variant.accelerator_class
    declared = variant.runtime.to_json()
    runtime = {name: declared[name] for name in _FOR_THE_RUNTIME if name in declared}
    if variant.runtime.is_engine:
        runtime["api"] = "OpenAI"
    definition = runtime_of(variant)
    if (
        hardware.parameters
        and definition.takes_class_parameters
        and not variant.runtime.application
        and variant.runtime.backend in (None, hardware.backend)
    ):
        own = runtime.get("parameters", {})
        runtime["parameters"] = hardware.parameters | own
        if definition.may_drop_class_parameters:
            runtime["classParameters"] = sorted(hardware.parameters.keys() - own.keys())
    pool = {"pool": pool_settings(variant, variant.pool_spec)} if variant.pool_spec else {}
    return pool | {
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
