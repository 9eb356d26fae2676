"""The Triton backend's way into `loading`, for a handler that it has found already."""

from contextlib import ExitStack

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.models.handlers.loading import HandlerSource
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import _load_version, _Plan
from npuserve_runtime.models.repository.layout import ModelFolder


def load_version(
    folder: ModelFolder,
    version: int,
    config: ServingConfig,
    file_config: ModelConfig,
    handler: HandlerSource | None,
    cleanup: ExitStack,
) -> LoadedModel:
    return _load_version(_Plan(folder, config, file_config, handler), version, cleanup)
