"""ONNX Runtime, on the CPU or through an execution provider."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import (
    Array,
    Arrays,
    Backend,
    BackendOptions,
    Cards,
    Description,
    ModelTensor,
)
from npuserve_runtime.backends.datatypes import DTYPES
from npuserve_runtime.backends.errors import import_sdk
from npuserve_runtime.backends.onnx import options as onnx_options
from npuserve_runtime.backends.onnx import providers
from npuserve_runtime.backends.onnx.contexts import Sessions
from npuserve_runtime.backends.shapes import PerShapeBackend, compile_each, joint_notes
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.sdk.handler import BadRequest

_DATATYPES = {
    "tensor(float16)": "FP16",
    "tensor(bfloat16)": "BF16",
    "tensor(float)": "FP32",
    "tensor(double)": "FP64",
    "tensor(string)": "BYTES",
    **{f"tensor({name.lower()})": name for name in DTYPES if "INT" in name or name == "BOOL"},
}
_ONNX_BFLOAT16 = 16


class OnnxBackend(Backend):
    fresh_outputs = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._ort: Any = import_sdk("onnxruntime", "ONNX Runtime", "onnx")
        self._ort.disable_telemetry_events()
        # By the sizes that each session fixes.
        self._notes: dict[str, Mapping[str, str]] = {}
        self._sessions = Sessions(self._ort, options)
        self._model: _OnnxSession | PerShapeBackend
        if source := self._source_to_compile():
            compiled = compile_each(
                options, source, lambda shapes: self._open(_named_sizes(source, shapes))
            )
            self._model = PerShapeBackend(options, *compiled)
        else:
            self._model = self._open({})

    def describe(self) -> Description:
        model = self._model.describe()
        return replace(model, notes={**model.notes, **joint_notes(self._notes)})

    def cards(self) -> Cards:
        on_cpu = not any("provider" in notes for notes in self._notes.values())
        return Cards() if on_cpu else super().cards()

    def run(self, inputs: Arrays) -> Any:
        return self._model.run(inputs)

    def close(self) -> None:
        self._model.close()

    def _open(self, sizes: Mapping[str, int]) -> _OnnxSession:
        label = ", ".join(f"{name} {size}" for name, size in sizes.items())
        session, self._notes[label] = self._sessions.open(label, sizes)
        return _OnnxSession(self._ort, session, self.options)

    def _source_to_compile(self) -> Description | None:
        """The model with its variable shapes, if the provider needs a session for each size."""
        ort, options = self._ort, self.options
        has_sizes = options.declared.buckets or options.declared.lengths
        if not (has_sizes and providers.needs_fixed_shapes(ort, options)):
            return None
        plain = onnx_options.session_options(ort, options)
        plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = ort.InferenceSession(options.path, plain, [providers.CPU])
        except Exception:
            # It is compiled already, or else the provider's own session says what is wrong.
            return None
        return _OnnxSession(ort, session, options).describe()


def _named_sizes(source: Description, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """ONNX Runtime fixes a dimension by its name."""
    return {
        name: size
        for tensor in source.inputs
        for name, size in zip(tensor.dim_names, shapes.get(tensor.name, ()))
        if name and size != -1
    }


class _OnnxSession:
    """An InferenceSession of the module `ort`, which takes and gives the protocol's tensors."""

    def __init__(self, ort: Any, session: Any, options: BackendOptions) -> None:
        self._ort = ort
        self._session = session
        self._options = options
        self._inputs = tuple(map(_describe_input, self._session.get_inputs()))
        self._notes: dict[str, str] = {}
        self._outputs = self._served_outputs()
        self._output_names = [tensor.name for tensor in self._outputs]
        self._text_inputs = [tensor.name for tensor in self._inputs if tensor.datatype == "BYTES"]
        self._uses_bfloat16 = any(t.datatype == "BF16" for t in self._inputs + self._outputs)
        self._errors = self._ort.capi.onnxruntime_pybind11_state
        self._run_options = onnx_options.run_options(ort, options)

    def describe(self) -> Description:
        overridable = self._session.get_overridable_initializers()
        declared = {tensor.name for tensor in self._options.declared.inputs}
        # Old exporters list every weight as an input with a default. Show only those asked for.
        defaults = [_describe_input(node, True) for node in overridable if node.name in declared]
        return Description(self._inputs + tuple(defaults), self._outputs, notes=self._notes)

    def run(self, inputs: Arrays) -> Any:
        if self._text_inputs:
            given = (name for name in self._text_inputs if name in inputs)
            inputs = {**inputs, **{name: _decode(name, inputs[name]) for name in given}}
        try:
            if self._uses_bfloat16:
                arrays = self._run_with_bfloat16(inputs)
            else:
                arrays = self._session.run(self._output_names, inputs, self._run_options)
        except (self._errors.InvalidArgument, self._errors.Fail) as error:
            cause = " ".join(str(error).rpartition("Status Message:")[2].split())
            if isinstance(error, self._errors.Fail):
                # A OneHotEncoder reports a value that it does not know as a failure of its own.
                if not cause.startswith("Unknown Category"):
                    raise
                cause = "it holds a category that the model was not trained on"
            raise BadRequest(f"the model refuses this input: {cause}") from None
        return dict(zip(self._output_names, arrays))

    def close(self) -> None:
        self._session = None  # The SDK has no call for it.

    def _served_outputs(self) -> tuple[ModelTensor, ...]:
        nodes = self._session.get_outputs()
        declared = {tensor.name for tensor in self._options.declared.outputs}
        if declared and declared <= {node.name for node in nodes}:
            nodes = [node for node in nodes if node.name in declared]
        elif any(map(_datatype, nodes)) and not all(map(_datatype, nodes)):
            others = ", ".join(f"{n.name} ({n.type})" for n in nodes if not _datatype(n))
            self._notes["outputs"] = (
                f"outputs are left out, as the inference protocol cannot carry their type: {others}"
            )
            nodes = list(filter(_datatype, nodes))
        return tuple(map(_describe, nodes))

    def _run_with_bfloat16(self, inputs: Arrays) -> list[Array]:
        """`run` converts only NumPy's own types, so these tensors cross as raw memory."""
        feed = dict(inputs)
        for name, array in inputs.items():
            if array.dtype == DTYPES["BF16"]:
                bits = np.ascontiguousarray(array).view(np.uint16).reshape(array.shape)
                feed[name] = self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
                    bits, _ONNX_BFLOAT16
                )
            else:
                feed[name] = self._ort.OrtValue.ortvalue_from_numpy(array)
        values = self._session.run_with_ort_values(self._output_names, feed, self._run_options)
        return [
            _read_bfloat16(value) if tensor.datatype == "BF16" else value.numpy()
            for tensor, value in zip(self._outputs, values)
        ]


def _datatype(node: Any) -> str | None:
    """None for a type that the protocol cannot carry."""
    name = node.type[len("optional(") : -1] if node.type.startswith("optional(") else node.type
    return _DATATYPES[name] if _DATATYPES.get(name) in DTYPES else None


def _describe_input(node: Any, has_default: bool = False) -> ModelTensor:
    return replace(_describe(node), optional=has_default or node.type.startswith("optional("))


def _describe(node: Any) -> ModelTensor:
    if not (datatype := _datatype(node)):
        raise Failure(
            Reason.MODEL_LOAD_FAILED,
            f"{node.name!r} has the type {node.type}, which the inference protocol cannot carry."
            " Export the model with plain tensors",
        )
    shape = tuple(size if isinstance(size, int) and size > 0 else -1 for size in node.shape)
    names = tuple(size if isinstance(size, str) else "" for size in node.shape)
    # ONNX Runtime shows a scalar and an unknown rank alike.
    return ModelTensor(node.name, datatype, shape or None, dim_names=names)


def _decode(name: str, array: Array) -> Array:
    """Given `bytes`, ONNX Runtime would compute on their `repr`."""
    try:
        texts = [item.decode() for item in array.flat]
    except UnicodeDecodeError:
        raise BadRequest(f"input {name!r} must be UTF-8 text for an ONNX model") from None
    return np.array(texts, dtype=object).reshape(array.shape)


def _read_bfloat16(value: Any) -> Array:
    shape = value.shape()
    memory = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(shape)))
    return np.frombuffer(memory, DTYPES["BF16"]).reshape(shape)
