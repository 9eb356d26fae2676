"""What it takes to serve under Triton a model that the built-in runtime refuses."""

from collections.abc import Iterable

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.repository.layout import TRITON_FILES, ModelFolder, model_files
from npuserve_runtime.models.triton_config.pbtxt import read_config

_IN_OUR_IMAGE = ("python", "onnxruntime", "onnxruntime_onnx", "npuserve", "ensemble")
# Triton's core does these by itself, whatever the backend.
_SCHEDULING = (
    *("ensemble_scheduling", "sequence_batching", "dynamic_batching", "metric_tags"),
    *("instance_group.rate_limiter", "instance_group.passive", "optimization.eager_batching"),
)
# Our image's `python` backend is Triton's own. Its `onnxruntime` is the built-in runtime's code.
_BY_NATIVE_BACKENDS = ("model_transaction_policy", "input.allow_ragged_batch", "runtime")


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


def lacking_features(config: ModelConfig, features: list[str], folder: ModelFolder) -> list[str]:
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
