"""Fills a Triton model configuration in from the manifest and the model's files."""

from collections.abc import Iterable
from typing import Any

from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from npuserve_runtime.contract.config import DeclaredTensor, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.triton import backends
from npuserve_runtime.models.policy import DEFAULT_MAX_BATCH_SIZE
from npuserve_runtime.models.repository import ModelFolder
from npuserve_runtime.models.triton_config.pbtxt import config_type

_CANNOT_DESCRIBE_THEMSELVES = ("poplar", "pytorch")


def complete_config(config: ModelConfig, folder: ModelFolder, settings: ServingConfig) -> None:
    if not config.HasField("ensemble_scheduling"):
        _choose_backend(config, folder, settings)
        for name, value in settings.parameters.items():
            config.parameters[name].string_value = value
    if settings.inputs or settings.outputs:
        _declare_tensors(config, settings)
    if config.backend in _CANNOT_DESCRIBE_THEMSELVES and not (config.input and config.output):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"Triton's {config.backend} backend must be told the tensors of {config.name}. "
            "Declare them in spec.inputs and spec.outputs, or in a config.pbtxt.",
        )


def _choose_backend(config: ModelConfig, folder: ModelFolder, settings: ServingConfig) -> None:
    declared = backends.OUR_BACKEND if settings.handler else settings.backend
    if declared:
        config.ClearField("platform")
        config.backend = backends.triton_name(declared)
    if config.platform or config.backend == backends.OUR_BACKEND:
        return
    if config.backend and (folder.versioned or config.default_model_filename):
        return
    latest = folder.versions[max(folder.versions)]
    named = config.default_model_filename
    found = backends.find_model_file(latest, config.backend or None, only=named or None)
    if found:
        kind, name = found
        config.backend = kind.backend
        if name != kind.default_name:
            config.default_model_filename = name
    elif not config.backend:
        raise Failure(
            Reason.INVALID_ARTIFACT,
            f"The artifact holds no model for {config.name} whose Triton backend we know "
            f"({backends.KNOWN_PATTERNS}). Name it in runtime.backend or a config.pbtxt.",
        )


def _declare_tensors(config: ModelConfig, settings: ServingConfig) -> None:
    """They replace the file's. Their dims are those of one row, which needs a batch dimension."""
    kept = (config.input and not settings.inputs) or (config.output and not settings.outputs)
    if not config.max_batch_size:
        if kept:
            raise Failure(
                Reason.INVALID_CONFIG,
                f"The config.pbtxt of {config.name} has max_batch_size 0, and declared tensors "
                "have a batch dimension. Declare both spec.inputs and spec.outputs, or neither.",
            )
        preferred = settings.batching.preferred_batch_sizes or ()
        config.max_batch_size = max((DEFAULT_MAX_BATCH_SIZE, *preferred))
    labels = {output.name: output.label_filename for output in config.output}
    _replace_tensors(config.input, settings.inputs)
    _replace_tensors(config.output, settings.outputs)
    for output in config.output:
        output.label_filename = labels.get(output.name, "")


def _replace_tensors(tensors: Any, declared: Iterable[DeclaredTensor]) -> None:
    if declared:
        del tensors[:]
    for each in declared:
        tensor = tensors.add(name=each.name, data_type=DataType.Value(config_type(each.datatype)))
        # Triton has no row of rank 0, and spells it as one element with an empty reshape.
        tensor.dims[:] = each.dims or (1,)
        reshape = () if not each.dims and each.reshape is None else each.reshape
        if reshape is not None:
            tensor.reshape.SetInParent()
            tensor.reshape.shape[:] = reshape
