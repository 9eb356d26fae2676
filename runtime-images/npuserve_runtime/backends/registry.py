"""The backends by name. Importing this loads no SDK and no NumPy."""

from __future__ import annotations

import contextlib
import functools
import importlib
from dataclasses import dataclass
from pathlib import Path

from npuserve_runtime.backends import openvino_options, shape_files
from npuserve_runtime.backends.base import Backend, BackendOptions
from npuserve_runtime.backends.errors import loading
from npuserve_runtime.backends.onnx import options as onnx_options
from npuserve_runtime.contract.failure import Failure, Reason


@dataclass(frozen=True)
class BackendKind:
    # `module:Class`, under this package.
    implementation: str
    # Patterns for its model file. The first that matches any file decides.
    files: tuple[str, ...] = ()
    # The keys of `runtime.parameters` that it reads, as patterns.
    parameters: tuple[str, ...] = ()
    # What a config.pbtxt calls it, as `backend` or `platform`.
    triton_names: tuple[str, ...] = ()

    def accepts(self, file: Path) -> bool:
        return any(file.match(pattern) for pattern in self.files)


_LFS_POINTER = b"version https://git-lfs"
_ONNX_FILES = ("model.onnx", "*.onnx", "*.ort")
_PROVIDER_PARAMETERS = ("provider", "provider.*", "device", "allow_cpu_nodes", "emulate")

# Where the files alone decide, the first that fits wins.
BACKENDS = {
    "rbln": BackendKind("rbln:RblnBackend", ("model.rbln", "*.rbln"), ("cards_per_copy",)),
    "qaic": BackendKind(
        "qaic:QaicBackend",
        ("programqpc.bin",),
        ("num_activations", "no_of_activations", "set_size", "device_id", "qpc_path"),
        ("qaic",),
    ),
    "poprt": BackendKind(
        "poprt:PoprtBackend",
        ("executable.popef", "*.popef"),
        ("timeout_ns", "synchronous_execution"),
        ("poplar",),
    ),
    "onnx": BackendKind(
        "onnx.backend:OnnxBackend",
        _ONNX_FILES,
        (*onnx_options.PARAMETERS, *_PROVIDER_PARAMETERS),
        ("onnxruntime_onnx", "onnxruntime"),
    ),
    "openvino": BackendKind(
        "openvino:OpenVinoBackend",
        ("model.xml", "*.blob", "*.xml", "model.onnx", "*.onnx"),
        openvino_options.PARAMETERS,
        ("openvino",),
    ),
    "simulated": BackendKind(
        "simulated:SimulatedBackend",
        _ONNX_FILES,
        (*onnx_options.PARAMETERS, "latency", "memory", "card_memory"),
    ),
    "python": BackendKind("python:PythonBackend", parameters=("*",)),
}


def create_backend(name: str, options: BackendOptions) -> Backend:
    """Loads the model in this process."""
    if shape_files.files_of(options):
        return shape_files.ShapeFilesBackend(options, functools.partial(_open_file, name))
    return _open_file(name, options)


def _open_file(name: str, options: BackendOptions) -> Backend:
    if _is_lfs_pointer(options.file):
        raise Failure(
            Reason.MODEL_LOAD_FAILED,
            f"{options.file.name} is a Git LFS pointer, not the model. Run `git lfs pull`",
        )
    with loading(f"the {name} backend cannot load {options.file.name}"):
        return backend_class(name)(options)


def backend_class(name: str) -> type[Backend]:
    module, _, class_name = BACKENDS[name].implementation.partition(":")
    found: type[Backend] = getattr(importlib.import_module(f"{__package__}.{module}"), class_name)
    return found


def _is_lfs_pointer(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as content:
        return content.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False
