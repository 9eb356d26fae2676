"""Qualcomm Cloud AI 100, through `qaic`.

Qualcomm does not say that a session is safe in threads. So each activation is a session of its
own, and an instance with a thread of its own keeps it busy.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import (
    Arrays,
    Backend,
    BackendOptions,
    Cards,
    Description,
    ModelTensor,
)
from npuserve_runtime.backends.datatypes import DTYPES, datatype_of, plain_buffer
from npuserve_runtime.backends.errors import import_sdk, short_message
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import bad_parameter, whole_number

_DEVICE_NODES = Path("/dev/accel")


class QaicBackend(Backend):
    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        parameters = options.parameters
        qaic: Any = import_sdk("qaic", "The Qualcomm Cloud AI SDK", "qaic")
        devices = _devices(options)
        device = self._device = devices[options.instance % len(devices)]
        # The second name is that of Qualcomm's Triton backend.
        key = "num_activations" if "num_activations" in parameters else "no_of_activations"
        self._copies = whole_number(parameters, key, 1) * len(devices)
        settings = {"dev_id": device, "num_activations": 1}
        if "set_size" in parameters:
            settings["set_size"] = whole_number(parameters, "set_size", 1)
        try:
            self._session = qaic.Session(options.path, **settings)
            self._session.setup()
        except Exception as error:
            raise _load_failure(options, device, len(devices), error) from error
        self._inputs = _tensors(self._session.model_input_shape_dict)
        self._outputs = _tensors(self._session.model_output_shape_dict)

    def describe(self) -> Description:
        return Description(self._inputs, self._outputs, copies=self._copies)

    def cards(self) -> Cards:
        return Cards((self._device,))

    def run(self, inputs: Arrays) -> Any:
        buffers = self._session.run({name: plain_buffer(array) for name, array in inputs.items()})
        return {
            tensor.name: np.frombuffer(buffers[tensor.name], DTYPES[tensor.datatype]).reshape(
                tensor.shape or ()
            )
            for tensor in self._outputs
        }

    def close(self) -> None:
        self._session.reset()


def _devices(options: BackendOptions) -> list[int]:
    listed = options.parameters.get("device_id")
    if listed is None:
        return list(range(options.device_count or 1))
    try:
        return [int(item) for item in listed.split(",")]
    except ValueError:
        raise bad_parameter("device_id", listed, "device numbers, such as 0 or 0,1") from None


def _tensors(shapes: Any) -> tuple[ModelTensor, ...]:
    # A method in Qualcomm's reference, and an attribute in its samples.
    shapes = shapes() if callable(shapes) else shapes
    return tuple(
        ModelTensor(name, datatype_of(dtype), tuple(map(int, shape)))
        for name, (shape, dtype) in shapes.items()
    )


def _load_failure(options: BackendOptions, device: int, devices: int, error: Exception) -> Failure:
    """The SDK has no documented way to count devices, so this looks for their nodes."""
    cause = f"{options.file.name} does not load on Cloud AI 100 device {device}"
    said = short_message(error, 1000)
    if options.instance >= devices:
        return Failure(
            Reason.MODEL_LOAD_FAILED,
            f"activation {options.instance // devices + 1} of {cause}: {said}. Lower"
            " num_activations: the copies together must fit the device's cores",
        )
    if not any(_DEVICE_NODES.glob("accel*")):
        return Failure(
            Reason.DEVICE_MISSING,
            f"{cause}: {said}. No {_DEVICE_NODES}/accel* is present; check accelerator.type and"
            " the node's device plugin",
        )
    return Failure(
        Reason.MODEL_LOAD_FAILED,
        f"{cause}: {said}. Check that the pod is in the qaic group, and the parameter device_id",
    )
