"""A compiled encoder's tensors: how one text's tokens become a row that it takes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.findings import remembered
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.warmup import run_first_batch
from npuserve_runtime.sdk.handler import BadRequest

_IDS, _MASK, _TYPES, _POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"
# The second names are those of BERT's own code, which vendors' samples keep.
_ROLES = {_IDS: _IDS, _MASK: _MASK, _TYPES: _TYPES, _POSITIONS: _POSITIONS}
_ROLES |= {"input_mask": _MASK, "segment_ids": _TYPES}

# By output, the shape of one row.
Shapes = Mapping[str, tuple[int, ...]]


class Tokens(NamedTuple):
    ids: Array
    type_ids: Array


class Encoder:
    def __init__(self, model: LoadedModel, first_position: int) -> None:
        self._model, self._first_position = model, first_position
        signature = model.signature
        self._inputs = [t for t in signature.inputs if t.name in _ROLES or not t.optional]
        shapes = {tensor.name: list(signature.shape(tensor)) for tensor in self._inputs}
        roles = {_ROLES.get(name) for name in shapes}
        ranks = set(map(len, shapes.values()))
        if None in roles or not {_IDS, _MASK} <= roles or ranks != {2}:
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"runtime.task needs an encoder that takes {_IDS} and {_MASK}, and may take"
                f" {_TYPES} and {_POSITIONS}, each as [rows, tokens]. This one takes {shapes}",
            )
        rows, length = shapes[_IDS]
        # Above 1 only where batching is turned off for a model of fixed shapes.
        self._rows = max(rows, 1)
        self._lengths = model.policy.lengths
        self._fixed_length = max(length, 0)
        self.max_tokens = self._lengths.buckets[-1] if self._lengths else self._fixed_length or None

    def padded_length(self, length: int, limit: int) -> int:
        if self._lengths:
            return self._lengths.bucket_for(length)
        if self._fixed_length or not self._model.policy.merge_requests:
            return self._fixed_length or length
        # Only rows of one length share a batch. Four lengths to each doubling waste a tenth.
        step = max(4, 1 << max(0, length.bit_length() - 3))
        return min(limit, -(-length // step) * step)

    def row(self, tokens: Tokens, length: int, pad_id: int, pads_left: bool) -> Arrays:
        count = len(tokens.ids)
        place = slice(length - count, None) if pads_left else slice(count)
        inputs = {}
        for tensor in self._inputs:
            role = _ROLES[tensor.name]
            array = np.full((self._rows, length), pad_id if role == _IDS else 0, tensor.dtype)
            if role == _POSITIONS:
                array[:, place] = np.arange(count) + self._first_position
            else:
                array[:, place] = 1 if role == _MASK else tokens[role == _TYPES]
            inputs[tensor.name] = array
        return inputs

    def output_shapes(self, row: Arrays) -> Shapes:
        """From a real batch, since exporters often leave them open or state them wrongly."""
        model = self._model

        def measure() -> Shapes:
            rows = model.policy.padded_size(1)
            batch = {name: array.repeat(rows, axis=0) for name, array in row.items()}
            try:
                outputs = run_first_batch(model.name, model.instances[0], model.hang_timeout, batch)
            except (BadRequest, InferenceError) as error:
                raise Failure(
                    Reason.MODEL_LOAD_FAILED, f"the encoder fails on a short text: {error}"
                ) from None
            return {name: array.shape[1:] for name, array in outputs.items() if array.ndim}

        return remembered("encoder's outputs", measure)
