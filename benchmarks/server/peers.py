"""The servers that are compared: how each is installed, configured and started."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import PIL

from benchmarks.server.calls import CallBuilder, open_inference, open_inference_with_id, plain_http
from benchmarks.server.processes import Command
from benchmarks.server.workloads import MAX_BATCH_SIZE, MAX_DELAY_MS, WORKLOADS, Workload
from hack.common import CACHE, ROOT, locked, progress, run

_APPS = Path(__file__).with_name("apps")
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_PILLOW = f"pillow=={PIL.__version__}"
_PYTRITON = ("nvidia-pytriton==0.7.0",)
_TRITON = f"lib/python{_PYTHON}/site-packages/pytriton/tritonserver"


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    build_call: CallBuilder
    # Given the environment, and a folder with model.onnx in which the server will run.
    launch: Callable[[Path, Path, Workload], Command]
    # With none, it runs in the project's own environment.
    requirements: tuple[str, ...] = ()
    # The names of the workloads that it is not given.
    skips: tuple[str, ...] = ()
    # For all of a workload's rounds, which keeps a run short.
    starts_once: bool = False

    @property
    def _environment(self) -> str:
        """`triton-native` shares that of `triton`."""
        return self.name.partition("-")[0]

    def install(self) -> Path:
        if not self.requirements:
            return Path(sys.prefix)
        requirements = [*self.requirements, f"onnxruntime=={onnxruntime.__version__}"]
        prefix = CACHE / "benchmarks" / self._environment
        stamp, uv = prefix / "installed", Path(sys.executable).with_name("uv")
        with locked(f"benchmark-{self._environment}"):
            if not stamp.exists() or stamp.read_text() != str(requirements):
                progress(f"installing {self.title}")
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
    triton = prefix / _TRITON
    # The wheel keeps the stub apart from the backend, which looks for it in its own folder.
    backend = folder / "backends/python"
    backend.mkdir(parents=True)
    stub = triton / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    for file in (*(triton / "backends/python").iterdir(), stub):
        (backend / file.name).unlink(missing_ok=True)
        (backend / file.name).symlink_to(file)
    return Command(
        tritonserver(prefix, folder),
        # The stub uses the packages of the first Python on PATH.
        {
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        },
    )


def _native_triton(prefix: Path, folder: Path, workload: Workload) -> Command:
    write_repository(folder, workload, "doubler")
    library = folder / "backends/doubler/libtriton_doubler.so"
    library.parent.mkdir(parents=True)
    options = ["-O2", "-shared", "-fPIC", f"-DOUTPUT_WIDTH={workload.output_width}"]
    run("cc", *options, "-o", library, _APPS / "triton_native.c")
    return Command(tritonserver(prefix, folder))


def tritonserver(prefix: Path, folder: Path) -> list[str | Path]:
    return [
        prefix / _TRITON / "bin/tritonserver",
        f"--model-repository={folder}/repository",
        f"--backend-directory={folder}/backends",
    ]


def _mosec(prefix: Path, folder: Path, workload: Workload) -> Command:
    return launch_mosec(prefix, "mosec_app.py")


def launch_mosec(prefix: Path, app: str) -> Command:
    # By default it gives up on a request after 3 s, which a queue of large photographs can take.
    options = ["--port=8000", "--log-level=error", "--timeout=60000"]
    return Command([prefix / "bin/python", _APPS / app, *options])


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
    return launch_bentoml(prefix, folder, "bentoml_app", "Doubler")


def launch_bentoml(prefix: Path, folder: Path, module: str, service: str) -> Command:
    shutil.copy(_APPS / f"{module}.py", folder)
    arguments = ["serve", f"{module}:{service}", "--host=127.0.0.1", "--port=8000"]
    return Command([prefix / "bin/bentoml", *arguments], {"BENTOML_DO_NOT_TRACK": "True"})


_BARE = tuple(name for name, workload in WORKLOADS.items() if not workload.client_headers)

PEERS = {
    peer.name: peer
    for peer in (
        Peer("npuserve", "npuserve", open_inference_with_id, _npuserve),
        Peer("triton", "Triton, Python backend", open_inference, _triton, _PYTRITON),
        Peer("triton-native", "Triton, native backend", open_inference, _native_triton, _PYTRITON),
        Peer(
            "mosec",
            "mosec",
            plain_http("/inference", "/inference"),
            _mosec,
            ("mosec==0.9.8", _PILLOW),
            skips=(*_BARE, "grpc"),
        ),
        Peer(
            "ray",
            "Ray Serve, tuned",
            plain_http("/", "/"),
            _ray,
            ("ray[serve]==2.61.0",),
            skips=(*_BARE, "grpc"),
            starts_once=True,
        ),
        Peer(
            "kserve",
            "KServe",
            open_inference,
            _kserve,
            ("kserve==0.21.0",),
            skips=_BARE,
            starts_once=True,
        ),
        Peer(
            "bentoml",
            "BentoML",
            plain_http("/infer", "/raw/"),
            _bentoml,
            ("bentoml==1.4.40", "uvloop", "httptools", _PILLOW),
            skips=(*_BARE, "grpc"),
            starts_once=True,
        ),
    )
}
