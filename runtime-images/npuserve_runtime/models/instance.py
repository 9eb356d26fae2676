"""A backend as the batcher sees it: the client's shapes in, checked arrays out."""

from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, Backend, InferenceError
from npuserve_runtime.backends.errors import for_caller
from npuserve_runtime.contract.config import Lengths
from npuserve_runtime.models.conversion import by_name, reshape, to_array
from npuserve_runtime.models.lengths import length_of
from npuserve_runtime.models.signature import Signature, TensorSpec, shape_fits

_SOURCE = "the model"


class WrongOutput(InferenceError):
    """The model ran, and its answer is not what the signature says."""


class WrongRows(WrongOutput):
    """The first dimension of an output does not count the batch's rows."""


class Instance:
    def __init__(
        self, backend: Backend, signature: Signature, lengths: Lengths | None = None
    ) -> None:
        self.backend = backend
        self._adapter = SignatureAdapter(signature, lengths)

    def run(self, inputs: Arrays) -> Arrays:
        """Runs one padded batch. Raises only `BadRequest` and `InferenceError`."""
        backend, adapter = self.backend, self._adapter
        try:
            result = backend.run(adapter.to_model(inputs))
        except Exception as error:
            raise for_caller(error, _SOURCE) from None
        # Replies are encoded while the next batch runs.
        return adapter.to_client(result, inputs, copy=not backend.fresh_outputs)


class SignatureAdapter:
    """Between the tensors that a client sees and those that a model takes and returns."""

    def __init__(self, signature: Signature, lengths: Lengths | None = None) -> None:
        self._signature = signature
        self._lengths = lengths
        self._reshaped = [tensor for tensor in signature.inputs if tensor.reshape is not None]

    def to_model(self, inputs: Arrays) -> Arrays:
        if not self._reshaped:
            return inputs
        return inputs | {
            tensor.name: reshape(inputs[tensor.name], tensor.dims, tensor.model_dims)
            for tensor in self._reshaped
            if tensor.name in inputs
        }

    def to_client(self, result: Any, inputs: Arrays, *, copy: bool) -> Arrays:
        """Checks what the model returned for `inputs`. Raises only `InferenceError`."""
        try:
            rows = len(next(iter(inputs.values()))) if self._signature.batched and inputs else None
            arrays = self._as_declared(result, rows) or self._checked_outputs(result, rows)
            if self._lengths:
                _check_lengths(arrays, self._lengths, length_of(inputs, self._lengths))
        except Exception as error:
            raise for_caller(error, _SOURCE) from None
        return {name: array.copy() for name, array in arrays.items()} if copy else arrays

    def _as_declared(self, result: Any, rows: int | None) -> Arrays | None:
        """The usual case, quickly: arrays by name, with nothing to convert."""
        if type(result) is not dict:
            return None
        arrays: dict[str, Any] = {}
        for tensor in self._signature.outputs:
            array = arrays[tensor.name] = result.get(tensor.name)
            if (
                type(array) is not np.ndarray
                or array.shape != (tensor.dims if rows is None else (rows, *tensor.dims))
                or array.dtype != tensor.dtype
                or tensor.datatype == "BYTES"
                or tensor.reshape is not None
            ):
                return None
        return arrays

    def _checked_outputs(self, result: Any, rows: int | None) -> Arrays:
        tensors = self._signature.outputs
        try:
            outputs = by_name(result, tensors, _SOURCE)
            values = {tensor.name: _array(outputs.get(tensor.name), tensor) for tensor in tensors}
        except InferenceError as error:
            raise WrongOutput(*error.args) from None
        return {tensor.name: _checked(values[tensor.name], tensor, rows) for tensor in tensors}


def _array(value: Any, tensor: TensorSpec) -> Array:
    if value is None:
        raise InferenceError(f"the model returned no output {tensor.name!r}")
    return to_array(value, tensor, _SOURCE)


def _checked(array: Array, tensor: TensorSpec, rows: int | None) -> Array:
    dims = array.shape
    if rows is not None:
        if not dims or dims[0] != rows:
            raise WrongRows(
                f"the model returned {dims[0] if dims else 0} rows of {tensor.name!r}"
                f" for a batch of {rows} rows"
            )
        dims = dims[1:]
    if not tensor.dims_enforced:
        return array
    if shape_fits(dims, tensor.model_dims):
        return array if tensor.reshape is None else reshape(array, tensor.reshape, tensor.dims)
    if tensor.dims in ((1,), (-1, 1)) and len(dims) == len(tensor.dims) - 1:
        return array[..., None]  # One number or text a row, which Triton declares as [1].
    raise WrongOutput(
        f"the model returned {tensor.name!r} with the dims {list(dims)},"
        f" but {list(tensor.model_dims)} are declared"
    )


def _check_lengths(outputs: Arrays, lengths: Lengths, length: int) -> None:
    """An output with a length of its own, such as one frame for 320 samples, cannot be trimmed."""
    for each in lengths.outputs if length else ():
        if (shape := outputs[each.name].shape)[each.axis : each.axis + 1] != (length,):
            raise WrongOutput(
                f"the model returned {each.name!r} with the shape {list(shape)}, whose axis"
                f" {each.axis} is not the length {length}. Check batching.lengths.outputs"
            )
