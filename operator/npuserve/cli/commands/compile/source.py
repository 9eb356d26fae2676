"""The source model: the shapes to fix it to, and whether a binary gives its answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npuserve.cli.local.model import explaining_refusals
from npuserve.cli.local.samples import read_inputs
from npuserve_runtime.backends.base import Array, Arrays, Description, ModelTensor
from npuserve_runtime.backends.shapes import Size, fixed_shapes
from npuserve_runtime.contract.config import LengthAxis, Lengths
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.lengths import as_batch, at_compiled_length
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.rows.comparison import DEFAULT_TOLERANCE, Difference, compare, mixed

Shapes = Mapping[str, tuple[int, ...]]
# An emulator takes seconds for a row.
_SYNTHETIC_ROWS = 2

# Fractions of an output's largest value. Rounding to 16 bits stays below them, and a wrong graph
# is far above. Rounding shows more on random input, which is unlike the training data.
_FRACTION, _FRACTION_ON_RANDOM = 0.02, 0.1


@dataclass(frozen=True)
class SourceModel:
    model: LoadedModel
    # The user's. Without any, random ones are made for each shape.
    samples: Sequence[Arrays]
    # By input, the axis that `--lengths` fixes.
    length_axes: Mapping[str, int]
    shapes: Mapping[Size, Shapes]

    def batches(self, size: Size) -> Iterator[Arrays]:
        """Inputs of that size's shapes, which between them hold every sample."""
        signature, shapes = self.model.signature, self.shapes[size]
        rows = size.rows if signature.batched else 1
        samples = self.samples
        if not samples:
            specs = (
                replace(spec, dims=shapes[spec.name][signature.batched :])
                for spec in signature.inputs
            )
            synthetic = read_inputs(None, replace(signature, inputs=tuple(specs)))
            samples = synthetic[: max(rows, _SYNTHETIC_ROWS)]
        for first in range(0, len(samples), rows):
            chosen = (samples[(first + row) % len(samples)] for row in range(rows))
            fitted = [self._at_length(sample, size.length) for sample in chosen]
            yield mixed(fitted, tuple(range(rows))) if rows > 1 else fitted[0]

    def padding_in(self, batch: Arrays) -> Array:
        """By row and position, whether every input with a length is 0 from there to the end."""
        used = [
            np.moveaxis(batch[name] != 0, axis, 1).any(axis=tuple(range(2, batch[name].ndim)))
            for name, axis in self.length_axes.items()
        ]
        if not used:
            return np.zeros(0, bool)
        padding: Array = ~np.logical_or.accumulate(np.any(used, axis=0)[:, ::-1], axis=1)[:, ::-1]
        # A sample of nothing but zeros is still a sample.
        padding[padding[:, 0]] = False
        return padding

    def _at_length(self, sample: Arrays, length: int) -> Arrays:
        """Cut, or padded with zeros. The source gets the same input, so either will do."""
        if not length:
            return sample
        axes = tuple(map(LengthAxis, self.length_axes, self.length_axes.values()))
        row = {name: array[0, ...] for name, array in sample.items()}
        return as_batch(at_compiled_length(row, Lengths((length,), axes), length))


def plan_shapes(
    model: LoadedModel, buckets: Sequence[int], lengths: Sequence[int], inputs_file: Path | None
) -> SourceModel:
    signature = model.signature
    buckets = _buckets(model, buckets)
    samples = read_inputs(inputs_file, signature) if inputs_file else []
    shapes = {spec.name: list(signature.shape(spec)) for spec in signature.inputs}
    axes = _length_axes(shapes) if lengths else {}
    for name, shape in shapes.items():
        for axis in range(1, len(shape)):
            if shape[axis] == -1 and axes.get(name) != axis:
                is_length = shape[1:].count(-1) == 1
                shape[axis] = _size_in_samples(name, axis, samples, is_length)
    # The batcher cuts and joins rows, but a model without them takes a sample as it is.
    for name, shape in shapes.items():
        if not signature.batched and shape[:1] == [-1]:
            shape[0] = _size_in_samples(name, 0, samples) if samples else 1
        if lengths and not signature.batched and shape[:1] != [1]:
            raise CommandError(
                "the source cannot be batched, so --lengths needs a first dimension of 1, but"
                f" {name!r} has the shape {shape}. Leave out --lengths, and give --inputs with"
                " samples of the one shape that you will send"
            )
    inputs = [ModelTensor(t.name, t.datatype, tuple(shapes[t.name])) for t in signature.inputs]
    sizes = Description(
        buckets=tuple(buckets) if signature.batched else (),
        lengths=tuple(lengths),
        length_axes=axes,
    )
    # The file of a model that is not batched is named for one row.
    fixed = {Size(s.rows or 1, s.length): each for s, each in fixed_shapes(inputs, sizes).items()}
    return SourceModel(model, samples, axes, fixed)


def _buckets(model: LoadedModel, asked: Sequence[int]) -> Sequence[int]:
    if not model.signature.batched and max(asked, default=1) > 1:
        why = model.notes.get("batching", "its tensors do not share a first dimension of rows")
        raise CommandError(
            "--buckets above 1 would put several callers in one batch, but the source cannot be"
            f" batched: {why}. Compile it with --buckets 1"
        )
    own = model.policy.buckets
    if own and not set(asked) <= set(own):
        raise CommandError(
            f"--buckets is {','.join(map(str, asked))}, but the source's batch size is fixed at"
            f" {own[0]}. Export it with a variable first dimension"
        )
    return asked or own or [1]


def _length_axes(shapes: Mapping[str, list[int]]) -> dict[str, int]:
    axes = {}
    for name, shape in shapes.items():
        varying = [axis for axis in range(1, len(shape)) if shape[axis] == -1]
        if len(varying) > 1:
            raise CommandError(
                f"--lengths fixes one axis of an input, but {name!r} has the shape {shape}."
                " Export the model with the others fixed"
            )
        if varying:
            axes[name] = varying[0]
    if not axes:
        raise CommandError(f"--lengths is given, but no input has a length that varies: {shapes}")
    return axes


def _size_in_samples(
    name: str, axis: int, samples: Sequence[Arrays], is_length: bool = False
) -> int:
    sizes = {sample[name].shape[axis] for sample in samples}
    if len(sizes) != 1:
        lengths = " --lengths, or" if is_length else ""
        raise CommandError(
            f"an NPU needs fixed shapes, but axis {axis} of the input {name!r} varies. Give"
            f"{lengths} --inputs with samples of the one shape that you will send"
        )
    return int(sizes.pop())


@dataclass(frozen=True)
class Comparison:
    output: str
    difference: Difference
    tolerance: float
    # `difference` leaves out what the model answers for padding.
    largest_with_padding: float


def compare_outputs(
    binary: Instance, source: SourceModel, size: Size, tolerances: Mapping[str, float]
) -> list[Comparison]:
    """The worst of each output. The tolerance under "" is for those that have none of their own."""
    answers = []
    for batch in source.batches(size):
        with explaining_refusals("the source"):
            expected = source.model.instances[0].run(batch)
        with explaining_refusals("the binary"):
            answers.append((binary.run(batch), expected, source.padding_in(batch)))
    fraction = _FRACTION if source.samples else _FRACTION_ON_RANDOM
    comparisons = []
    for spec in source.model.signature.outputs:
        name, shape = spec.name, source.model.signature.shape(spec)
        default = _default_tolerance([expected[name] for _, expected, _ in answers], fraction)
        tolerance = tolerances.get(name, tolerances.get("", default))
        differences, largest_with_padding = [], 0.0
        for actual, expected, padding in answers:
            got, reference = actual[name], expected[name]
            largest_with_padding = max(
                largest_with_padding, compare(got, reference, tolerance, 0).largest
            )
            # What a model answers for padding means nothing, and rounding moves it the most.
            if shape[1:2] == (-1,) and got.shape[:2] == reference.shape[:2] == padding.shape:
                got, reference = got[~padding], reference[~padding]
            differences.append(compare(got, reference, tolerance, 0))
        worst = max(differences, key=lambda each: each.largest)
        comparisons.append(Comparison(name, worst, tolerance, largest_with_padding))
    return comparisons


def _default_tolerance(arrays: list[Array], fraction: float) -> float:
    if arrays[0].dtype.kind != "f":
        return 0.0  # A label that is nearly the same is another label.
    largest = max(float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)
    return max(float(f"{fraction * largest:.2g}"), DEFAULT_TOLERANCE)
