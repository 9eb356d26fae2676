"""The Triton configuration that describes what is really in force, for the configuration route."""

import json
from collections.abc import Mapping
from typing import Any

from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig, ModelInstanceGroup

from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.models.triton_config.pbtxt import config_type

# Triton's configuration has no field for `batching.lengths`.
LENGTHS_PARAMETER = "npuserve.lengths"
_MICROSECONDS = 1_000_000


def effective_config(
    file_config: ModelConfig,
    name: str,
    backend: str,
    signature: Signature,
    policy: BatchingPolicy,
    instance_count: int,
    notes: Mapping[str, str],
) -> ModelConfig:
    config = ModelConfig()
    config.CopyFrom(file_config)
    config.name = name
    triton_names = BACKENDS[backend].triton_names or (backend,)
    config.backend = triton_names[-1]
    config.platform = triton_names[0] if len(triton_names) > 1 else ""
    config.max_batch_size = policy.max_batch_size
    if config.version_policy.WhichOneof("policy_choice") is None:
        config.version_policy.latest.num_versions = 1
    _set_tensors(config.input, file_config.input, signature.inputs)
    _set_tensors(config.output, file_config.output, signature.outputs)
    for entry, tensor in zip(config.input, signature.inputs, strict=True):
        entry.optional = tensor.optional
    if sum(group.count for group in config.instance_group) != instance_count:
        kind = next((group.kind for group in file_config.instance_group), None)
        config.ClearField("instance_group")
        config.instance_group.add(
            name=name, count=instance_count, kind=kind or ModelInstanceGroup.KIND_CPU
        )
    if policy.merge_requests:
        _set_batching(config.dynamic_batching, policy)
    if policy.lengths:
        config.parameters[LENGTHS_PARAMETER].string_value = json.dumps(policy.lengths.to_dict())
    for topic, note in notes.items():
        config.parameters[f"npuserve.{topic}"].string_value = note
    return config


def _set_tensors(entries: Any, written: Any, tensors: tuple[TensorSpec, ...]) -> None:
    by_name = {entry.name: entry for entry in written}
    del entries[:]
    for tensor in tensors:
        entry = entries.add(name=tensor.name)
        if tensor.name in by_name:
            entry.CopyFrom(by_name[tensor.name])
        entry.data_type = DataType.Value(config_type(tensor.datatype))
        entry.dims[:] = tensor.dims
        entry.ClearField("reshape")
        if tensor.reshape is not None:
            entry.reshape.SetInParent()
            entry.reshape.shape[:] = tensor.reshape


def _set_batching(batching: Any, policy: BatchingPolicy) -> None:
    batching.preferred_batch_size[:] = policy.preferred_batch_sizes or [policy.max_batch_size]
    batching.max_queue_delay_microseconds = round(policy.max_delay * _MICROSECONDS)
    if policy.timeout or policy.max_queue_size or batching.HasField("default_queue_policy"):
        queue = batching.default_queue_policy
        queue.default_timeout_microseconds = round((policy.timeout or 0) * _MICROSECONDS)
        queue.max_queue_size = policy.max_queue_size or 0
        queue.allow_timeout_override = policy.allow_timeout_override
