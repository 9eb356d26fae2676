"""The batching policy, and how `spec.batching`, config.pbtxt and the model decide it."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npuserve_runtime.backends.base import Description
from npuserve_runtime.backends.shapes import check_compiled_for
from npuserve_runtime.contract.config import DeclaredBatching, Lengths
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.signature import Signature

if TYPE_CHECKING:
    # The codecs import this module, and have no use for gRPC.
    from tritonclient.grpc.model_config_pb2 import ModelConfig

# For a model that takes any number of rows, when nothing sets a limit.
DEFAULT_MAX_BATCH_SIZE = 32
# The limit on bytes does not bound rows that are tiny or empty.
MAX_REQUEST_ROWS = 1_000_000
_MICROSECOND = 1e-6


@dataclass(frozen=True)
class BatchingPolicy:
    """Sizes count rows, and times are in seconds."""

    # 0: the model has no batch dimension, so each request runs alone and unpadded.
    max_batch_size: int = 0
    # False: a request may hold several rows, and is padded, but never shares a batch.
    merge_requests: bool = False
    max_delay: float = 0.0
    # Ascending. When there are any, every batch is padded to the smallest that holds it.
    buckets: tuple[int, ...] = ()
    # Ascending, and only as declared. Empty stands for `max_batch_size`.
    preferred_batch_sizes: tuple[int, ...] = ()
    # In requests. None: no limit of this kind.
    max_queue_size: int | None = None
    # How long a request may wait in the queue. None: for ever.
    timeout: float | None = None
    # Whether a request's own `timeout` parameter may shorten that.
    allow_timeout_override: bool = True
    # When set, every request is padded to the smallest of its buckets that holds it.
    lengths: Lengths | None = None
    # Up to here, a request that is larger than a batch runs as several.
    max_request_rows: int = MAX_REQUEST_ROWS

    def padded_size(self, rows: int) -> int:
        """The smallest bucket that holds so many rows. Without one, `rows` itself."""
        buckets = self.buckets
        return buckets[bisect_left(buckets, rows)] if buckets and rows <= buckets[-1] else rows


def row_count_refusal(rows: int, limit: int) -> str:
    advice = (
        ". Send fewer, or raise batching.maxBatchSize" if limit < rows <= MAX_REQUEST_ROWS else ""
    )
    return f"a request must have from 1 to {limit} rows{advice}"


def asks_for_rows(batching: DeclaredBatching) -> bool:
    """Whether `spec.batching` makes sense only for a model with a batch dimension."""
    return bool(
        batching.enabled
        or (batching.max_batch_size or 1) > 1
        or batching.buckets
        or batching.preferred_batch_sizes
        or batching.max_delay
        or (batching.lengths and not batching.lengths.shared)
    )


def resolve_policy(
    batching: DeclaredBatching,
    file_config: "ModelConfig",
    signature: Signature,
    model: Description,
    merges_by_default: bool,
) -> BatchingPolicy:
    """`spec.batching` wins over config.pbtxt, field by field, and that over the model."""
    has_dynamic_batching = file_config.HasField("dynamic_batching")
    dynamic = file_config.dynamic_batching
    queue = dynamic.default_queue_policy
    timeout = batching.timeout
    if timeout is None:
        timeout = queue.default_timeout_microseconds * _MICROSECOND
    max_delay = batching.max_delay
    if max_delay is None:
        max_delay = dynamic.max_queue_delay_microseconds * _MICROSECOND
    limit, buckets = _sizes(batching, file_config, model) if signature.batched else (0, ())
    return BatchingPolicy(
        max_batch_size=limit,
        merge_requests=signature.batched
        and (merges_by_default or has_dynamic_batching or asks_for_rows(batching)),
        max_delay=max_delay if signature.batched else 0.0,
        buckets=buckets,
        preferred_batch_sizes=_preferred_sizes(batching, file_config, limit),
        max_queue_size=batching.max_queue_size or queue.max_queue_size or None,
        timeout=timeout or None,
        allow_timeout_override=queue.allow_timeout_override
        or not dynamic.HasField("default_queue_policy"),
    )


def _compiled_sizes(model: Description) -> tuple[int, ...]:
    if model.buckets:
        return tuple(sorted(model.buckets))
    fixed = {t.name: t.shape[0] for t in model.inputs if t.shape and t.shape[0] != -1}
    if len(set(fixed.values())) > 1:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"batching is configured, but the model's inputs share no batch dimension: {fixed}",
        )
    return tuple(set(fixed.values()))


def _sizes(
    batching: DeclaredBatching, file_config: "ModelConfig", model: Description
) -> tuple[int, tuple[int, ...]]:
    """The row limit and the buckets."""
    compiled = _compiled_sizes(model)
    buckets = tuple(sorted(set(batching.buckets or compiled)))
    check_compiled_for("batching.buckets", buckets, compiled)
    limit = (
        batching.max_batch_size
        or max(batching.buckets or [0])
        or file_config.max_batch_size
        or max(buckets or (DEFAULT_MAX_BATCH_SIZE, *(batching.preferred_batch_sizes or ())))
    )
    if buckets and limit > buckets[-1]:
        field = "batching.maxBatchSize" if batching.max_batch_size else "max_batch_size"
        raise Failure(
            Reason.INVALID_CONFIG,
            f"{field} is {limit}, but the model takes at most {buckets[-1]} rows at a time",
        )
    largest_needed = min((size for size in buckets if size >= limit), default=0)
    return limit, tuple(size for size in buckets if size <= largest_needed)


def _preferred_sizes(
    batching: DeclaredBatching, file_config: "ModelConfig", limit: int
) -> tuple[int, ...]:
    sizes = batching.preferred_batch_sizes
    field, allowed = "batching.preferredBatchSizes", limit
    if sizes is None:
        sizes = tuple(file_config.dynamic_batching.preferred_batch_size) if limit else ()
        # The resource may lower the file's limit, and the sizes above it then fall away.
        field, allowed = "preferred_batch_size", max(limit, file_config.max_batch_size)
    if not all(1 <= size <= allowed for size in sizes):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"{field} is {list(sizes)}, but a batch holds 1 to {allowed} rows",
        )
    return tuple(sorted({size for size in sizes if size <= limit}))
