"""The batching policy in force."""

from dataclasses import dataclass

from npuserve_runtime.contract.config import Lengths

# For a model that takes any number of rows, when nothing sets a limit.
DEFAULT_MAX_BATCH_SIZE = 32
# The limit on bytes does not bound rows that are tiny or empty.
MAX_REQUEST_ROWS = 1_000_000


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


def row_count_refusal(rows: int, limit: int) -> str:
    advice = (
        ". Send fewer, or raise batching.maxBatchSize" if limit < rows <= MAX_REQUEST_ROWS else ""
    )
    return f"a request must have from 1 to {limit} rows{advice}"
