"""Reads the samples in config.pbtxt's `model_warmup`."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.lengths import as_batch, length_of
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import zeros
from npuserve_runtime.models.repository.selection import file_inside
from npuserve_runtime.models.signature import Signature, TensorSpec, shape_fits
from npuserve_runtime.models.triton_config.pbtxt import wire_datatype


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
