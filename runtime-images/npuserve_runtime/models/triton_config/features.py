"""Refuses a config.pbtxt that sets anything which the built-in runtime does not carry out.

The list is of what is honoured, so a field that a later Triton adds is refused too.
"""

from collections.abc import Iterable, Iterator

from google.protobuf.message import Message
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.repository import CONFIG_NAME, TRITON_FILES, ModelFolder, model_files
from npuserve_runtime.models.triton_config.pbtxt import read_config, short_path

# Honoured with all that lies under them.
_HONOURED = {
    "name", "platform", "backend", "max_batch_size", "default_model_filename",
    "version_policy", "parameters", "model_warmup", "model_operations",
    "optimization.graph", "optimization.execution_accelerators",
    "optimization.input_pinned_memory", "optimization.output_pinned_memory",
    "input.name", "input.data_type", "input.dims", "input.reshape", "input.format",
    "input.optional",
    "output.name", "output.data_type", "output.dims", "output.reshape", "output.label_filename",
    "instance_group.name", "instance_group.count", "instance_group.kind",
    "dynamic_batching.preferred_batch_size", "dynamic_batching.max_queue_delay_microseconds",
    "dynamic_batching.default_queue_policy.default_timeout_microseconds",
    "dynamic_batching.default_queue_policy.allow_timeout_override",
    "dynamic_batching.default_queue_policy.max_queue_size",
}  # fmt: skip
# Harmless when all that lies under them is honoured or switched off.
_CONTAINERS = {
    "input", "output", "instance_group", "dynamic_batching",
    "dynamic_batching.default_queue_policy", "model_transaction_policy", "response_cache",
    "optimization",
}  # fmt: skip

_IN_OUR_IMAGE = ("python", "onnxruntime", "onnxruntime_onnx", "npuserve", "ensemble")
# Triton's core does these by itself, whatever the backend.
_SCHEDULING = (
    *("ensemble_scheduling", "sequence_batching", "dynamic_batching", "metric_tags"),
    *("instance_group.rate_limiter", "instance_group.passive", "optimization.eager_batching"),
)
# Our image's `python` backend is Triton's own. Its `onnxruntime` is the built-in runtime's code.
_BY_NATIVE_BACKENDS = ("model_transaction_policy", "input.allow_ragged_batch", "runtime")


def check_features(
    config: ModelConfig,
    folder: ModelFolder,
    folders: list[ModelFolder],
    card_count: int,
    own_backend: bool,
) -> None:
    """`own_backend` says that the resource names what runs the model, in place of the file."""
    where = short_path(folder.directory / CONFIG_NAME)
    features = list(dict.fromkeys(_unsupported_fields(config, "")))
    if instance_count(config) in (None, 1) and "dynamic_batching.preserve_ordering" in features:
        features.remove("dynamic_batching.preserve_ordering")  # One instance keeps the order.
    backends = [
        f'{field} "{name}"'
        for field in ("backend", "platform")
        if (name := getattr(config, field)) and backend_named(name) is None and not own_backend
    ]
    if features or backends:
        others = [each for each in folders if each != folder or not own_backend]
        lacking = lacking_backends(others) + _lacking_features(config, features, folder)
        raise NeedsTriton(f"{where} uses {', '.join(features + backends)}", lacking)
    on_gpu = any(group.kind == ModelInstanceGroup.KIND_GPU for group in config.instance_group)
    if on_gpu and not card_count:
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            f"{where} has an instance_group of KIND_GPU, but the model has no accelerator. Set"
            " accelerator.type, or change the kind to KIND_CPU",
        )


def backend_named(triton_name: str) -> str | None:
    """Our backend for a config's `backend` or `platform`."""
    return next((name for name, kind in BACKENDS.items() if triton_name in kind.triton_names), None)


def instance_count(config: ModelConfig) -> int | None:
    if any(group.count < 0 for group in config.instance_group):
        raise Failure(
            Reason.INVALID_CONFIG, "instance_group.count in config.pbtxt must be positive"
        )
    return sum(group.count or 1 for group in config.instance_group) or None


def _unsupported_fields(message: Message, prefix: str) -> Iterator[str]:
    for field, value in message.ListFields():
        path = prefix + field.name
        if path in _CONTAINERS:
            for item in [value] if isinstance(value, Message) else value:
                yield from _unsupported_fields(item, f"{path}.")
        elif path == "instance_group.gpus" and list(value) == [0]:
            continue  # The pod's first card is the one that is used.
        elif path not in _HONOURED:
            yield path


class NeedsTriton(Failure):
    """`lacking` is what our own Triton image does not have of what the model needs."""

    def __init__(self, what: str, lacking: Iterable[str]) -> None:
        self.what = what
        self.lacking = ", ".join(dict.fromkeys(lacking))
        advice = "Serve this model with `runtime.name: triton`"
        if self.lacking:
            advice = (
                f"npuserve's Triton image does not either: it lacks {self.lacking}. Only a"
                " `runtime.image` that has that can serve this model, with `runtime.name: triton`"
            )
        super().__init__(
            Reason.UNSUPPORTED_CONFIG,
            f"{what}, which the built-in runtime does not support. {advice}",
        )


def _lacking_features(config: ModelConfig, features: list[str], folder: ModelFolder) -> list[str]:
    is_python = "python" in _backends(folder, config)
    ours = _SCHEDULING + (_BY_NATIVE_BACKENDS if is_python else ())
    lacking = [feature for feature in features if not feature.startswith(ours)]
    sequences = config.sequence_batching
    if (sequences.control_input or sequences.state) and not is_python:
        lacking.append("a native backend, for the control inputs and state of sequences")
    return lacking


def lacking_backends(folders: Iterable[ModelFolder]) -> list[str]:
    """Of all the models, since Triton is ready only once each of them is."""
    names = [
        name for folder in folders for name in _backends(folder, read_config(folder.config_path))
    ]
    return [f"the {name} backend" for name in names if name not in _IN_OUR_IMAGE]


def _backends(folder: ModelFolder, config: ModelConfig) -> list[str]:
    if named := config.backend or config.platform:
        return [named]
    files = model_files(folder.versions[max(folder.versions)])
    kinds = {"*.onnx": "onnxruntime", **TRITON_FILES, "*.xml": "openvino"}
    return [name for pattern, name in kinds.items() if any(f.match(pattern) for f in files)][:1]
