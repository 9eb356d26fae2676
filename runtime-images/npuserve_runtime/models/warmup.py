"""Runs a model before it is ready, on config.pbtxt's `model_warmup` samples or synthetic input."""

import contextlib
import itertools
import logging
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Array, Arrays, ErrorCause, InferenceError, WorkerLost
from npuserve_runtime.backends.errors import expecting_errors
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.instance import Instance, WrongOutput
from npuserve_runtime.models.lengths import as_batch, at_compiled_length, length_of
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.selection import file_inside
from npuserve_runtime.models.signature import Signature, TensorSpec, shape_fits
from npuserve_runtime.models.synthetic_inputs import SyntheticInputs, zeros
from npuserve_runtime.models.triton_config.pbtxt import wire_datatype
from npuserve_runtime.sdk.handler import BadRequest
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

# A first batch may compile or page the model in, so it gets longer than any other.
_FIRST_BATCH_FACTOR, _SHORTEST_FIRST_BATCH_TIMEOUT = 10, 30.0
# The model may need a size that was not tried. SDKs say so only in an error's text.
_ABOUT_SHAPES = re.compile("shape|dimension|size|rank|broadcast|length|channel", re.IGNORECASE)


@dataclass(frozen=True)
class WarmupSample:
    """One entry of `model_warmup`. `row` has no batch dimension."""

    name: str
    row: Arrays
    rows: int = 1
    count: int = 1


def read_samples(
    config: ModelConfig, directory: Path, signature: Signature, policy: BatchingPolicy
) -> tuple[WarmupSample, ...]:
    return tuple(_read_sample(entry, directory, signature, policy) for entry in config.model_warmup)


def _read_sample(
    entry: Any, directory: Path, signature: Signature, policy: BatchingPolicy
) -> WarmupSample:
    tensors = {tensor.name: tensor for tensor in signature.inputs}
    required = {tensor.name for tensor in signature.inputs if not tensor.optional}
    try:
        if not required <= set(entry.inputs) <= set(tensors):
            raise ValueError(f"it gives {sorted(entry.inputs)}, but the inputs are {list(tensors)}")
        row = {
            name: _read_input(entry.inputs[name], tensors[name], directory) for name in entry.inputs
        }
        if (lengths := policy.lengths) and length_of(as_batch(row), lengths) > lengths.buckets[-1]:
            raise ValueError("it is longer than the largest of batching.lengths.buckets")
    except (ValueError, struct.error) as error:
        raise Failure(
            Reason.INVALID_CONFIG, f"model_warmup {entry.name!r} is wrong: {error}"
        ) from None
    # The resource may have lowered the limit that the sample was written for.
    rows = max(1, min(entry.batch_size, policy.max_batch_size))
    return WarmupSample(entry.name, row, rows, entry.count or 1)


def _read_input(given: Any, tensor: TensorSpec, directory: Path) -> Array:
    dims = tuple(given.dims)
    if len(dims) == len(tensor.dims) - 1 and tensor.dims[0] == -1:
        dims = (1, *dims)  # Written for batches, which are now turned off.
    datatype = wire_datatype(given.data_type)
    if datatype != tensor.datatype or -1 in dims or not shape_fits(dims, tensor.dims):
        raise ValueError(
            f"{tensor.name!r} is {datatype} {list(dims)} there,"
            f" but {tensor.datatype} {list(tensor.dims)} in the model"
        )
    if given.input_data_file:
        file = file_inside(directory, f"warmup/{given.input_data_file}", "the warm-up file")
        return _decode(file.read_bytes(), tensor, dims)
    if given.random_data and tensor.datatype != "BYTES":
        # Small values, so that an input of token ids or indices stays in range.
        return (np.random.default_rng(0).random(dims) * 2).astype(tensor.dtype)
    if given.WhichOneof("input_data_type") is None:
        raise ValueError(f"{tensor.name!r} needs zero_data, random_data or input_data_file")
    return zeros(tensor, dims)


def _decode(data: bytes, tensor: TensorSpec, dims: tuple[int, ...]) -> Array:
    count = math.prod(dims)
    if tensor.datatype != "BYTES":
        if len(data) != (needed := count * tensor.dtype.itemsize):
            raise ValueError(f"the file for {tensor.name!r} has {len(data)} bytes, not {needed}")
        return np.frombuffer(data, tensor.dtype).reshape(dims)
    items, end = np.empty(count, dtype=object), 0
    for index in range(count):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        items[index] = data[start:end]
    if end != len(data):
        raise ValueError(f"the file for {tensor.name!r} does not hold {count} strings")
    return items.reshape(dims)


def warm_up(
    name: str,
    instances: Sequence[Instance],
    synthetic: SyntheticInputs,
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

    row = samples[0].row if samples else synthetic.smallest()
    answered = bool(samples)
    for instance in {instance.backend: instance for instance in instances}.values():
        for sample in (each for each in samples for _ in range(each.count)):
            if error := error_of(instance, sample.row, sample.rows, 0):
                raise _failure(name, f"the sample {sample.name!r}", error)
        for rows, length in _shapes(policy, bool(samples)):
            # A model may fairly refuse zeros, or a size of 1.
            errors: list[Exception] = []
            others = () if answered else map(synthetic.rows, synthetic.shapes())
            for candidate in itertools.chain([row], itertools.chain.from_iterable(others)):
                if not (error := error_of(instance, candidate, rows, length, bool(errors))):
                    row, answered = candidate, True
                    break
                errors.append(error)
            else:
                what = _in_words(rows, length)
                if samples or _every_request_fails(errors, synthetic, policy):
                    raise _failure(name, what, errors[0])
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


def _every_request_fails(
    errors: list[Exception], synthetic: SyntheticInputs, policy: BatchingPolicy
) -> bool:
    """`errors` are those of all the rows that were tried in one batch size."""
    refusals = [isinstance(error, BadRequest) for error in errors]
    # A compiled model takes any values of its shapes.
    if policy.buckets and synthetic.shapes_are_known and not (synthetic.has_text or any(refusals)):
        return True
    if len(errors) < 2 or (synthetic.runs_user_code and any(refusals)):
        return False
    if all(isinstance(e, WrongOutput) or _cause(e) is ErrorCause.BROKEN_CODE for e in errors):
        return True
    # Text may have to be a photograph or a number, and an encoder does not say what it refused.
    if synthetic.has_text or len(set(map(str, errors))) > 1 or "category" in str(errors[0]):
        return False
    if not synthetic.runs_user_code:
        return synthetic.shapes_are_known or not _ABOUT_SHAPES.search(str(errors[0]))
    # A handler may need one size of many, and ids that exist.
    is_bug = _cause(errors[0]) is ErrorCause.LIKELY_BUG
    return synthetic.shapes_are_known and (is_bug or not synthetic.has_integers)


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
