"""OpenVINO, on Intel's NPUs, GPUs and CPUs."""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuserve_runtime.backends import compile_cache, openvino_options
from npuserve_runtime.backends.base import Arrays, BackendOptions, Cards, Description, ModelTensor
from npuserve_runtime.backends.compile_cache import CompileCache, Notes
from npuserve_runtime.backends.datatypes import plain_buffer
from npuserve_runtime.backends.errors import import_sdk
from npuserve_runtime.backends.shapes import PerShapeBackend, compile_each
from npuserve_runtime.contract.failure import Failure, Reason

_DATATYPES = {
    "boolean": "BOOL",
    **{f"f{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"UINT{bits}" for bits in (8, 16, 32, 64)},
}
# These choose among devices by themselves, and may choose the CPU.
_COMPOSITE_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")


def import_openvino() -> Any:
    # The package reports its import over the network, unless this module is missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_sdk("openvino", "OpenVINO", "openvino")


class OpenVinoBackend(PerShapeBackend):
    fresh_outputs = True

    def __init__(self, options: BackendOptions) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        device = openvino_options.device(options)
        _check_device(device, core.available_devices, options)
        properties, notes = openvino_options.properties(core, options)
        is_compiled = options.file.suffix == ".blob"
        if is_compiled:
            model = core.import_model(io.BytesIO(options.file.read_bytes()), device, properties)
        else:
            model = openvino_options.read_model(core, options)
        source = Description(
            _describe(model.inputs, options.declared.inputs, "input"),
            _describe(model.outputs, options.declared.outputs, "output"),
            notes=notes,
        )
        cache = None
        if is_compiled:
            compile_cache.log_unused(options, "it is compiled already")
        elif "CACHE_DIR" in properties:
            compile_cache.log_unused(options, "property.CACHE_DIR names another folder")
        else:
            cache = CompileCache(options, f"openvino {openvino.get_version()}")

        def compile_for(shapes: Mapping[str, tuple[int, ...]]) -> _InferRequest:
            if is_compiled:
                return _InferRequest(model, source)
            shaped = model
            if shapes:
                shaped = model.clone()
                places = {tensor.name: index for index, tensor in enumerate(source.inputs)}
                shaped.reshape({places[name]: list(shape) for name, shape in shapes.items()})
            return _InferRequest(_compile(core, shaped, device, properties, cache), source)

        # An NPU needs static shapes.
        super().__init__(options, *compile_each(options, source, compile_for))

    def cards(self) -> Cards:
        return Cards() if openvino_options.device(self.options) == "CPU" else super().cards()


def _compile(
    core: Any, model: Any, device: str, properties: dict[str, str], cache: CompileCache | None
) -> Any:
    def compile_into(folder: Path | None) -> tuple[Any, Notes]:
        cache_dir = {"CACHE_DIR": str(folder)} if folder else {}
        return core.compile_model(model, device, {**properties, **cache_dir}), {}

    def load_from(folder: Path, notes: Notes) -> tuple[Any, Notes]:
        compiled, _ = compile_into(folder)
        if not compiled.get_property("LOADED_FROM_CACHE"):
            raise ValueError("OpenVINO passed over its file")
        return compiled, notes

    if cache is None:
        return compile_into(None)[0]
    shapes = ", ".join(str(port.partial_shape) for port in model.inputs)
    return cache.open(shapes, compile_into, load_from)[0]


class _InferRequest:
    """One compiled model, ready to run."""

    def __init__(self, compiled: Any, model: Description) -> None:
        self._request = compiled.create_infer_request()
        self._model = model

    def run(self, inputs: Arrays) -> Any:
        arrays = [plain_buffer(inputs[tensor.name]) for tensor in self._model.inputs]
        results = self._request.infer(arrays, share_inputs=True).to_tuple()
        return {tensor.name: array for tensor, array in zip(self._model.outputs, results)}


def refuse_composite_device(device: str) -> None:
    if device.partition(":")[0] in _COMPOSITE_DEVICES:
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            f"the OpenVINO device is {device}, which may run the model on the CPU unnoticed."
            " Name one device, such as NPU",
        )


def _check_device(device: str, available: list[str], options: BackendOptions) -> None:
    refuse_composite_device(device)
    if not any(device in (name, name.partition(".")[0]) for name in available):
        raise Failure(
            Reason.DEVICE_MISSING,
            f"OpenVINO finds no {device} device, only {', '.join(available)}, and"
            f" {options.file.name} will not be run on the CPU in its place. Check that the image"
            " has the device's user-mode driver and that the pod holds the device",
        )


def _describe(ports: Any, declared: tuple[ModelTensor, ...], role: str) -> tuple[ModelTensor, ...]:
    tensors = []
    for index, port in enumerate(ports):
        # A tensor may have several names, or none.
        names = [tensor.name for tensor in declared if tensor.name in port.names]
        name = names[0] if names else port.any_name if port.names else f"{role}{index}"
        element = port.element_type.get_type_name()
        if element not in _DATATYPES:
            raise Failure(
                Reason.MODEL_LOAD_FAILED,
                f"the {role} {name!r} has the type {element}, which the openvino backend does not"
                f" carry. Convert the model to take and give one of {', '.join(_DATATYPES)}",
            )
        shape = None
        if port.partial_shape.rank.is_static:
            shape = tuple(
                size.get_length() if size.is_static else -1 for size in port.partial_shape
            )
        tensors.append(ModelTensor(name, _DATATYPES[element], shape))
    return tuple(tensors)
