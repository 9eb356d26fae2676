"""The parameters that a backend gets, from config.pbtxt and the resource."""

import os
import re
from collections.abc import Mapping
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import one_of
from npuserve_runtime.models.instance_settings import known_parameters, unknown_parameters
from npuserve_runtime.models.triton_config import features

# Triton's own backends for these are open, and we have every parameter that they read.
_FULLY_KNOWN = ("onnx", "simulated", "openvino")
# With a vendor's backend, any other key may change how the model runs.
_METADATA = re.compile(r"meta(data)?|description|version|author|licen[cs]e|labels?|tags?", re.I)

_GRAPH_LEVELS = {-1: "basic", 0: "all", 1: "extended", 2: "disabled"}
_PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
# The older way to set CUDA's options, and the provider's words for Triton's numbers.
_CUDA_PARAMETERS = {
    "cudnn_conv_algo_search": {"0": "EXHAUSTIVE", "1": "HEURISTIC", "2": "DEFAULT"},
    "arena_extend_strategy": {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"},
    "gpu_mem_limit": None,
    "do_copy_in_default_stream": None,
}
_TENSORRT_NAMES = {
    "max_workspace_size_bytes": "trt_max_workspace_size",
    "int8_calibration_table_name": "trt_int8_calibration_table_name",
    "int8_use_native_calibration_table": "trt_int8_use_native_calibration_table",
}
_TENSORRT_PRECISIONS = {
    "FP32": {},
    "FP16": {"trt_fp16_enable": "1"},
    "INT8": {"trt_int8_enable": "1"},
}


def backend_parameters(
    backend: str, config: ServingConfig, file_config: ModelConfig
) -> tuple[dict[str, str], dict[str, str]]:
    """The file's settings under the resource's, and notes on those that have no effect."""
    in_file = {key: value.string_value for key, value in sorted(file_config.parameters.items())}
    translated, unapplied = _onnx_settings(backend, config, file_config)
    if backend == "onnx" and "emulate" in in_file:
        where = "runtime.parameters, where the model's status can show it"
        raise Failure(
            Reason.UNSUPPORTED_CONFIG, f"config.pbtxt sets emulate, which belongs in {where}"
        )
    notes = {}
    if config.handler is None:
        if unknown := unknown_parameters(backend, config.parameters):
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"the {backend} backend has no parameter {', '.join(unknown)}."
                f" It has {', '.join(known_parameters(backend))}",
            )
        _check_vendors_parameters(backend, file_config, in_file)
        unread = [
            key for key in unknown_parameters(backend, in_file) if key not in _CUDA_PARAMETERS
        ]
        if unread:
            notes["parameters"] = (
                f"the {backend} backend does not read these parameters of config.pbtxt, which are"
                f" only shown to clients: {', '.join(unread)}"
            )
    if unapplied:
        notes["optimization"] = (
            f"these settings of config.pbtxt do not apply to the {backend} backend on"
            f" {config.hardware.type}: {', '.join(unapplied)}"
        )
    return translated | in_file | dict(config.parameters), notes


def _check_vendors_parameters(
    backend: str, file_config: ModelConfig, in_file: Mapping[str, str]
) -> None:
    # The file's parameters were written for its own backend, which the resource may replace.
    named = file_config.backend or file_config.platform
    meant_for = features.backend_named(named) or backend
    unknown = [
        key for key in unknown_parameters(meant_for, in_file) if not _METADATA.fullmatch(key)
    ]
    if unknown and meant_for not in _FULLY_KNOWN:
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            f"config.pbtxt sets the parameters {', '.join(unknown)}, which the {meant_for} backend"
            " does not have. Remove them, or use the vendor's own Triton if that reads them",
        )


def _onnx_settings(
    backend: str, config: ServingConfig, file_config: ModelConfig
) -> tuple[dict[str, str], list[str]]:
    """What a config.pbtxt asks of Triton's ONNX Runtime backend, as our parameters.

    Also the names of the settings that do not apply where the model runs.
    """
    optimization = file_config.optimization
    accelerators = optimization.execution_accelerators
    gpu, cpu = accelerators.gpu_execution_accelerator, accelerators.cpu_execution_accelerator
    # Each setting by its name, as our parameters. None does not apply.
    settings: dict[str, dict[str, str] | None] = {}
    if optimization.HasField("graph"):
        # Triton takes any other number for the default.
        level = _GRAPH_LEVELS.get(optimization.graph.level, "all")
        settings["optimization.graph"] = {"graph_optimization_level": level}
    if libraries := file_config.model_operations.op_library_filename:
        settings["model_operations"] = {"op_libraries": os.pathsep.join(libraries)}
    for pinned in ("input_pinned_memory", "output_pinned_memory"):
        if getattr(optimization, pinned).enable:
            settings[f"optimization.{pinned}"] = None

    old_cuda = {
        key: value.string_value
        for key, value in sorted(file_config.parameters.items())
        if key in _CUDA_PARAMETERS
    }
    settings |= dict.fromkeys(
        [*(f"the accelerator {each.name}" for each in (*gpu, *cpu)), *old_cuda]
    )
    given = {*config.parameters, *file_config.parameters}
    if backend == "onnx" and given.isdisjoint(("provider", "device")):
        # As in Triton, an accelerator is for the instances of its own kind.
        kinds = {group.kind for group in file_config.instance_group}
        on_card = config.hardware.count and kinds != {ModelInstanceGroup.KIND_CPU}
        # TensorRT comes before CUDA there, in whatever order they are listed.
        requested = sorted(gpu if on_card else cpu, key=lambda each: each.name != "tensorrt")
        if requested:
            settings[f"the accelerator {requested[0].name}"] = _provider(requested[0])
        if on_card and (not requested or requested[0].name == "cuda"):
            settings |= {key: _cuda_option(old_cuda, key) for key in old_cuda}

    parameters: dict[str, str] = {}
    unapplied = []
    for name, own in settings.items():
        if own is None or unknown_parameters(backend, own):
            unapplied.append(name)
        else:
            parameters = own | parameters
    return parameters, unapplied


def _provider(accelerator: Any) -> dict[str, str]:
    if accelerator.name not in _PROVIDERS:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"config.pbtxt asks for the execution accelerator {accelerator.name!r}. Those of ONNX"
            f" Runtime are {', '.join(_PROVIDERS)}; the parameter `provider` names any other",
        )
    options = dict(accelerator.parameters)
    if accelerator.name == "tensorrt":
        options.setdefault("precision_mode", "FP32")
        options |= one_of(options, "precision_mode", _TENSORRT_PRECISIONS)
        del options["precision_mode"]
        options = {_TENSORRT_NAMES.get(key, key): value for key, value in options.items()}
    parameters = {f"provider.{key}": value for key, value in options.items()}
    return parameters | {"provider": _PROVIDERS[accelerator.name]}


def _cuda_option(parameters: dict[str, str], key: str) -> dict[str, str]:
    words = _CUDA_PARAMETERS[key]
    value = one_of(parameters, key, words) if words else parameters[key]
    return {"provider": _PROVIDERS["cuda"], f"provider.{key}": value}
