"""Runs a model before it is ready, so that no caller pays for a first batch or finds it broken."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np

from npuserve_runtime.backends.base import Arrays, ErrorCause, InferenceError, WorkerLost
from npuserve_runtime.backends.errors import expecting_errors
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.instance import Instance, WrongOutput
from npuserve_runtime.models.lengths import at_compiled_length
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import Probes
from npuserve_runtime.models.triton_config.warmup_samples import WarmupSample
from npuserve_runtime.sdk.handler import BadRequest
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

# A first batch may compile or page the model in, so it gets longer than any other.
_FIRST_BATCH_FACTOR, _SHORTEST_FIRST_BATCH_TIMEOUT = 10, 30.0
# The model may need a size that was not tried. SDKs say so only in an error's text.
_ABOUT_SHAPES = re.compile("shape|dimension|size|rank|broadcast|length|channel", re.IGNORECASE)


def warm_up(
    name: str,
    instances: Sequence[Instance],
    probes: Probes,
    policy: BatchingPolicy,
    samples: Sequence[WarmupSample],
    hang_timeout: float | None,
) -> None:
    def error_of(
        instance: Instance, row: Arrays, rows: int, length: int, quiet: bool = False
    ) -> Exception | None:
        try:
            run_first_batch(name, instance, hang_timeout, _batch(row, rows, length, policy), quiet)
        except WorkerLost as error:
            raise _failure(name, _in_words(rows, length), error) from None
        except (InferenceError, BadRequest) as error:
            return error
        return None

    row = samples[0].row if samples else probes.smallest()
    answered = bool(samples)
    for instance in {instance.backend: instance for instance in instances}.values():
        for sample in (each for each in samples for _ in range(each.count)):
            if error := error_of(instance, sample.row, sample.rows, 0):
                raise _failure(name, f"the sample {sample.name!r}", error)
        for rows, length in _shapes(policy, bool(samples)):
            # A model may fairly refuse zeros, or a size of 1.
            errors: list[Exception] = []
            others = () if answered else (r for dims in probes.shapes() for r in probes.rows(dims))
            for candidate in itertools.chain([row], others):
                if not (error := error_of(instance, candidate, rows, length, bool(errors))):
                    row, answered = candidate, True
                    break
                errors.append(error)
            else:
                if samples or _every_request_fails(errors, probes, policy):
                    raise _failure(name, _in_words(rows, length), errors[0])
                what = _in_words(rows, length)
                _log.warning("%s is not warm: %s of made-up rows failed: %s", name, what, errors[0])


def run_first_batch(
    name: str, instance: Instance, hang_timeout: float | None, batch: Arrays, quiet: bool = True
) -> Arrays:
    """Like `instance.run`, before there is a watchdog."""

    def run() -> Arrays:
        with expecting_errors() if quiet else contextlib.nullcontext():
            return instance.run(batch)

    if hang_timeout is None:
        return run()
    outcome = in_daemon_thread("warm-up", run)
    limit = max(_FIRST_BATCH_FACTOR * hang_timeout, _SHORTEST_FIRST_BATCH_TIMEOUT)
    try:
        return outcome.result(limit)
    except TimeoutError:
        raise Failure(
            Reason.DEVICE_HUNG,
            f"warming up {name} did not finish within {limit:g} s. Check the card, or raise"
            " runtime.parameters.hang_timeout if a first batch does take that long",
        ) from None


def _every_request_fails(errors: list[Exception], probes: Probes, policy: BatchingPolicy) -> bool:
    """`errors` are those of all the rows that were tried in one batch size."""
    refusals = [isinstance(error, BadRequest) for error in errors]
    # A compiled model takes any values of its shapes.
    if policy.buckets and probes.shapes_are_known and not (probes.has_text or any(refusals)):
        return True
    if len(errors) < 2 or (probes.runs_user_code and any(refusals)):
        return False
    if all(isinstance(e, WrongOutput) or _cause(e) is ErrorCause.BROKEN_CODE for e in errors):
        return True
    # Text may have to be a photograph or a number, and an encoder does not say what it refused.
    if probes.has_text or len(set(map(str, errors))) > 1 or "category" in str(errors[0]):
        return False
    if not probes.runs_user_code:
        return probes.shapes_are_known or not _ABOUT_SHAPES.search(str(errors[0]))
    # A handler may need one size of many, and ids that exist.
    is_bug = _cause(errors[0]) is ErrorCause.LIKELY_BUG
    return probes.shapes_are_known and (is_bug or not probes.has_integers)


def _cause(error: Exception) -> ErrorCause:
    return error.cause if isinstance(error, InferenceError) else ErrorCause.UNKNOWN


def _shapes(policy: BatchingPolicy, has_samples: bool) -> Iterator[tuple[int, int]]:
    """The rows and the length of each batch. A length of 0 is the row's own."""
    for rows in policy.buckets or (() if has_samples and not policy.lengths else (1,)):
        for length in policy.lengths.buckets if policy.lengths else (0,):
            yield rows, length


def _batch(row: Arrays, rows: int, length: int, policy: BatchingPolicy) -> Arrays:
    if not policy.max_batch_size:
        return {name: array.copy() for name, array in row.items()}
    padded = policy.padded_size(rows)
    row = at_compiled_length(row, policy.lengths, length)
    return {name: np.repeat(array[None], padded, axis=0) for name, array in row.items()}


def _in_words(rows: int, length: int) -> str:
    return f"a batch of {rows}" + (f" at the length {length}" if length else "")


def _failure(name: str, what: str, error: Exception) -> Failure:
    return Failure(
        Reason.MODEL_LOAD_FAILED,
        f"warming up {name} with {what} failed: {error}. Check batching.buckets and the declared"
        " tensors. If only made-up values fail, give real ones in config.pbtxt's model_warmup",
    )
