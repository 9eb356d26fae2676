"""Which of Triton's backends runs a model file."""

import fnmatch
from dataclasses import dataclass
from pathlib import Path

from npuserve_runtime.contract.failure import Failure, Reason

# Our image's own backend, which runs the built-in runtime's backends and handlers inside Triton.
OUR_BACKEND = "npuserve"
PADDING_BACKENDS = ("poplar", OUR_BACKEND)
# The built-in runtime's names, so that runtime.backend can stay when runtime.name changes.
_TRITON_NAMES = {
    "onnx": "onnxruntime",
    "poprt": "poplar",
    "rbln": OUR_BACKEND,
    "simulated": OUR_BACKEND,
}


@dataclass(frozen=True)
class FileKind:
    pattern: str
    backend: str
    # What the backend opens when the config names no file.
    default_name: str


# Compiled files come first, because their source often lies beside them.
_KINDS = (
    FileKind("*.popef", "poplar", "executable.popef"),
    FileKind("programqpc.bin", "qaic", "programqpc.bin"),
    FileKind("*.rbln", OUR_BACKEND, "model.rbln"),
    FileKind("*.plan", "tensorrt", "model.plan"),
    FileKind("*.engine", "tensorrt", "model.plan"),
    FileKind("model.py", "python", "model.py"),
    FileKind("*.onnx", "onnxruntime", "model.onnx"),
    FileKind("*.pt", "pytorch", "model.pt"),
    FileKind("*.xml", "openvino", "model.xml"),
    FileKind("*.savedmodel", "tensorflow", "model.savedmodel"),
    FileKind("*.graphdef", "tensorflow", "model.graphdef"),
    FileKind("*.dali", "dali", "model.dali"),
)
KNOWN_PATTERNS = ", ".join(kind.pattern for kind in _KINDS)


def triton_name(backend: str) -> str:
    return _TRITON_NAMES.get(backend, backend)


def find_model_file(
    folder: Path, backend: str | None, only: str | None
) -> tuple[FileKind, str] | None:
    """The kind and name of the model in `folder`, among those that `backend`, if given, runs."""
    names = [only] if only else sorted(path.name for path in folder.iterdir())
    for kind in _KINDS:
        found = fnmatch.filter(names, kind.pattern) if backend in (None, kind.backend) else []
        if kind.default_name in found:
            return kind, kind.default_name
        if len(found) > 1:
            raise Failure(
                Reason.INVALID_ARTIFACT,
                f"The artifact holds several model files ({', '.join(found)}). Keep one, or name "
                "it in a config.pbtxt as default_model_filename.",
            )
        if found:
            return kind, found[0]
    return None
