"""The servers that are compared: how each is installed, configured and started."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from benchmarks.server.calls import CallBuilder, open_inference, plain_http
from benchmarks.server.processes import Command
from benchmarks.server.workloads import MAX_BATCH_SIZE, MAX_DELAY_MS, Workload
from hack.common import CACHE, ROOT, locked, progress, run

_APPS = Path(__file__).with_name("apps")
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    build_call: CallBuilder
    # Given the environment, and a folder with model.onnx in which the server will run.
    launch: Callable[[Path, Path, Workload], Command]
    # None: the project's own environment.
    requirement: str | None = None

    def supports(self, workload: Workload) -> bool:
        return workload.encoding != "grpc" or self.build_call is open_inference

    def install(self) -> Path:
        if self.requirement is None:
            return Path(sys.prefix)
        requirements = [self.requirement, f"onnxruntime=={onnxruntime.__version__}"]
        prefix = CACHE / "benchmarks" / self.name
        stamp, uv = prefix / "installed", Path(sys.executable).with_name("uv")
        with locked(f"benchmark-{self.name}"):
            if not stamp.exists() or stamp.read_text() != str(requirements):
                progress(f"installing {self.requirement}")
                run(uv, "venv", "--clear", "--python", sys.executable, prefix)
                run(uv, "pip", "install", "--no-config", "--python", prefix, *requirements)
                stamp.write_text(str(requirements))
        return prefix

    def prepare(self, folder: Path, workload: Workload) -> Command:
        workload.write_model(folder / "model.onnx")
        settings = {
            "row_shape": workload.row_shape,
            "binary": workload.encoding == "binary",
            "max_batch_size": MAX_BATCH_SIZE if workload.batching else 1,
            "max_delay_ms": MAX_DELAY_MS,
        }
        (folder / "settings.json").write_text(json.dumps(settings))
        return self.launch(self.install(), folder, workload)


def write_repository(folder: Path, workload: Workload, backend: str) -> Path:
    """Triton and npuserve read the same configuration, but for the backend's name."""
    version = folder / "repository/m/1"
    version.mkdir(parents=True)
    config = f"""
        backend: "{backend}"
        max_batch_size: {MAX_BATCH_SIZE if workload.batching else 1}
        input {{ name: "x" data_type: TYPE_FP32 dims: {list(workload.row_shape)} }}
        output {{ name: "y" data_type: TYPE_FP32 dims: [{workload.output_width}] }}
        instance_group {{ kind: KIND_CPU count: 1 }}
    """
    if workload.batching:
        config += f"dynamic_batching {{ max_queue_delay_microseconds: {MAX_DELAY_MS * 1000} }}"
    (version.parent / "config.pbtxt").write_text(config)
    return version


def _npuserve(prefix: Path, folder: Path, workload: Workload) -> Command:
    shutil.copy(folder / "model.onnx", write_repository(folder, workload, "onnxruntime"))
    return Command([prefix / "bin/npuserve", "serve", "repository"])


def _triton(prefix: Path, folder: Path, workload: Workload) -> Command:
    version = write_repository(folder, workload, "python")
    return launch_triton(prefix, folder, version, "triton_app.py")


def launch_triton(prefix: Path, folder: Path, version: Path, app: str) -> Command:
    """`version` is a version's folder under `folder`/repository."""
    shutil.copy(_APPS / app, version / "model.py")
    # This build's stub does not read PYTHONPATH.
    shutil.copytree(_APPS, version / _APPS.relative_to(ROOT))
    triton = prefix / f"lib/python{_PYTHON}/site-packages/pytriton/tritonserver"
    # The wheel keeps the stub apart from the backend, which looks for it in its own folder.
    backend = folder / "backends/python"
    backend.mkdir(parents=True)
    stub = triton / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    for file in (*(triton / "backends/python").iterdir(), stub):
        (backend / file.name).unlink(missing_ok=True)
        (backend / file.name).symlink_to(file)
    return Command(
        [
            triton / "bin/tritonserver",
            f"--model-repository={folder}/repository",
            f"--backend-directory={backend.parent}",
        ],
        # The stub uses the packages of the first Python on PATH.
        {
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        },
    )


def _mosec(prefix: Path, folder: Path, workload: Workload) -> Command:
    app = _APPS / "mosec_app.py"
    return Command([prefix / "bin/python", app, "--port=8000", "--log-level=error"])


def _ray(prefix: Path, folder: Path, workload: Workload) -> Command:
    # Without this file in the home folder, Ray asks the clouds' metadata services who it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_ENABLE_HA_PROXY": "1",
    }
    return Command([prefix / "bin/python", _APPS / "ray_app.py"], environment)


def _kserve(prefix: Path, folder: Path, workload: Workload) -> Command:
    options = ["--http_port=8000", "--grpc_port=8001", "--enable_latency_logging=false"]
    return Command([prefix / "bin/python", _APPS / "kserve_app.py", *options])


def _bentoml(prefix: Path, folder: Path, workload: Workload) -> Command:
    shutil.copy(_APPS / "bentoml_app.py", folder)
    arguments = ["serve", "bentoml_app:Doubler", "--host=127.0.0.1", "--port=8000"]
    return Command([prefix / "bin/bentoml", *arguments], {"BENTOML_DO_NOT_TRACK": "True"})


PEERS = {
    peer.name: peer
    for peer in (
        Peer("npuserve", "npuserve", open_inference, _npuserve),
        Peer("triton", "Triton, Python backend", open_inference, _triton, "nvidia-pytriton==0.7.0"),
        Peer("mosec", "mosec", plain_http("/inference", "/inference"), _mosec, "mosec==0.9.8"),
        Peer("ray", "Ray Serve, tuned", plain_http("/", "/"), _ray, "ray[serve]==2.61.0"),
        Peer("kserve", "KServe", open_inference, _kserve, "kserve==0.21.0"),
        Peer("bentoml", "BentoML", plain_http("/infer", "/raw/"), _bentoml, "bentoml==1.4.40"),
    )
}
