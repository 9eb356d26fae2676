"""OpenVINO's settings, under our own parameters' names and those of Triton's OpenVINO backend."""

from __future__ import annotations

from typing import Any

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.contract.parameters import bad_parameter, one_of, with_prefix

_PRECISIONS = {"YES": "bf16", "NO": "f32"}
# Triton's parameter: the property, and its values where they differ. Older names come first.
_PROPERTIES: dict[str, tuple[str, dict[str, str] | None]] = {
    "CPU_THREADS_NUM": ("INFERENCE_NUM_THREADS", None),
    "CPU_THROUGHPUT_STREAMS": ("NUM_STREAMS", None),
    "CPU_BIND_THREAD": ("ENABLE_CPU_PINNING", {"YES": "YES", "NUMA": "YES", "NO": "NO"}),
    "ENFORCE_BF16": ("INFERENCE_PRECISION_HINT", _PRECISIONS),
    "INFERENCE_NUM_THREADS": ("INFERENCE_NUM_THREADS", None),
    "COMPILATION_NUM_THREADS": ("COMPILATION_NUM_THREADS", None),
    "NUM_STREAMS": ("NUM_STREAMS", None),
    "PERFORMANCE_HINT": ("PERFORMANCE_HINT", None),
    "HINT_BF16": ("INFERENCE_PRECISION_HINT", _PRECISIONS),
}
# These ask for what always holds here: a model keeps its batch size, and batches are padded to it.
_ALWAYS_ON = ("ENABLE_BATCH_PADDING", "SKIP_OV_DYNAMIC_BATCHSIZE", "SKIP_DYNAMIC_BATCHSIZE")
PARAMETERS = (
    *("device", "property.*", "TARGET_DEVICE", "CPU_EXTENSION_PATH", "RESHAPE_IO_LAYERS"),
    *_PROPERTIES,
    *_ALWAYS_ON,
)


def device(options: BackendOptions) -> str:
    default = "NPU" if options.device_count else "CPU"
    parameters = options.parameters
    return parameters.get("device") or parameters.get("TARGET_DEVICE", "").upper() or default


def properties(core: Any, options: BackendOptions) -> tuple[dict[str, str], dict[str, str]]:
    """Those to compile with, and a note on Triton's parameters that the device does not have."""
    parameters, target = options.parameters, device(options)
    chosen = {}
    if target == "CPU":
        chosen["INFERENCE_NUM_THREADS"] = str(options.cpu_threads)
        # By default some CPUs compute in 16 bits, and the answers would depend on the node.
        chosen["INFERENCE_PRECISION_HINT"] = "f32"
    lacking = []
    for key, (name, values) in _PROPERTIES.items():
        if not parameters.get(key):
            continue
        value = one_of(parameters, key, values) if values else parameters[key].upper()
        if name.endswith("_THREADS") and not value.isdigit():
            raise bad_parameter(key, parameters[key], "a whole number")
        if core.get_property(target, "SUPPORTED_PROPERTIES").get(name) != "RW":
            lacking.append(key)
        elif (name, value) != ("INFERENCE_NUM_THREADS", "0"):  # 0 asks for the default.
            chosen[name] = value
    note = f"{', '.join(lacking)} is not applied: OpenVINO's {target} device has no such setting"
    return {**chosen, **with_prefix(parameters, "property.")}, {"openvino": note} if lacking else {}


def read_model(core: Any, options: BackendOptions) -> Any:
    parameters = options.parameters
    if parameters.get("CPU_EXTENSION_PATH"):
        core.add_extension(str(options.file.parent / parameters["CPU_EXTENSION_PATH"]))
    model = core.read_model(options.path)
    switch = {"YES": True, "NO": False}
    if parameters.get("RESHAPE_IO_LAYERS") and one_of(parameters, "RESHAPE_IO_LAYERS", switch):
        known = {name for port in model.inputs for name in port.names}
        declared = options.declared.inputs
        model.reshape({t.name: list(t.shape or ()) for t in declared if t.name in known})
    return model
