"""What the server says of itself and its models. gRPC's replies have the same fields."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.batching.statistics import Statistics, Timings
from npuserve_runtime.engines.base import ModelInfo
from npuserve_runtime.models.signature import TensorSpec
from npuserve_runtime.models.triton_config.effective import effective_config
from npuserve_runtime.protocol.json_data import Json

_EXTENSIONS = (
    "classification",
    "model_repository",
    "schedule_policy",
    "model_configuration",
    "binary_tensor_data",
    "statistics",
)


def server_metadata() -> Json:
    try:
        version = metadata.version("npuserve")
    except metadata.PackageNotFoundError:
        version = "unknown"
    return {"name": "npuserve", "version": version, "extensions": list(_EXTENSIONS)}


def model_metadata(model: ModelInfo, versions: Sequence[str]) -> Json:
    def describe(spec: TensorSpec) -> Json:
        shape = list(model.signature.shape(spec))
        return {"name": spec.name, "datatype": spec.datatype, "shape": shape}

    return {
        "name": model.name,
        "versions": list(versions),
        "platform": model.platform,
        "inputs": [describe(spec) for spec in model.signature.inputs],
        "outputs": [describe(spec) for spec in model.signature.outputs],
    }


def model_config(model: ModelInfo) -> ModelConfig:
    if model.triton_config is not None:
        return model.triton_config
    fields = (model.signature, model.policy, model.instance_count, model.notes)
    config = effective_config(ModelConfig(), model.name, "python", *fields)
    config.backend = model.backend
    return config


def model_statistics(model: ModelInfo, statistics: Statistics) -> Json:
    requests = statistics.requests
    compute_seconds = requests.assembling + requests.computing + requests.delivering
    return {
        "name": model.name,
        "version": model.version,
        "last_inference": int(statistics.last_execution * 1e3),
        "inference_count": statistics.rows,
        "execution_count": sum(timings.count for timings in statistics.batches.values()),
        "inference_stats": {
            "success": _duration(requests.count, statistics.queue_seconds + compute_seconds),
            "fail": _duration(statistics.failures, statistics.failure_seconds),
            "queue": _duration(requests.count, statistics.queue_seconds),
            **_compute_durations(requests),
            "cache_hit": _duration(0, 0),
            "cache_miss": _duration(0, 0),
        },
        "response_stats": {},
        "batch_stats": [
            {"batch_size": size, **_compute_durations(timings)}
            for size, timings in sorted(statistics.batches.items())
        ],
        "memory_usage": [],
    }


def _compute_durations(timings: Timings) -> Json:
    return {
        "compute_input": _duration(timings.count, timings.assembling),
        "compute_infer": _duration(timings.count, timings.computing),
        "compute_output": _duration(timings.count, timings.delivering),
    }


def _duration(count: int, seconds: float) -> Json:
    return {"count": count, "ns": int(seconds * 1e9)}


def config_as_json(message: Message) -> Json:
    """As Triton writes it. Protobuf's own JSON would turn 64-bit integers into strings."""
    return {
        field.name: _field_as_json(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _field_as_json(field: Any, value: Any) -> object:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {str(key): _element_as_json(entry, value[key]) for key in sorted(value)}
    if field.is_repeated:
        return [_element_as_json(field, element) for element in value]
    return _element_as_json(field, value)


def _element_as_json(field: FieldDescriptor, value: Any) -> object:
    if field.message_type:
        return config_as_json(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    return value
