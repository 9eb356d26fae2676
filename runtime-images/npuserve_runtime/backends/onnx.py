"""ONNX Runtime, on the CPU or through an execution provider."""

from __future__ import annotations

import os
from typing import Any

from npuserve_runtime.backends import onnx_options, onnx_providers
from npuserve_runtime.backends.base import Arrays, Backend, BackendOptions, Description
from npuserve_runtime.backends.errors import import_sdk
from npuserve_runtime.backends.onnx_session import OnnxSession


class OnnxBackend(Backend):
    fresh_outputs = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._ort: Any = import_sdk("onnxruntime", "ONNX Runtime", "onnx")
        self._ort.disable_telemetry_events()
        session = self._open(onnx_options.session_options(self._ort, options))
        self._session = OnnxSession(self._ort, session, options)

    def describe(self) -> Description:
        return self._session.describe()

    def run(self, inputs: Arrays) -> Any:
        return self._session.run(inputs)

    def _open(self, session_options: Any) -> Any:
        return onnx_providers.open_session(self._ort, session_options, self.options)
