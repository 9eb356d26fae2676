"""One model that runs as several programs, each compiled for one batch size and one length."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from npuserve_runtime.backends.base import Arrays, Backend, BackendOptions, Description, ModelTensor
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.sdk.handler import BadRequest


class Size(NamedTuple):
    """What a program was compiled for. 0 stands for a dimension that is left as it is."""

    rows: int
    length: int

    @property
    def tag(self) -> str:
        return ".".join(f"{letter}{size}" for letter, size in zip("bl", self) if size)


class Program(Protocol):
    def run(self, inputs: Arrays) -> Any: ...


class PerShapeBackend(Backend):
    """Gives each batch to the program of its shape. `model` describes them all as one."""

    def __init__(
        self, options: BackendOptions, programs: Mapping[Size, Program], model: Description
    ) -> None:
        super().__init__(options)
        self._programs = dict(programs)
        self._model = replace(
            model,
            buckets=tuple(sorted({size.rows for size in programs} - {0})),
            lengths=tuple(sorted({size.length for size in programs} - {0})),
        )

    def describe(self) -> Description:
        return self._model

    def run(self, inputs: Arrays) -> Any:
        model = self._model
        rows = {len(array) for array in inputs.values()} if model.buckets else {0}
        lengths = {
            inputs[name].shape[axis] for name, axis in model.length_axes.items() if name in inputs
        }
        sizes = [Size(*each) for each in itertools.product(rows, lengths or {0})]
        if len(sizes) == 1 and sizes[0] in self._programs:
            return self._programs[sizes[0]].run(inputs)
        shapes = {name: list(array.shape) for name, array in inputs.items()}
        compiled = {"batch sizes": model.buckets, "lengths": model.lengths}
        fixed = " and ".join(f"the {what} {list(each)}" for what, each in compiled.items() if each)
        raise BadRequest(f"the inputs have the shapes {shapes}; the model is compiled for {fixed}")

    def close(self) -> None:
        self._programs.clear()


def compile_each(
    options: BackendOptions,
    source: Description,
    compile_for: Callable[[Mapping[str, tuple[int, ...]]], Program],
) -> tuple[dict[Size, Program], Description]:
    """Compiles a model whose shapes vary once for each declared bucket and length.

    `compile_for` gets the inputs' shapes by name, or none if the model is to stay as it is.
    """
    declared = options.declared
    if not all(tensor.shape and tensor.shape[0] == -1 for tensor in source.inputs):
        declared = replace(declared, buckets=())
    whole = {tensor.name: tensor.shape or () for tensor in source.inputs}
    axes = length_axes(source.inputs, declared)
    if not axes or any(whole.get(name, ())[axis:][:1] != (-1,) for name, axis in axes.items()):
        # The file fixes them itself. Whether it agrees with the declaration is checked later.
        declared, axes = replace(declared, lengths=()), {}
    programs = {}
    for size, shapes in fixed_shapes(source.inputs, declared).items():
        # A declared rank that is not the model's is refused later, with the two shapes.
        fitting = {name: new for name, new in shapes.items() if len(new) == len(whole[name]) > 0}
        programs[size] = compile_for(fitting if any(size) else {})
    return programs, replace(source, length_axes=axes)


def joint_notes(notes: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """One note for each topic, of the notes of several programs by name."""
    joint = {}
    for topic in dict.fromkeys(topic for each in notes.values() for topic in each):
        texts = {name: each[topic] for name, each in notes.items() if topic in each}
        if len(texts) == len(notes) and len(set(texts.values())) == 1:
            joint[topic] = next(iter(texts.values()))
        else:
            joint[topic] = "; ".join(f"{name}: {text}" for name, text in texts.items())
    return joint


def length_axes(inputs: Sequence[ModelTensor], declared: Description) -> dict[str, int]:
    """By input, the axis that is padded to a length: as declared, or axis 1 wherever it varies."""
    if not declared.lengths:
        return {}
    if named := declared.length_axes:
        return {tensor.name: named[tensor.name] for tensor in inputs if tensor.name in named}

    def whose_axis_1_is(size: int) -> dict[str, int]:
        return {tensor.name: 1 for tensor in inputs if (tensor.shape or ())[1:2] == (size,)}

    # In a model that was compiled for a single length, nothing varies any more.
    return whose_axis_1_is(-1) or whose_axis_1_is(declared.lengths[0])


def fixed_shapes(
    inputs: Sequence[ModelTensor], declared: Description
) -> dict[Size, dict[str, tuple[int, ...]]]:
    """By bucket and length, the inputs' shapes. A size that nothing fixes stays -1."""
    axes = length_axes(inputs, declared)
    written = {tensor.name: tensor.shape for tensor in declared.inputs}

    def fixed(tensor: ModelTensor, rows: int, length: int) -> tuple[int, ...]:
        shape = list(written.get(tensor.name) or tensor.shape or ())
        if rows and shape:
            shape[0] = rows
        if axes.get(tensor.name, len(shape)) < len(shape):
            shape[axes[tensor.name]] = length
        return tuple(shape)

    sizes = map(Size._make, itertools.product(declared.buckets or (0,), declared.lengths or (0,)))
    return {size: {each.name: fixed(each, *size) for each in inputs} for size in sizes}


def check_compiled_for(field: str, declared: Collection[int], compiled: Collection[int]) -> None:
    """A model that is compiled for no sizes takes any."""
    if compiled and not set(declared) <= set(compiled):
        raise Failure(
            Reason.INVALID_CONFIG,
            f"{field} is {list(declared)}, but the model is compiled for {sorted(compiled)}",
        )
