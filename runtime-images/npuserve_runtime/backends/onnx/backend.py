"""ONNX Runtime, on the CPU or through an execution provider."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npuserve_runtime.backends.base import Arrays, Backend, BackendOptions, Description
from npuserve_runtime.backends.errors import import_sdk
from npuserve_runtime.backends.onnx import options as onnx_options
from npuserve_runtime.backends.onnx import providers
from npuserve_runtime.backends.onnx.session import OnnxSession
from npuserve_runtime.backends.per_shape import PerShapeBackend, compile_each, joint_notes


class OnnxBackend(Backend):
    fresh_outputs = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._ort: Any = import_sdk("onnxruntime", "ONNX Runtime", "onnx")
        self._ort.disable_telemetry_events()
        # By the sizes that each session fixes.
        self._notes: dict[str, Mapping[str, str]] = {}
        self._model: OnnxSession | PerShapeBackend
        if source := self._source_to_compile():
            self._model = compile_each(
                options, source, lambda shapes: self._open(_named_sizes(source, shapes))
            )
        else:
            self._model = self._open({})

    def describe(self) -> Description:
        model = self._model.describe()
        return replace(model, notes={**model.notes, **joint_notes(self._notes)})

    def run(self, inputs: Arrays) -> Any:
        return self._model.run(inputs)

    def _open(self, sizes: Mapping[str, int]) -> OnnxSession:
        session_options = onnx_options.session_options(self._ort, self.options)
        for name, size in sizes.items():
            session_options.add_free_dimension_override_by_name(name, size)
        session, notes = providers.open_session(self._ort, session_options, self.options)
        self._notes[", ".join(f"{name} {size}" for name, size in sizes.items())] = notes
        return OnnxSession(self._ort, session, self.options)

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
        return OnnxSession(ort, session, options).describe()


def _named_sizes(source: Description, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """ONNX Runtime fixes a dimension by its name."""
    return {
        name: size
        for tensor in source.inputs
        for name, size in zip(tensor.dim_names, shapes.get(tensor.name, ()))
        if name and size != -1
    }
