"""`tritonserver` in our image: the binary of the nvidia-pytriton wheel, with our backends."""

import os
import shutil
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from npuserve_runtime import bundled
from npuserve_runtime.contract import layout
from npuserve_runtime.frameworks.triton.backends import OUR_BACKEND

_PACKAGES = Path(sysconfig.get_path("platlib"))
_SERVER = _PACKAGES / "pytriton" / "tritonserver"
# The wheel has no native ONNX Runtime backend, so ours answers to that name too.
_OUR_BACKEND_NAMES = (OUR_BACKEND, "onnxruntime")
_DEFAULT_FLAGS = {
    "--allow-gpu-metrics": "false",
    # So that the clients of a gRPC Service find new replicas.
    "--grpc-max-connection-age": "60000",
    "--grpc-max-connection-age-grace": "600000",
}


def main(arguments: list[str]) -> None:
    given = {argument.partition("=")[0] for argument in arguments}
    defaults = _DEFAULT_FLAGS | {"--backend-directory": str(_gather_backends())}
    flags = [f"{name}={value}" for name, value in defaults.items() if name not in given]
    bundled.activate(layout.MODEL_DIR)
    _prepend("PATH", str(_python_with_our_path()))
    _prepend("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR"))
    _prepend("LD_LIBRARY_PATH", str(_PACKAGES / "nvidia_pytriton.libs"))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    binary = _SERVER / "bin" / "tritonserver"
    os.execv(binary, [str(binary), *flags, *arguments])


def _gather_backends() -> Path:
    backends = Path(tempfile.mkdtemp(prefix="backends-"))
    stubs = _SERVER / "python_backend_stubs" / sysconfig.get_python_version()
    (backends / "python").mkdir()
    for path in (*(_SERVER / "backends" / "python").iterdir(), *stubs.iterdir()):
        # Triton refuses a link that leads out of the backend's folder.
        if path.is_file():
            shutil.copy(path, backends / "python")
    for name in _OUR_BACKEND_NAMES:
        (backends / name).mkdir()
        (backends / name / "model.py").write_text(
            "from npuserve_runtime.frameworks.triton.python_backend import TritonPythonModel\n"
        )
    return backends


def _python_with_our_path() -> Path:
    """The Python backend ignores PYTHONPATH, and takes the packages of the first Python on PATH."""
    folder = Path(tempfile.mkdtemp(prefix="python-"))
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    paths = [path for path in sys.path if path != str(Path.cwd())]
    (packages / "inherited.pth").write_text("\n".join(paths), encoding="utf-8")
    return folder / "bin"


def _prepend(variable: str, folder: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [folder, os.environ.get(variable)]))


if __name__ == "__main__":
    main(sys.argv[1:])
