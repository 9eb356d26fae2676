"""Writes `spec.batching` into Triton model configurations."""

import math
from collections.abc import Sequence

from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelQueuePolicy

from npuserve_runtime.contract.config import DeclaredBatching
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.triton.backends import OUR_BACKEND, PADDING_BACKENDS


def apply_policy(configs: Sequence[ModelConfig], batching: DeclaredBatching) -> None:
    """Each model takes the fields that it can honour. A field that none can is refused.

    What the manifest sets wins, and the rest stays as the file has it.
    """
    for config in configs if batching.enabled is False else ():
        _turn_batching_off(config)
    fields = _batching_fields(batching)
    for field in fields:
        causes = [_conflict(config, field) for config in configs]
        if all(causes):
            raise _unsupported(configs[0], field, str(causes[0]))
    limit = batching.max_batch_size or max(batching.buckets or (), default=None)
    for config in configs:
        if limit and not _conflict(config, "maxBatchSize"):
            config.max_batch_size = limit
        if fields and not _conflict(config, "maxDelay"):
            _configure_batcher(config, batching)


def _batching_fields(batching: DeclaredBatching) -> list[str]:
    values = {
        "enabled": batching.enabled or None,
        "buckets": batching.buckets,
        "lengths": batching.lengths,
        "maxBatchSize": batching.max_batch_size,
        "maxDelay": batching.max_delay,
        "preferredBatchSizes": batching.preferred_batch_sizes,
        "maxQueueSize": batching.max_queue_size,
        "timeout": batching.timeout,
    }
    return [name for name, value in values.items() if value is not None]


def _conflict(config: ModelConfig, field: str) -> str | None:
    if not config.max_batch_size and (config.input or config.output):
        return (
            "its config.pbtxt has max_batch_size 0, so its tensors have no batch dimension. "
            "Remove the field, or give the model one"
        )
    scheduler = config.WhichOneof("scheduling_choice")
    if field != "maxBatchSize" and scheduler not in (None, "dynamic_batching"):
        return f"it uses {scheduler}. Remove the field"
    if field == "buckets" and config.backend not in PADDING_BACKENDS:
        return (
            f"Triton does not pad batches, and its backend {config.backend or config.platform} "
            "is not known to. Use batching.preferredBatchSizes for a model that takes any size, "
            f"or set runtime.backend to {OUR_BACKEND}, which our Triton image has"
        )
    if field == "lengths" and config.backend != OUR_BACKEND:
        return (
            f"Triton does not pad requests. Set runtime.backend to {OUR_BACKEND}, "
            "which our Triton image has"
        )
    return None


def _turn_batching_off(config: ModelConfig) -> None:
    """The tensors get their whole shapes, so that clients send the same requests as before."""
    if config.HasField("sequence_batching"):
        raise _unsupported(config, "enabled", "it uses sequence_batching. Remove the field")
    config.ClearField("dynamic_batching")
    if not config.max_batch_size:
        return
    config.max_batch_size = 0
    for tensor in *config.input, *config.output:
        tensor.dims.insert(0, -1)
        if tensor.HasField("reshape"):
            tensor.reshape.shape.insert(0, -1)
    for sample in config.model_warmup:
        sample.batch_size = 1
        for given in sample.inputs.values():
            given.dims.insert(0, 1)


def _configure_batcher(config: ModelConfig, batching: DeclaredBatching) -> None:
    batcher = config.dynamic_batching
    batcher.SetInParent()
    # 0 leaves the limit for Triton to find in the model.
    limit = config.max_batch_size or math.inf
    buckets = batching.buckets if config.backend in PADDING_BACKENDS else None
    preferred = set(batching.preferred_batch_sizes or buckets or ())
    if max(preferred, default=0) > limit:
        cause = f"its max_batch_size is {limit}. Set batching.maxBatchSize too"
        raise _unsupported(config, "preferredBatchSizes", cause)
    inherited = {size for size in batcher.preferred_batch_size if size <= limit}
    batcher.preferred_batch_size[:] = sorted(preferred or inherited)
    if batching.max_delay is not None:
        batcher.max_queue_delay_microseconds = _microseconds(batching.max_delay)
    for queue in (batcher.default_queue_policy, *batcher.priority_queue_policy.values()):
        if batching.max_queue_size is not None:
            queue.max_queue_size = batching.max_queue_size
        if batching.timeout is not None:
            queue.default_timeout_microseconds = _microseconds(batching.timeout)
            queue.timeout_action = ModelQueuePolicy.REJECT


def _unsupported(config: ModelConfig, field: str, cause: str) -> Failure:
    return Failure(
        Reason.UNSUPPORTED_FIELD,
        f"The model {config.name} cannot honour spec.batching.{field}: {cause}.",
    )


def _microseconds(seconds: float) -> int:
    # Rounded up, since Triton reads a timeout of 0 as none.
    return math.ceil(round(seconds * 1e6, 3))
