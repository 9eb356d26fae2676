"""An artifact with one compiled file for each shape, as in model.b4.onnx or model.b4.l128.rbln."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from npuserve_runtime.backends.base import Backend, BackendOptions, Cards, Description, ModelTensor
from npuserve_runtime.backends.errors import loading
from npuserve_runtime.backends.shapes import PerShapeBackend, Size, check_compiled_for, joint_notes
from npuserve_runtime.contract.failure import Failure, Reason

SHAPE_TAG = re.compile(r"\.b([0-9]+)(?:\.l([0-9]+))?(?=\.[^.]+$)")


def untagged(file: Path) -> Path:
    """The name of the file's source."""
    return file.with_name(SHAPE_TAG.sub("", file.name))


def files_of(options: BackendOptions) -> tuple[str, ...]:
    """Empty for an ordinary file. A lone file counts if it has a length, which its shape hides."""
    tag = SHAPE_TAG.search(options.file.name)
    return options.shape_files or ((options.path,) if tag and tag[2] else ())


class ShapeFilesBackend(PerShapeBackend):
    """Opens each file with `open_file`, and checks its shapes against the file's name."""

    def __init__(
        self, options: BackendOptions, open_file: Callable[[BackendOptions], Backend]
    ) -> None:
        files = _declared_files(options)
        backends, models = {}, {}
        with ExitStack() as cleanup:
            for size, file in files.items():
                backends[size] = open_file(_options_for(file, size, options))
                cleanup.callback(backends[size].close)
                with loading(f"cannot describe {file.name}"):
                    models[size] = backends[size].describe()
            merged = _merged_description(models, files, options.declared)
            super().__init__(options, backends, merged)
            self._cleanup = cleanup.pop_all()
        self.fresh_outputs = all(each.fresh_outputs for each in backends.values())
        self._cards = next(iter(backends.values())).cards()

    def cards(self) -> Cards:
        return self._cards

    def close(self) -> None:
        super().close()
        self._cleanup.close()


def _declared_files(options: BackendOptions) -> dict[Size, Path]:
    """Those of the declared buckets and lengths. The others would only take the card's memory."""
    files: dict[Size, Path] = {}
    for file in map(Path, files_of(options)):
        rows, length = SHAPE_TAG.findall(file.name)[0]
        size = Size(int(rows), int(length or 0))
        if not size.rows or (length and not size.length):
            raise _load_failure(f"{file.name} is named for a size of 0")
        if size in files:
            raise _load_failure(f"{files[size].name} and {file.name} are named for the same shape")
        files[size] = file
    by_kind = {bool(size.length): file.name for size, file in files.items()}
    if len(by_kind) > 1:
        raise _load_failure(f"{by_kind[True]} is named for a length, but {by_kind[False]} is not")

    declared = options.declared
    compiled_rows = {size.rows for size in files}
    check_compiled_for("batching.buckets", declared.buckets, compiled_rows)
    # Files without a length in their names may leave it variable, or all fix the same one.
    compiled_lengths = {size.length for size in files} - {0}
    check_compiled_for("batching.lengths.buckets", declared.lengths, compiled_lengths)
    buckets = sorted(declared.buckets or compiled_rows)
    lengths = sorted(declared.lengths or compiled_lengths) if compiled_lengths else [0]
    sizes = list(map(Size._make, itertools.product(buckets, lengths)))
    if missing := [size for size in sizes if size not in files]:
        names = (SHAPE_TAG.sub(f".{size.tag}", options.file.name) for size in missing)
        raise _load_failure(
            "each batch size needs a file for each length, and the artifact lacks"
            f" {', '.join(names)}. Compile what is missing, or leave its size out of batching"
        )
    return {size: files[size] for size in sizes}


def _options_for(file: Path, size: Size, options: BackendOptions) -> BackendOptions:
    lengths = (size.length,) if size.length else options.declared.lengths
    declared = replace(options.declared, buckets=(size.rows,), lengths=lengths)
    return replace(options, path=str(file), shape_files=(), declared=declared)


def _merged_description(
    models: Mapping[Size, Description], files: Mapping[Size, Path], declared: Description
) -> Description:
    (first_size, first), *_ = models.items()
    for size, model in models.items():
        if _tensors(model) != _tensors(first):
            raise _load_failure(
                f"{files[size].name} has {_tensors(model)}, but {files[first_size].name} has"
                f" {_tensors(first)}. The files must be compiled from one model"
            )
    axes = _length_axes(models, declared) if first_size.length else {}
    for size, model in models.items():
        _check_tag(model, size, axes, files[size].name)

    def merged(index: int, role: str) -> ModelTensor:
        versions = {size: getattr(model, role)[index] for size, model in models.items()}
        tensor: ModelTensor = versions[first_size]
        if tensor.shape is None:
            return tensor
        columns = zip(*(each.shape for each in versions.values()))
        shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in columns]
        if role == "inputs":
            _check_other_axes(versions, axes.get(tensor.name), files)
            if tensor.name in axes:
                shape[axes[tensor.name]] = -1
        return replace(tensor, shape=tuple(shape))

    return Description(
        inputs=tuple(merged(index, "inputs") for index in range(len(first.inputs))),
        outputs=tuple(merged(index, "outputs") for index in range(len(first.outputs))),
        concurrency=min(model.concurrency for model in models.values()),
        copies=min(model.copies for model in models.values()),
        length_axes=axes,
        notes=joint_notes({files[size].name: model.notes for size, model in models.items()}),
    )


def _tensors(model: Description) -> str:
    """All that the files must have in common, but for the sizes."""

    def listed(tensors: Sequence[ModelTensor]) -> str:
        ranks = ("any" if each.shape is None else len(each.shape) for each in tensors)
        return ", ".join(f"{t.name} ({t.datatype}, rank {rank})" for t, rank in zip(tensors, ranks))

    return f"the inputs {listed(model.inputs)} and the outputs {listed(model.outputs)}"


def _length_axes(models: Mapping[Size, Description], declared: Description) -> dict[str, int]:
    """By input, the axis whose size is the length in each file's name."""
    inputs = next(iter(models.values())).inputs
    if declared.length_axes:
        return dict(declared.length_axes)

    def follows_names(index: int, axis: int) -> bool:
        sizes = ((size, (model.inputs[index].shape or ())[axis]) for size, model in models.items())
        # An SDK that cannot be asked repeats the declared shapes, where the length varies.
        return all(own == size.length or (own == -1 and axis == 1) for size, own in sizes)

    found = [
        (tensor.name, axis)
        for index, tensor in enumerate(inputs)
        for axis in range(1, len(tensor.shape or ()))
        if follows_names(index, axis)
    ]
    if len({size.length for size in models}) == 1:
        # With nothing to compare, another axis may have that size by chance.
        found = [(name, axis) for name, axis in found if axis == 1] or found
    if not found or len(dict(found)) < len(found):
        shapes = {
            size.tag: {tensor.name: list(tensor.shape or ()) for tensor in model.inputs}
            for size, model in models.items()
        }
        raise _load_failure(
            f"the files are named for lengths, but {'more than one' if found else 'no'} axis of an"
            f" input has those sizes: {shapes}. Correct the names, or set batching.lengths.inputs"
        )
    return dict(found)


def _check_tag(model: Description, size: Size, axes: Mapping[str, int], file: str) -> None:
    if model.buckets and size.rows not in model.buckets:
        raise _load_failure(f"{file} is compiled for the batch sizes {list(model.buckets)}")
    if unknown := sorted(set(axes) - {tensor.name for tensor in model.inputs}):
        raise _load_failure(f"batching.lengths names {unknown[0]!r}, which is no input of {file}")
    for tensor in model.inputs:
        named = {0: size.rows}
        if tensor.name in axes:
            named[axes[tensor.name]] = size.length
        for axis, expected in named.items():
            if tensor.shape is not None and tensor.shape[axis:][:1] not in ((expected,), (-1,)):
                raise _load_failure(
                    f"the name {file} says that axis {axis} of {tensor.name!r} has the size"
                    f" {expected}, but its shape is {list(tensor.shape)}"
                )


def _check_other_axes(
    versions: Mapping[Size, ModelTensor], length_axis: int | None, files: Mapping[Size, Path]
) -> None:
    def others(tensor: ModelTensor) -> list[int]:
        sizes = enumerate(tensor.shape or ())
        return [size for axis, size in sizes if axis not in (0, length_axis)]

    (first_size, first), *_ = versions.items()
    for size, tensor in versions.items():
        if others(tensor) != others(first):
            raise _load_failure(
                f"the input {tensor.name!r} has the shape {list(tensor.shape or ())} in"
                f" {files[size].name}, but {list(first.shape or ())} in {files[first_size].name}."
                " The files may differ only in the sizes that their names give"
            )


def _load_failure(message: str) -> Failure:
    return Failure(Reason.MODEL_LOAD_FAILED, message)
