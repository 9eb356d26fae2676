"""Synthetic inputs, for warm-up and for the test of whether a model's rows are independent."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, Description
from npuserve_runtime.contract.config import Lengths
from npuserve_runtime.models.signature import Signature, TensorSpec

# For dimensions that vary. Convolutions need a least size, and many image models an exact one.
_SIZES = (16, 64, 224, 1, 4000)
_HANDLERS_SIZES = (16, 1)
_MAX_ELEMENTS = 1 << 22
_TEXTS = (b"a good day", b"0", b"", b"the 12 results were not bad at all", b"-1.5")

Dims = dict[str, tuple[int, ...]]
_Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]


@dataclass(frozen=True)
class _Distribution:
    floats: _Draw
    integers: _Draw


def _bits(random: np.random.Generator, dims: tuple[int, ...]) -> Array:
    """With a 1 first, so that a mask hides not everything, and a 0 last."""
    bits = np.asarray(random.integers(0, 2, dims))
    bits.flat[0], bits.flat[-1] = 1, 0
    return bits


def _up_to(peak: float) -> _Draw:
    def draw(random: np.random.Generator, dims: tuple[int, ...]) -> Array:
        values = np.asarray(random.random(dims))
        return np.asarray(values * (peak / values.max()))

    return draw


def _ones(random: np.random.Generator, dims: tuple[int, ...]) -> Array:
    return np.ones(dims)


# The first three are alike but for their scale. 0 and 1 suit masks, indices and token ids alike.
_ALIKE = (
    _Distribution(_up_to(0.45), _ones),
    _Distribution(_up_to(0.95), _bits),
    _Distribution(_up_to(1.9), _bits),
)
_PIXELS = _Distribution(_up_to(255), _ones)
_ZEROS = _Distribution(lambda r, dims: np.zeros(dims), lambda r, dims: np.zeros(dims))
# The most telling come first, since a slow model gets only those.
_FOR_MODELS = (
    *_ALIKE,
    _Distribution(lambda r, dims: r.normal(0, 100, dims), lambda r, dims: r.integers(2, 100, dims)),
    _ZEROS,
    _Distribution(_up_to(255), lambda r, dims: r.integers(2, 4, dims)),
    _Distribution(lambda r, dims: -1 - r.random(dims), lambda r, dims: r.integers(-2, 0, dims)),
)
# A handler may do anything with its input, so it gets nothing that a caller would not send.
_FOR_HANDLERS = (*_ALIKE, _PIXELS, _ZEROS)


class SyntheticInputs:
    """A row has no batch dimension. For a model without one, it is a whole request."""

    def __init__(
        self,
        signature: Signature,
        model: Description,
        lengths: Lengths | None,
        runs_user_code: bool,
    ) -> None:
        required = [tensor for tensor in signature.inputs if not tensor.optional]
        self._inputs = list(signature.inputs)
        self.tensors = required or self._inputs
        self.runs_user_code = runs_user_code
        self._known = {
            tensor.name: _known_dims(tensor, signature, model, lengths) for tensor in self._inputs
        }
        self._categories = {each.name: each.categories for each in model.inputs}

    def variants(self) -> list["SyntheticInputs"]:
        """These, and the same with the optional inputs too, if that adds any."""
        complete = copy.copy(self)
        complete.tensors = self._inputs
        return [self] if self.tensors == self._inputs else [self, complete]

    @property
    def shapes_are_known(self) -> bool:
        return all(-1 not in self._known[tensor.name] for tensor in self.tensors)

    @property
    def has_text(self) -> bool:
        return any(tensor.datatype == "BYTES" for tensor in self.tensors)

    @property
    def has_integers(self) -> bool:
        return any(tensor.dtype.kind in "biu" for tensor in self.tensors)

    def smallest(self) -> Arrays:
        """Zeros, with a size of 1 wherever one varies."""
        dims = self._dims(1)
        return {tensor.name: zeros(tensor, dims[tensor.name]) for tensor in self.tensors}

    def shapes(self) -> Iterator[Dims]:
        """Those that the model may take, the likeliest first."""
        sizes = _HANDLERS_SIZES if self.runs_user_code else _SIZES
        for size in sizes[:1] if self.shapes_are_known else sizes:
            dims = self._dims(size)
            if self.shapes_are_known or max(map(math.prod, dims.values())) <= _MAX_ELEMENTS:
                yield dims

    def rows(self, dims: Dims) -> list[Arrays]:
        """Rows that differ from each other, and are the same in every run."""
        random = np.random.default_rng(0)
        kinds = _FOR_HANDLERS if self.runs_user_code else _FOR_MODELS
        rows = [
            {t.name: _values(t, dims[t.name], kind, index, random) for t in self.tensors}
            for index, kind in enumerate(kinds)
        ]
        for index, row in enumerate(rows):
            for name, array in row.items():
                table = np.atleast_1d(array)  # A view.
                for column, values in self._categories.get(name, ()):
                    # A text that is cast to a number, or the reverse, keeps its synthetic value.
                    if isinstance(values[0], bytes) == array.dtype.hasobject:
                        table[..., column : column + 1] = values[index % len(values)]
        return rows

    def _dims(self, size: int) -> Dims:
        return {
            tensor.name: tuple(size if each == -1 else each for each in self._known[tensor.name])
            for tensor in self.tensors
        }


def zeros(tensor: TensorSpec, dims: tuple[int, ...]) -> Array:
    return np.full(dims, b"" if tensor.datatype == "BYTES" else 0, dtype=tensor.dtype)


def _known_dims(
    tensor: TensorSpec, signature: Signature, model: Description, lengths: Lengths | None
) -> tuple[int, ...]:
    """With the sizes filled in that the compiled files or the dimensions' names give away."""
    shape = list(signature.shape(tensor))
    known: dict[int, int] = {}
    own = next((each for each in model.inputs if each.name == tensor.name), None)
    if own and tensor.reshape is None:
        known |= {axis: 3 for axis, name in enumerate(own.dim_names) if "channel" in name.lower()}
        known |= {axis: size for axis, size in enumerate(own.shape or ()) if size != -1}
    if model.buckets:
        known[0] = min(model.buckets)
    if lengths:
        known |= {e.axis: lengths.buckets[0] for e in lengths.inputs if e.name == tensor.name}
    elif model.lengths and tensor.name in model.length_axes:
        known[model.length_axes[tensor.name]] = min(model.lengths)
    filled = [known.get(axis, -1) if size == -1 else size for axis, size in enumerate(shape)]
    return tuple(filled[signature.batched :])


def _values(
    tensor: TensorSpec,
    dims: tuple[int, ...],
    kind: _Distribution,
    index: int,
    random: np.random.Generator,
) -> Array:
    if tensor.datatype == "BYTES":
        texts = tuple(label.encode() for label in tensor.labels) or _TEXTS
        return np.full(dims, texts[index % len(texts)], dtype=object)
    is_whole = tensor.dtype.kind in "biu" and not (tensor.datatype == "UINT8" and kind is _PIXELS)
    values = (kind.integers if is_whole else kind.floats)(random, dims)
    return np.asarray(values).astype(tensor.dtype)
