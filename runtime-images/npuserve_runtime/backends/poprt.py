"""Graphcore IPUs, through either generation of `poprt.runtime`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Arrays, Backend, BackendOptions, Description, ModelTensor
from npuserve_runtime.backends.datatypes import DTYPES, datatype_of, plain_buffer
from npuserve_runtime.backends.errors import import_sdk
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import whole_number


class PoprtBackend(Backend):
    fresh_outputs = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        runtime: Any = import_sdk("poprt.runtime", "Graphcore's PopRT", "poprt")
        timeout_ns = whole_number(options.parameters, "timeout_ns", 0, least=0)
        try:
            if hasattr(runtime, "Runner"):
                self._runner = runtime.Runner(options.path, *self._config(runtime, timeout_ns))
                # `get_model_inputs` may also list the weights here.
                tensors = self._runner.get_execute_inputs(), self._runner.get_execute_outputs()
            else:
                # `timeout_ns` is the wait for an incomplete batch, and ours are always padded.
                self._runner = runtime.ModelRunner(options.path)
                tensors = self._runner.get_model_inputs(), self._runner.get_model_outputs()
        except Exception as error:
            if hasattr(runtime, "DeviceManager") and not runtime.DeviceManager().get_num_devices():
                raise Failure(
                    Reason.DEVICE_MISSING,
                    f"PopRT finds no IPU for {options.file.name}. Check accelerator.type and the"
                    " node's device plugin; network-attached IPUs are not supported",
                ) from error
            raise
        self._inputs, self._outputs = map(_describe, tensors)

    def describe(self) -> Description:
        return Description(self._inputs, self._outputs)

    def run(self, inputs: Arrays) -> Any:
        outputs = {t.name: np.empty(t.shape or (), DTYPES[t.datatype]) for t in self._outputs}
        self._runner.execute({name: plain_buffer(array) for name, array in inputs.items()}, outputs)
        return outputs

    def close(self) -> None:
        self._runner = None  # Its destructor gives the IPU back.

    def _config(self, runtime: Any, timeout_ns: int) -> list[Any]:
        if "timeout_ns" not in self.options.parameters:
            return []
        config = runtime.RuntimeConfig()
        config.timeout_ns = timeout_ns
        return [config]


def _describe(descriptors: Any) -> tuple[ModelTensor, ...]:
    return tuple(
        ModelTensor(item.name, datatype_of(item.numpy_data_type()), tuple(map(int, item.shape)))
        for item in descriptors
    )
