"""Runs a model before it is ready, so that no caller pays for a first batch or finds it broken."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from npuserve_runtime.backends.base import Arrays, InferenceError, WorkerLost
from npuserve_runtime.failure import Failure
from npuserve_runtime.handler import BadRequest
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.warmup_samples import WarmupSample, smallest_row
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

# A first batch may compile or page the model in, so it gets longer than any other.
_FIRST_BATCH_FACTOR, _SHORTEST_FIRST_BATCH_TIMEOUT = 10, 30.0


def warm_up(
    name: str,
    instances: Sequence[Instance],
    signature: Signature,
    policy: BatchingPolicy,
    samples: Sequence[WarmupSample],
    hang_timeout: float | None,
) -> None:
    required = [tensor for tensor in signature.inputs if not tensor.optional] or signature.inputs
    row = samples[0].row if samples else smallest_row(required)
    # A compiled model takes any values of its shapes. Other models may fairly refuse made-up ones.
    fixed = all(-1 not in tensor.dims and tensor.datatype != "BYTES" for tensor in required)
    must_pass = bool(samples) or (fixed and bool(policy.buckets))

    for instance in {instance.backend: instance for instance in instances}.values():
        for what, batch in _batches(samples, row, signature, policy):
            try:
                _run(instance, batch, hang_timeout, f"warming up {name} with {what}")
            except (InferenceError, BadRequest) as error:
                refused = isinstance(error, BadRequest) and not samples
                if isinstance(error, WorkerLost) or (must_pass and not refused):
                    raise Failure(
                        "ModelLoadFailed",
                        f"warming up {name} with {what} failed: {error}. Check batching.buckets and"
                        " the declared tensors, or give real values in config.pbtxt's model_warmup",
                    ) from None
                _log.warning("%s is not warm: %s of zeros failed: %s", name, what, error)


def _run(instance: Instance, batch: Arrays, hang_timeout: float | None, what: str) -> None:
    if hang_timeout is None:
        instance.run(batch)
        return
    outcome = in_daemon_thread("warm-up", lambda: instance.run(batch))
    limit = max(_FIRST_BATCH_FACTOR * hang_timeout, _SHORTEST_FIRST_BATCH_TIMEOUT)
    try:
        outcome.result(limit)
    except TimeoutError:
        raise Failure(
            "DeviceHung",
            f"{what} did not finish within {limit:g} s. Check the card, or raise"
            " runtime.parameters.hang_timeout if a first batch does take that long",
        ) from None


def _batches(
    samples: Sequence[WarmupSample], row: Arrays, signature: Signature, policy: BatchingPolicy
) -> Iterator[tuple[str, Arrays]]:
    def batch(row: Arrays, rows: int) -> Arrays:
        if not signature.batched:
            return {name: array.copy() for name, array in row.items()}
        padded = min((size for size in policy.buckets if size >= rows), default=rows)
        return {name: np.repeat(array[None], padded, axis=0) for name, array in row.items()}

    for sample in samples:
        for _ in range(sample.count):
            yield f"the sample {sample.name!r}", batch(sample.row, sample.rows)
    for rows in policy.buckets or (() if samples else (1,)):
        yield f"a batch of {rows}", batch(row, rows)
