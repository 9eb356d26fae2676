"""The tensors that the user declared, and the signature that they make with the model's own."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.backends.datatypes import DTYPES
from npuserve_runtime.contract.config import DeclaredTensor, Lengths, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.policy import asks_for_rows
from npuserve_runtime.models.selection import file_inside
from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.models.triton_config.pbtxt import (
    read_labels,
    wire_datatype,
    writes_zero_batch_size,
)


@dataclass(frozen=True)
class Declared:
    """Empty fields, and a `batched` of None, leave the matter to the model."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    batched: bool | None
    buckets: tuple[int, ...]
    lengths: Lengths | None = None

    def for_backend(self) -> Description:
        def as_the_model_has_it(tensor: TensorSpec) -> ModelTensor:
            shape = (-1, *tensor.model_dims) if self.batched else tensor.model_dims
            return ModelTensor(tensor.name, tensor.datatype, shape, tensor.optional)

        lengths = self.lengths or Lengths(())
        return Description(
            tuple(map(as_the_model_has_it, self.inputs)),
            tuple(map(as_the_model_has_it, self.outputs)),
            self.buckets,
            lengths=lengths.buckets,
            length_axes={each.name: each.axis for each in lengths.inputs},
        )


def read_declared(
    config: ServingConfig,
    file_config: ModelConfig,
    directory: Path,
    config_path: Path | None = None,
) -> Declared:
    if file_config.max_batch_size < 0:
        raise Failure(Reason.INVALID_CONFIG, "max_batch_size in config.pbtxt must not be negative")
    inputs = tuple(_from_file(tensor, directory) for tensor in file_config.input)
    outputs = tuple(_from_file(tensor, directory) for tensor in file_config.output)
    labels = {tensor.name: tensor.labels for tensor in outputs}
    batching = config.batching
    batched = _is_batched(config, file_config, config_path)
    if batched and not file_config.max_batch_size:
        inputs = () if config.inputs else tuple(map(_without_rows, inputs))
        outputs = () if config.outputs else tuple(map(_without_rows, outputs))
    elif file_config.max_batch_size and not batched:
        inputs, outputs = tuple(map(_with_rows, inputs)), tuple(map(_with_rows, outputs))

    def from_resource(tensor: DeclaredTensor, labels: tuple[str, ...]) -> TensorSpec:
        spec = TensorSpec(tensor.name, tensor.datatype, tensor.dims, tensor.reshape, labels=labels)
        return spec if batched else _with_rows(spec)

    declared = Declared(
        inputs=tuple(from_resource(tensor, ()) for tensor in config.inputs) or inputs,
        outputs=tuple(from_resource(t, labels.get(t.name, ())) for t in config.outputs) or outputs,
        batched=batched,
        buckets=tuple(sorted(set(batching.buckets or ()))),
        lengths=batching.lengths,
    )
    _check(declared.inputs, "input")
    _check(declared.outputs, "output")
    return declared


def _is_batched(
    config: ServingConfig, file_config: ModelConfig, config_path: Path | None
) -> bool | None:
    batching = config.batching
    if batching.enabled is not None:
        return batching.enabled
    gives_sizes = batching.buckets or (batching.max_batch_size or 1) > 1
    if config.inputs or config.outputs or gives_sizes or file_config.max_batch_size:
        return True
    if not says_unbatched(file_config, config_path):
        return True if asks_for_rows(batching) else None
    has_tensors = file_config.input or file_config.output
    if asks_for_rows(batching) and (has_tensors or batching.lengths):
        raise Failure(
            Reason.INVALID_CONFIG,
            "config.pbtxt has max_batch_size 0, so no request is padded or waits for another."
            " Remove batching.maxDelay, preferredBatchSizes and lengths, or set"
            " batching.maxBatchSize if the first dimension of every tensor does count rows",
        )
    return False


def says_unbatched(file_config: ModelConfig, config_path: Path | None) -> bool:
    """A config that lists tensors says so by leaving `max_batch_size` out, too."""
    if file_config.max_batch_size:
        return False
    if file_config.input or file_config.output:
        return True
    return config_path is not None and writes_zero_batch_size(config_path)


def _from_file(tensor: Any, directory: Path) -> TensorSpec:
    if not (tensor.name and tensor.data_type in DataType.values()[1:] and tensor.dims):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"the tensor {tensor.name!r} in config.pbtxt needs a name, a data_type and dims",
        )
    label_file = getattr(tensor, "label_filename", "")
    labels = read_labels(file_inside(directory, label_file, "the label file")) if label_file else ()
    return TensorSpec(
        name=tensor.name,
        datatype=wire_datatype(tensor.data_type),
        dims=tuple(tensor.dims),
        reshape=tuple(tensor.reshape.shape) if tensor.HasField("reshape") else None,
        optional=getattr(tensor, "optional", False),
        labels=labels,
    )


def _with_rows(tensor: TensorSpec) -> TensorSpec:
    """The whole shape, so that clients send the same requests when batching is turned off."""
    reshape = None if tensor.reshape is None else (-1, *tensor.reshape)
    return replace(tensor, dims=(-1, *tensor.dims), reshape=reshape)


def _without_rows(tensor: TensorSpec) -> TensorSpec:
    """`max_batch_size: 0` lists whole shapes, whose first dimension the resource now batches."""
    if tensor.reshape is not None:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"the resource asks for batches, but config.pbtxt has max_batch_size 0 and reshapes"
            f" {tensor.name!r}. Give the file a max_batch_size, and dims without the rows",
        )
    return replace(tensor, dims=tensor.dims[1:])


def _check(tensors: tuple[TensorSpec, ...], role: str) -> None:
    counts = Counter(tensor.name for tensor in tensors)
    for tensor in tensors:
        if problem := "is declared twice" if counts[tensor.name] > 1 else _problem(tensor):
            raise Failure(Reason.INVALID_CONFIG, f"the {role} {tensor.name!r} {problem}")


def _problem(tensor: TensorSpec) -> str | None:
    dims, model_dims = tensor.dims, tensor.model_dims
    if tensor.datatype not in DTYPES:
        return f"has the datatype {tensor.datatype}; choose from {', '.join(DTYPES)}"
    if any(size == 0 or size < -1 for size in dims + model_dims):
        return "has a dimension that is neither positive nor -1"
    if _fixed_runs(dims) != _fixed_runs(model_dims):
        return f"has dims {list(dims)}, which cannot be reshaped to {list(model_dims)}"
    return None


def _fixed_runs(dims: tuple[int, ...]) -> list[int]:
    """The element counts between the variable dimensions, which a reshape must keep."""
    cuts = [-1, *(index for index, size in enumerate(dims) if size == -1), len(dims)]
    return [math.prod(dims[start + 1 : end]) for start, end in itertools.pairwise(cuts)]


def resolve_signature(declared: Declared, model: Description) -> Signature:
    batched = _looks_batched(model) if declared.batched is None else declared.batched
    inputs = _labelled(declared.inputs, model.inputs)
    outputs = _labelled(declared.outputs, model.outputs)
    signature = Signature(
        inputs=inputs or tuple(_from_model(t, batched, True) for t in model.inputs),
        outputs=outputs or tuple(_from_model(t, batched, False) for t in model.outputs),
        batched=batched,
    )
    if not signature.inputs or not signature.outputs:
        raise Failure(
            Reason.INVALID_CONFIG,
            "the model does not describe its tensors. Declare them in spec.inputs and"
            " spec.outputs, in a config.pbtxt, or in a handler's inputs and outputs",
        )
    _cross_check(declared.inputs, model.inputs, "input", batched)
    _cross_check(declared.outputs, model.outputs, "output", batched)
    names = {tensor.name for tensor in signature.inputs}
    for tensor in model.inputs:
        if tensor.name not in names and not tensor.optional:
            raise Failure(
                Reason.INVALID_CONFIG, f"the model's input {tensor.name!r} is not declared"
            )
    return signature


def _labelled(
    declared: tuple[TensorSpec, ...], actual: tuple[ModelTensor, ...]
) -> tuple[TensorSpec, ...]:
    labels = {tensor.name: tensor.labels for tensor in actual}
    return tuple(replace(t, labels=t.labels or labels.get(t.name, ())) for t in declared)


def _looks_batched(model: Description) -> bool:
    shapes = [tensor.shape for tensor in model.inputs + model.outputs]
    leading = {shape[0] if shape else None for shape in shapes}
    if len(leading) != 1 or None in leading:
        return False
    # A fixed vector in and out is far more often one sample than a batch of scalars.
    return leading <= {-1, 1} or any(len(shape or ()) > 1 for shape in shapes)


def _from_model(tensor: ModelTensor, batched: bool, is_input: bool) -> TensorSpec:
    if batched and is_input and not tensor.shape:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"batching is configured, but the model's input {tensor.name!r} has no batch dimension",
        )
    shape = tensor.shape or ()
    dims = shape[1:] if batched else shape
    return TensorSpec(
        tensor.name,
        tensor.datatype,
        dims,
        optional=tensor.optional,
        labels=tensor.labels,
        dims_enforced=is_input or tensor.declared,
    )


def _cross_check(
    declared: tuple[TensorSpec, ...], actual: tuple[ModelTensor, ...], role: str, batched: bool
) -> None:
    by_name = {tensor.name: tensor for tensor in actual}
    for tensor in declared if actual else ():
        own = by_name.get(tensor.name)
        if own is None:
            problem = f"is not in the model, whose {role}s are {', '.join(by_name)}"
        elif own.datatype != tensor.datatype:
            problem = f"is {tensor.datatype}, but {own.datatype} in the model"
        elif tensor.optional and not (own.optional or own.declared):
            problem = "is optional, but the model needs it"
        elif own.shape is not None and not _agrees(tensor.model_dims, own.shape[batched:]):
            rows = " after the batch dimension" if batched else ""
            problem = (
                f"has the shape {list(tensor.model_dims)}{rows},"
                f" but its whole shape in the model is {list(own.shape)}"
            )
        else:
            continue
        raise Failure(Reason.INVALID_CONFIG, f"the declared {role} {tensor.name!r} {problem}")


def _agrees(dims: tuple[int, ...], own: tuple[int, ...]) -> bool:
    return len(dims) == len(own) and all(
        a == b or -1 in (a, b) for a, b in zip(dims, own, strict=True)
    )
