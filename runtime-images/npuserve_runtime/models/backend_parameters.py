"""The parameters that a backend gets, from config.pbtxt and the resource."""

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.config import ServingConfig
from npuserve_runtime.failure import Failure
from npuserve_runtime.models import features
from npuserve_runtime.models.hosting import known_parameters, unknown_parameters


def backend_parameters(
    backend: str, config: ServingConfig, file_config: ModelConfig
) -> dict[str, str]:
    """The file's parameters under the resource's. One that nothing would read is refused."""
    in_file = {key: value.string_value for key, value in file_config.parameters.items()}
    if config.handler is None:
        if unknown := unknown_parameters(backend, config.parameters):
            raise Failure(
                "UnsupportedConfig",
                f"the {backend} backend has no parameter {', '.join(unknown)}."
                f" It has {', '.join(known_parameters(backend))}",
            )
        # The file's parameters were written for its own backend, which the resource may replace.
        meant_for = features.backend_named(file_config.backend or file_config.platform)
        if unknown := unknown_parameters(meant_for or backend, in_file):
            raise features.needs_triton(f"config.pbtxt sets parameters {', '.join(unknown)}")
    return in_file | dict(config.parameters)
