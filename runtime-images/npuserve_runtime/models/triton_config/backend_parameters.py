"""The parameters that a backend gets, from config.pbtxt and the resource."""

import re
from collections.abc import Mapping

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.hosting import known_parameters, unknown_parameters
from npuserve_runtime.models.triton_config import features
from npuserve_runtime.models.triton_config.onnx_settings import CUDA_PARAMETERS, onnx_settings

# Triton's own backends for these are open, and we have every parameter that they read.
_FULLY_KNOWN = ("onnx", "simulated", "openvino")
# With a vendor's backend, any other key may change how the model runs.
_METADATA = re.compile(r"meta(data)?|description|version|author|licen[cs]e|labels?|tags?", re.I)


def backend_parameters(
    backend: str, config: ServingConfig, file_config: ModelConfig
) -> tuple[dict[str, str], dict[str, str]]:
    """The file's settings under the resource's, and notes on those that have no effect."""
    in_file = {key: value.string_value for key, value in sorted(file_config.parameters.items())}
    translated, unapplied = onnx_settings(backend, config, file_config)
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
        unread = [key for key in unknown_parameters(backend, in_file) if key not in CUDA_PARAMETERS]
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
